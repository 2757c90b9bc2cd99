"""One run from end to end: training, calibration, results and export."""

import contextlib
import hashlib
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.dataset import AUTO_PRESET
from ivvae_tf.model import IVVAE
from ivvae_tf.model.derived import SCALED_WEIGHTS
from ivvae_tf.runs import config as configs
from ivvae_tf.runs import folder as rundir
from ivvae_tf.runs.experiment import Experiment
from ivvae_tf.runs.results import calibration, output_files
from ivvae_tf.training import hardware
from ivvae_tf.training.devices import Devices
from ivvae_tf.training.loop import Loop


def complete(
    experiment: Experiment, run: rundir.RunDir, devices: Devices, frames: Mapping[str, Sequence[pd.DataFrame]]
) -> IVVAE | None:
    """Does whatever the run's folder still lacks, and returns the model if it trained. Every worker calls this."""
    config, model = experiment.config, None
    # Whatever is wrong with the settings should show before the folder is made.
    parameters = sum(int(np.prod(weight.shape)) for weight in experiment.new_model().trainable_weights)
    _ = experiment.style_targets
    claim = run.claim(config, experiment.dataset.digest, experiment.notices, frames)
    with _lost_workers_named(devices), claim if devices.is_chief else contextlib.nullcontext():
        _check_workers_agree(experiment, devices)
        if devices.any(devices.is_chief and run.is_finished(config.training.epochs)):
            print(f"The run in {run.path} has finished. Raise --epochs to continue it.", file=sys.stderr)
            return None
        _announce(experiment, parameters, run, devices)
        if devices.is_chief:
            run.upgrade()
        batches = experiment.training_batches, experiment.validation_batches()
        loop = Loop(experiment.new_model, experiment.prepare, *batches, config.training, run, devices)
        loop.train()
        if devices.is_chief:
            model = loop.stored_model
            _finish(experiment, model, run, loop.history)
        # A cluster falls apart when its first worker leaves.
        devices.any(False)
    return model


def _announce(experiment: Experiment, parameters: int, run: rundir.RunDir, devices: Devices) -> None:
    config = experiment.config
    replicas = devices.strategy.num_replicas_in_sync
    # The networks on a backbone are small, and always float32.
    precision = "float32" if config.model.decoder == "components" else config.training.precision
    print(f"Device: {hardware.in_use(precision, replicas)}.", file=sys.stderr)
    if reason := hardware.why_gpu_is_unused():
        warnings.warn(reason, stacklevel=2)
    print(f"{experiment.dataset.description}\n{experiment.about_backbone}", file=sys.stderr)
    for notice in experiment.notices:
        warnings.warn(notice, stacklevel=2)
    if config.preset == AUTO_PRESET:
        print(_derived_settings(config), file=sys.stderr)
    print(
        f"Training {config.objective['name']} with the {config.recipe} recipe and the {config.preset} preset: "
        f"{len(experiment.dataset.train.images):,} images, {experiment.labels_used['train']:,} labelled, "
        f"{parameters:,} parameters, {config.training.epochs} epochs, into {run.path}",
        file=sys.stderr,
    )


def _derived_settings(config: configs.Config) -> str:
    """The settings that the data decide, as they stand after the user's own."""
    model, training = config.model, config.training
    chosen = {
        "model.image_shape": list(model.image_shape),
        "model.likelihood": model.likelihood,
        **({} if model.likelihood == "bernoulli" else {"model.pixel_stddev": model.pixel_stddev}),
        **{f"model.{name}": getattr(model, name) for name in ("style", "class_prior", *SCALED_WEIGHTS)},
        "model.augmentation": ", ".join(f"{k} {v}" for k, v in model.augmentation if v) or "none",
        "training.epochs": training.epochs,
        "training.batch_size": training.batch_size,
    }
    lines = [f"  {key:<29}{value}" for key, value in chosen.items()]
    return "\n".join(["Settings for these images (change any with --set=key=value):", *lines])


def _finish(experiment: Experiment, model: IVVAE, run: rundir.RunDir, history: Mapping[str, Sequence[float]]) -> None:
    print("Scoring, drawing and exporting.", file=sys.stderr)
    calibration.calibrate(experiment, model)
    run.write_model(model)
    output_files.write(experiment, model, run, history)
    # A run that was killed just after its export must not publish the same model twice.
    version = run.reserve_version(experiment.config.training.epochs)
    if not version.exists():
        rundir.export_whole(model, version)
    run.mark_finished(experiment.config.training.epochs)


def _check_workers_agree(experiment: Experiment, devices: Devices) -> None:
    identity = repr((configs.deciding(experiment.config), experiment.dataset.digest))
    own = np.frombuffer(hashlib.sha256(identity.encode()).digest(), np.uint8)
    if devices.any(not np.array_equal(own, devices.from_chief([own])[0])):
        raise InputError("The workers have different settings or data. Give all of them the same command.")


@contextlib.contextmanager
def _lost_workers_named(devices: Devices) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if not devices.is_cluster:
            raise
        raise ConnectionError(
            f"The cluster has failed ({error.message.strip().splitlines()[0][:200]}). If a worker was lost, "
            "start all of them again with the same command, and the run resumes from its last checkpoint."
        ) from error
