"""Writes a run's results: its scores, its tables of predictions, its figures and its report."""

import functools
import importlib.metadata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf import figures, report
from ivvae_tf.analysis import audit, retrieval
from ivvae_tf.analysis.counterfactuals.redrawer import Redrawer
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config.schema import IN_MEMORY, Config
from ivvae_tf.core import files
from ivvae_tf.core.latents import Latents, head_key
from ivvae_tf.data import Dataset
from ivvae_tf.data.split_names import TEST
from ivvae_tf.data.table import ImageTable, table_paths
from ivvae_tf.probe.probe import Probe
from ivvae_tf.report import galleries, image_map
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.results import class_examples, report_figures
from ivvae_tf.runs.results.calibration import decision_scores
from ivvae_tf.runs.results.cross_validation import cross_validate
from ivvae_tf.runs.results.scoring import score_model
from ivvae_tf.runs.results.site_scores import site_scores
from ivvae_tf.training.run_batches import labels_used
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import with_predictions

History = Mapping[str, Sequence[float]]


def write_results(
    folder: RunDir, config: Config, model: IVVAE, table: ImageTable, probe: Probe | None, history: History
) -> None:
    """`probe` is the one that the model started from. Of a benchmark, only the test split is predicted."""
    latents = model.latents
    predicted_table = functools.cache(functools.partial(with_predictions, model, table))
    redrawer = Redrawer(model, predicted_table)
    audit_probe = None
    if table.info.is_users_own:
        table = predicted_table()
        test = table.evaluated(TEST)
        audit_probe = audit.audit_probe(table)
    else:
        test = with_predictions(model, table.evaluated(TEST))
    examples = class_examples.choose(redrawer, table, test, config.evaluation.redrawings)

    scores = score_model(config, model, table) | class_examples.scores(examples, latents)
    if not scores["classes_matched"]:
        scores |= decision_scores(model, table, probe, test) | _predicted_counts(table, latents)
    metrics = _describe_run(folder, config, model, table, history) | {"test": scores}
    if config.evaluation.folds:
        sets_views = "model.views" in folder.read_record()["asked"]
        metrics["cross_validation"] = cross_validate(config, model, table, config.evaluation.folds, sets_views)
    if audit_probe:
        metrics |= site_scores(table, audit_probe, latents, folder.read_config())
    folder.write_metrics(metrics | {"warnings": report.warnings_of(metrics)})
    _write_predictions(folder, model, table, test)

    explain = None if config.model.classifier_only else redrawer.explain
    commands = _commands(folder, config, table)
    shown = [class_examples.gallery(examples, latents, commands)]
    shown += galleries.for_test_images(latents, test, bool(scores["classes_matched"]), explain)
    map_data = None
    if audit_probe:
        shown += _label_galleries(table, audit_probe, latents, commands)
        audited = audit.audit_frame(table, audit_probe, latents)
        files.write_table(folder.audit_file, audited)
        map_data = image_map.from_audit(
            audited, latents.heads, audit_probe.space.points, table.images.__getitem__, not scores["classes_matched"]
        )

    test_examples = test.take(retrieval.example_rows(test))
    pictures = []
    for name, figure in report_figures.draw_figures(model, table, test_examples, scores, history):
        pictures.append(report.Picture.from_file(folder.figures_folder / name, figure.key))
        save_figure(figure, pictures[-1].file)
    if examples:
        save_figure(class_examples.figure(examples), folder.figures_folder / "class_changes.png")
    page = report.render(
        f"{config.objective['name']} on {Path(config.dataset).name}",
        model,
        metrics,
        config.to_toml(),
        ImageBatch.from_table(test_examples)[:],
        pictures,
        shown,
        test_examples.labels,
        history,
        retrieval.learnt_classes(table),
        map_data,
        commands,
    )
    files.write_text(folder.report_file, page)


def save_figure(figure: figures.Figure | figures.Animation, path: Path) -> None:
    with files.replacing(path) as partial:
        figure.savefig(partial)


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
    return {
        "version": importlib.metadata.version("ivvae-tf"),
        "recipe": config.recipe,
        "classifier_only": config.model.classifier_only,
        "backbone": model.extractor.name if model.extractor else None,
        "views": dict(model.extractor.fusion.view_shares) if model.extractor else {},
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


def _commands(folder: RunDir, config: Config, table: ImageTable) -> report.Commands | None:
    """None for data that were given in memory, which no command can reach."""
    if config.dataset == IN_MEMORY:
        return None
    is_folder = Path(config.dataset).is_dir() and table.info.folder
    data_folder = Path(config.dataset).absolute() if is_folder else None
    return report.Commands(folder.workdir.resolve(), data_folder, bool(config.own_code))


def _label_galleries(
    table: ImageTable, probe: Probe, latents: Latents, commands: report.Commands | None
) -> Iterator[report.Gallery]:
    is_far = audit.far_from_labels(table, probe)
    if is_far.any():
        yield galleries.far(latents, table, audit.rows_to_label(table, probe, galleries.CARDS, is_far))
    yield galleries.to_label(latents, table, audit.rows_to_label(table, probe, galleries.CARDS), commands)
    for head in range(len(latents.heads)):
        yield galleries.to_check(latents, table, head, audit.label_errors(table, probe, head, len(table)))
