"""One run from end to end: its data, its training, its results and its export."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config.schema import Config, deciding_settings
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.progress import log
from ivvae_tf.data import Dataset
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.probe.probe import Probe
from ivvae_tf.runs import announcements, finetuning, preparation, saved_models
from ivvae_tf.runs.planning import Plan, plan_run
from ivvae_tf.runs.request import Request
from ivvae_tf.runs.results.calibration import calibrate, cross_validated_labels
from ivvae_tf.runs.results.output_files import write_results
from ivvae_tf.runs.results.report_files import History
from ivvae_tf.runs.results.swaps import TrainingSwap
from ivvae_tf.runs.run import Run
from ivvae_tf.training.building import build_model
from ivvae_tf.training.devices import Devices
from ivvae_tf.training.state import model_digest
from ivvae_tf.training.trainer import Trainer
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.warm_start import warm_start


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

    The same call again resumes. If the images or the labels have changed since, it trains a new version in the workdir.

    Example:
        run = ivvae_tf.run("photos", labels="labels.csv", settings={"training.epochs": 5})
        run.predict("new_photos")

    Args:
        dataset: whatever `--dataset` or `data.load` takes, such as a folder or (images [N, H, W, C], labels [N]),
            or a loaded `data.Dataset`.
        labels: for a folder, a table's path, a DataFrame, or a list of them. For an array of images, labels [N].
        workdir: the folder of the experiment. By default `runs/DATASET`.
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
    request = Request.from_arguments(dataset, labels, settings, config, set, **flags)
    devices = Devices.start(strategy)
    plan = plan_run(request, workdir)
    return Dataset.from_table(plan.table) if dry_run else train(request, plan, devices)


def train(request: Request, plan: Plan, devices: Devices) -> Run | None:
    """Does whatever the plan's version still lacks. Every worker calls this, and the chief gets the `Run`."""
    config, table = preparation.resolve_run(request, plan)
    with _lost_workers_named(devices):
        _check_workers_agree(config, table, devices)
        is_finished = devices.any(devices.is_chief and plan.folder.is_finished(config.training.epochs))
        if is_finished:
            return _reopen(request, plan, config) if devices.is_chief else None

        extractor = preparation.load_extractor(request, plan, config, table)
        preparation.check_model_settings(config, table, extractor)
        announcements.log_data(request, plan, config, table, extractor, devices)

        probe = None
        if extractor:
            lazy_features = extractor(table.originals)
            probe = Probe.fit(lazy_features, table, preparation.given_fusion(config, extractor), seed=config.seed)
            table = table.replace(features=probe.table_features)
            extractor = extractor.replace(fusion=probe.fusion)
            config = preparation.with_fitted_backbone(config, extractor)
            announcements.warn_of_useless_names(table, extractor, probe)

        with plan.workdir.root.locked() if devices.is_chief else contextlib.nullcontext():
            if devices.is_chief:
                preparation.record_run(request, plan, config, table, extractor)
            if extractor and probe:
                extractor, table = finetuning.tune(config, table, extractor, probe, plan.folder, devices)
            model = build_model(config, table, extractor)
            if probe:
                warm_start(model, probe, ImageBatch.from_table(table.in_split(TRAIN)))
            announcements.log_training(plan, config, table, model)
            best_model, history = _fit(model, table, config, plan, devices)
            if devices.is_chief:
                _finish(plan, config, table, probe, best_model, history)
            # A cluster falls apart when its first worker leaves.
            devices.barrier()
    return Run(plan.workdir, plan.version, request, best_model, table) if devices.is_chief else None


def _fit(model: IVVAE, table: ImageTable, config: Config, plan: Plan, devices: Devices) -> tuple[IVVAE, History]:
    if config.model.classifier_only:
        return model, {"seconds": []}
    trainer = Trainer(config, plan.folder, devices, TrainingSwap(table))
    return trainer.fit(model, table), trainer.history


def _finish(
    plan: Plan,
    config: Config,
    table: ImageTable,
    probe: Probe | None,
    model: IVVAE,
    history: History,
) -> None:
    log.info("Scoring, and writing the report.")
    folder = plan.folder
    if not history["seconds"]:
        folder.write_empty_history()
    unseen = cross_validated_labels(folder, model, probe)
    calibrate(config, model, table, unseen)
    folder.write_model(model)
    write_results(folder, config, model, table, probe, history)
    log.info("Exporting.")
    origin = f"Version {plan.version}, with the weights {model_digest(model)}.\n"
    saved_models.export_once(model, folder.serving_folder, origin)
    folder.mark_finished(config.training.epochs)
    plan.workdir.publish(plan.version)


def _reopen(request: Request, plan: Plan, config: Config) -> Run:
    """A finished run only notes where its data are now."""
    finished = Run(plan.workdir, plan.version, request)
    with plan.workdir.root.locked():
        preparation.update_record(request, plan, config, lambda: finished.model)
        plan.workdir.publish(plan.version)
    log.info(f"The run in {plan.workdir.path} has finished. Raise --epochs to continue it.")
    return finished


def _check_workers_agree(config: Config, table: ImageTable, devices: Devices) -> None:
    if not devices.is_cluster:
        return
    identity = repr((deciding_settings(config), Dataset.from_table(table).digest))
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
