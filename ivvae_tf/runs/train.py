"""One run from end to end: its data, its training, its results and its export."""

import contextlib
import hashlib
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf import report
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.model import IVVAE
from ivvae_tf.model.derived import SCALED_WEIGHTS
from ivvae_tf.runs import config as configs
from ivvae_tf.runs import folder as folders
from ivvae_tf.runs import lineage, planning
from ivvae_tf.runs.experiment import Experiment
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.memory import Memory
from ivvae_tf.runs.migrate import old_folder
from ivvae_tf.runs.request import Request
from ivvae_tf.runs.results import calibration, output_files, scoring
from ivvae_tf.runs.run import Run
from ivvae_tf.training import hardware
from ivvae_tf.training.devices import Devices
from ivvae_tf.training.loop import Loop


def run(
    dataset: Any = None,
    *,
    labels: Any = None,
    workdir: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    config: str | Path | None = None,
    set: str | Sequence[str] = (),
    strategy: str = "auto",
    dry_run: bool = False,
    **flags: Any,
) -> Any:
    """Does what `python -m ivvae_tf.train` does, and returns the finished `Run`.

    The same call again resumes. If the images or the labels have changed since, it trains a successor beside the run.

    Example:
        run = ivvae_tf.run("photos", labels="labels.csv", settings={"training.epochs": 5})
        run.predict("new_photos")

    Args:
        dataset: whatever `--dataset` or `data.load` takes, such as a folder or (images [N, H, W, C], labels [N]),
            or a loaded `data.Dataset`.
        labels: for a folder, a table's path, a DataFrame, or a list of them. For an array of images, labels [N].
        workdir: the folder of the run. By default `runs/DATASET`.
        settings: any settings, by dotted key or as nested dicts. An objective, a loss term, or a function that makes
            a network may be given as itself.
        config: a TOML file of settings, such as another run's `config.toml`. All other arguments outrank it.
        set: settings as texts of the form "key=value".
        strategy: "auto", "one_device", "mirrored" or "multi_worker".
        dry_run: only read the data, and return the `data.Dataset`, which shows what was found.
        **flags: any other flag of the command, such as `seed`, `epochs` or `backbone`.

    Returns:
        The `Run`. In a cluster, the workers other than the first get None.
    """
    request, devices = Request.of(dataset, labels, settings, config, set, **flags), Devices.start(strategy)
    place = lineage.find(request, workdir)
    return place.dataset if dry_run else train(request, place, devices)


def train(request: Request, place: lineage.Place, devices: Devices) -> Run | None:
    """Does whatever the place's folder still lacks. Every worker calls this, and the chief gets the `Run`."""
    folder, model = place.folder, None
    if place.memory:
        experiment = planning.resumed(request, place.dataset, folder, place.memory)
    else:
        experiment = planning.experiment(request, place.dataset, place.predecessor)
    # Whatever is wrong with the settings should show before features are computed, or the folder is made.
    untrained, _ = experiment.new_model(), experiment.style_targets
    if not folder.is_finished(experiment.config.training.epochs):
        _describe(experiment, place, devices)
    if (weighed := planning.with_views(experiment)) is not experiment:
        experiment, untrained = weighed, weighed.new_model()
    config = experiment.config
    with _lost_workers_named(devices), folder.locked() if devices.is_chief else contextlib.nullcontext():
        _check_workers_agree(experiment, devices)
        if devices.is_chief:
            _record(request, place, experiment, untrained)
        if devices.any(devices.is_chief and folder.is_finished(config.training.epochs)):
            print(f"The run in {folder.path} has finished. Raise --epochs to continue it.", file=sys.stderr)
        else:
            _announce(experiment, untrained, folder)
            batches = experiment.training_batches, experiment.validation_batches()
            loop = Loop(experiment.new_model, experiment.prepare, *batches, config.training, folder, devices)
            if devices.is_chief and experiment.backbone and (start := scoring.start_in_words(experiment, loop.model)):
                print(start, file=sys.stderr)
            loop.train()
            if devices.is_chief:
                _finish(experiment, model := loop.stored_model, folder, loop.history)
            # A cluster falls apart when its first worker leaves.
            devices.any(False)
    return Run(folder, request, model, experiment) if devices.is_chief else None


def _record(request: Request, place: lineage.Place, experiment: Experiment, untrained: IVVAE) -> None:
    """Has the folder hold the settings and the table of images, in today's format."""
    if place.memory:
        old_folder.upgrade(place.folder, place.memory, lambda: untrained)
        place.folder.write_config(experiment.config, request.frames)
        return
    learnt = dict(zip(experiment.head_factors.values(), experiment.training_labels().T, strict=True))
    origin = (
        {"predecessor": str(place.predecessor.path.resolve()), "changes": place.changes} if place.predecessor else {}
    )
    memory = Memory.of(experiment.dataset, learnt, request.inputs)
    place.folder.begin(experiment.config, request.frames, memory, asked=lineage.asked_keys(request.settings), **origin)


def _describe(experiment: Experiment, place: lineage.Place, devices: Devices) -> None:
    config, replicas = experiment.config, devices.strategy.num_replicas_in_sync
    # The linear networks are always float32.
    precision = "float32" if config.model.decoder == "components" else config.training.precision
    print(f"Device: {hardware.in_use(precision, replicas)}.", file=sys.stderr)
    if reason := hardware.why_gpu_is_unused():
        warnings.warn(reason, stacklevel=2)
    print(f"{experiment.dataset.description}\n{experiment.about_backbone}", file=sys.stderr)
    for notice in experiment.notices:
        warnings.warn(notice, stacklevel=2)
    if config.preset == AUTO_PRESET:
        print(_derived_settings(config), file=sys.stderr)
    if place.predecessor:
        print(place.succession, file=sys.stderr)


def _announce(experiment: Experiment, model: IVVAE, folder: RunDir) -> None:
    config = experiment.config
    if model.backbone and model.backbone.views:
        print(f"Views: {report.views_in_words(model.backbone.views)}.", file=sys.stderr)
    parameters = sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)
    print(
        f"Training {config.objective['name']} with the {config.recipe} recipe and the {config.preset} preset: "
        f"{len(experiment.dataset.train.images):,} images, {experiment.labels_used['train']:,} labelled, "
        f"{parameters:,} parameters, {config.training.epochs} epochs, into {folder.path}",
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


def _finish(experiment: Experiment, model: IVVAE, run: RunDir, history: Mapping[str, Sequence[float]]) -> None:
    print("Scoring, drawing and exporting.", file=sys.stderr)
    calibration.calibrate(experiment, model)
    run.write_model(model)
    output_files.write(experiment, model, run, history)
    # A run that was killed just after its export must not publish the same model twice.
    version = run.reserve_version(experiment.config.training.epochs)
    if not version.exists():
        folders.export_whole(model, version)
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
