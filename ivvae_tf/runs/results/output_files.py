"""Writes a run's results: its scores, its tables of predictions, and then its report."""

import functools
import importlib.metadata
from typing import Any

import numpy as np

from ivvae_tf import report
from ivvae_tf.analysis import audit
from ivvae_tf.analysis.counterfactuals.redrawer import Redrawer
from ivvae_tf.config.schema import Config
from ivvae_tf.core import files
from ivvae_tf.core.latents import Latents, head_key
from ivvae_tf.data import Dataset
from ivvae_tf.data.split_names import TEST
from ivvae_tf.data.table import ImageTable, table_paths
from ivvae_tf.probe.probe import Probe
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.results import class_examples
from ivvae_tf.runs.results.backbone_scores import backbone_scores
from ivvae_tf.runs.results.calibration import (
    TrainingLogits,
    cross_validated_labels,
    decision_scores,
    finetuning_result,
)
from ivvae_tf.runs.results.cross_validation import cross_validate
from ivvae_tf.runs.results.report_files import History, Results, write_report
from ivvae_tf.runs.results.scoring import score_model
from ivvae_tf.runs.results.site_scores import site_scores
from ivvae_tf.training.run_batches import labels_used
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import with_predictions


def write_results(
    folder: RunDir, config: Config, model: IVVAE, table: ImageTable, probe: Probe | None, history: History
) -> None:
    """Of a benchmark, only the test split is predicted. The `probe` is the one that the model started from."""
    training = cross_validated_labels(folder, model, probe)
    results = _predict(config, model, table)
    metrics = _describe_run(folder, config, model, table, history) | _measure(folder, config, model, results, training)
    if model.extractor and probe:
        metrics |= backbone_scores(model.extractor, table, probe)
    folder.write_metrics(metrics | {"warnings": report.warnings_of(metrics)})
    _write_predictions(folder, model, results.table, results.test)
    write_report(folder, config, model, results, metrics, history)


def _predict(config: Config, model: IVVAE, table: ImageTable) -> Results:
    predicted_table = functools.cache(functools.partial(with_predictions, model, table))
    redrawer = Redrawer(model, predicted_table)
    audit_probe = None
    if table.info.is_users_own:
        table = predicted_table()
        test = table.split_or_sample(TEST)
        audit_probe = audit.audit_probe(table)
    else:
        test = with_predictions(model, table.split_or_sample(TEST))
    examples = class_examples.choose(redrawer, table, test, config.evaluation.redrawings)
    return Results(table, test, audit_probe, redrawer, examples)


def _measure(
    folder: RunDir, config: Config, model: IVVAE, results: Results, training: TrainingLogits | None
) -> dict[str, Any]:
    """The scores in `metrics.json`."""
    table = results.table
    scores = score_model(config, model, table) | class_examples.scores(results.counterfactuals, model.latents)
    if not scores["classes_matched"]:
        scores |= decision_scores(model, table, training, results.test) | _predicted_counts(table, model.latents)
    metrics = {"test": scores}
    if config.evaluation.folds:
        sets_views = "model.views" in folder.read_record()["asked"]
        metrics["cross_validation"] = cross_validate(config, model, table, config.evaluation.folds, sets_views)
    if results.audit_probe:
        metrics |= site_scores(table, results.audit_probe, model.latents, folder.read_config())
    return metrics


def summary(folder: RunDir, version: RunDir) -> str:
    """The main scores, the warnings, and where the files are. The results in `folder` are those of that `version`."""
    places = {
        "Report": folder.report_file,
        "Predictions": folder.predictions_file,
        "Audit": folder.audit_file,
        "Figures": folder.figures_folder,
        "Scores": folder.metrics_file,
        "Keras model": folder.model_file,
        "SavedModel": folder.serving_folder,
        "TensorBoard": version.tensorboard_folder,
    }
    lines = [f"  {name:<20}{path}" for name, path in places.items() if path.exists()]
    return "\n".join([report.summary(folder.read_metrics()), "Files:", *lines])


def _describe_run(folder: RunDir, config: Config, model: IVVAE, table: ImageTable, history: History) -> dict[str, Any]:
    """What `metrics.json` holds besides scores."""
    description = Dataset.from_table(table).description
    finetuning = finetuning_result(folder, model)
    return {
        "version": importlib.metadata.version("ivvae-tf"),
        "recipe": config.recipe,
        "classifier_only": config.model.classifier_only,
        "backbone": model.extractor.name if model.extractor else None,
        "views": dict(model.extractor.fusion.view_shares) if model.extractor else {},
        "finetuning": finetuning and finetuning.to_metrics(),
        "train_seconds": round(sum(history["seconds"]), 1),
        "kept_epoch": _kept_epoch(history),
        "notices": folder.read_record()["notices"],
        "class_names": model.class_names,
        "labels_used": labels_used(table, config),
        "held_out": table.info.held_out,
        "skipped_files": list(table.info.skipped),
        "data": {**description.to_dict(), "text": str(description)},
        "calibration": list(model.calibration),
    }


def _kept_epoch(history: History) -> int | None:
    """The epoch of the best checkpoint, if that is not the last."""
    kept = (history.get("kept_epoch") or [np.nan])[-1]
    return int(kept) if kept < len(history["seconds"]) else None


def _predicted_counts(table: ImageTable, latents: Latents) -> dict[str, list[int]]:
    """How often each class is predicted, over all the images whose label the model has not learnt."""
    counts = {}
    for index, head in enumerate(latents.heads if table.predictions else ()):
        predicted = table.predicted.classes[table.learnable_labels[:, index] < 0, index]
        counts[head_key("all_predicted_counts", head)] = np.bincount(predicted, minlength=head.size).tolist()
    return counts


def _write_predictions(folder: RunDir, model: IVVAE, table: ImageTable, test: ImageTable) -> None:
    frame = test.predicted.to_frame(model.latents, table_paths(test.names), model.sites)
    for index, head in enumerate(model.latents.heads):
        true_names = np.array([*head.class_names, ""], object)[test.labels[:, index]]
        frame.insert(1 + index, head_key("true", head), true_names)
    files.write_table(folder.test_predictions_file, frame)
    if table.predictions and table.info.folder:
        frame = table.predicted.to_frame(model.latents, table_paths(table.names), model.sites)
        files.write_table(folder.predictions_file, frame.iloc[np.argsort(table.names)])
