"""Writes a run's scores, tables, figures and report, and sums them up for the terminal."""

import importlib.metadata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf import figures, report
from ivvae_tf.core import files
from ivvae_tf.core.latents import head_key
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.labelling.image_set import spelled
from ivvae_tf.model import IVVAE
from ivvae_tf.report import galleries, image_map
from ivvae_tf.runs.config import IN_MEMORY
from ivvae_tf.runs.experiment import Experiment
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.results import audit, calibration, class_examples, report_figures, scoring, site_scores
from ivvae_tf.runs.results.redrawings import Redrawer
from ivvae_tf.runs.results.survey import Survey


def write(experiment: Experiment, model: IVVAE, run: RunDir, history: Mapping[str, Sequence[float]]) -> None:
    """Writes `metrics.json`, the tables of predictions, the figures and the report."""
    config, latents, tested = experiment.config, model.latents, Survey(experiment, model, ["test"])
    whole = Survey(experiment, model)
    survey, redrawer = whole if experiment.dataset.preset == AUTO_PRESET else None, Redrawer(model, lambda: whole)
    examples = class_examples.choose(tested, redrawer, config.evaluation.redrawings) if model.backbone else []
    metrics = _metrics(tested, survey, history, class_examples.scores(examples, latents))
    metrics |= site_scores.compute(survey, run.read_config()) if survey else {}
    run.write_metrics(metrics | {"warnings": report.warnings_of(metrics)})

    files.write_table(run.test_predictions_file, _test_table(tested))
    is_matched = metrics["test"]["classes_matched"]
    commands = _commands(experiment, run)
    shown = [class_examples.gallery(examples, latents, commands)]
    shown += galleries.for_test_images(latents, tested.images, tested.answers, is_matched, redrawer.explain)
    map_data = None
    if survey:
        shown += _label_galleries(survey, commands)
        audited = audit.table(survey)
        files.write_table(run.audit_file, audited)
        points = survey.images.learner.points
        map_data = image_map.from_audit(audited, latents.heads, points, survey.pixels, not is_matched)
        if experiment.dataset.folder:
            table = survey.answers.table(latents, spelled(survey.images.paths), model.sites)
            files.write_table(run.predictions_file, table.iloc[np.argsort(survey.images.paths)])

    drawn, rows = [], experiment.example_rows()
    for name, figure in report_figures.of_run(tested, survey, rows, metrics["test"], history):
        drawn.append(report.Picture.from_file(run.figures_folder / name, figure.key))
        save_figure(figure, drawn[-1].file)
    if examples:
        save_figure(class_examples.figure(examples), run.figures_folder / "class_changes.png")
    title, images = f"{config.objective['name']} on {Path(config.dataset).name}", experiment.images_of("test")[rows]
    labels = tested.images.labels[rows]
    page = report.render(
        title,
        model,
        metrics,
        config.to_toml(),
        images,
        drawn,
        shown,
        labels,
        history,
        experiment.learnt_classes,
        map_data,
        commands,
    )
    files.write_text(run.report_file, page)


def save_figure(figure: figures.Figure | figures.Animation, path: Path) -> None:
    with files.replacing(path) as partial:
        figure.savefig(partial)


def summary(run: RunDir) -> str:
    """The main scores, the warnings, and where the files are."""
    places = {
        "Report": run.report_file,
        "Predictions": run.predictions_file,
        "Audit": run.audit_file,
        "Figures": run.figures_folder,
        "Scores": run.metrics_file,
        "Keras model": run.model_file,
        "SavedModel": run.serving_folder,
        "TensorBoard": run.tensorboard_folder,
    }
    lines = [f"  {name:<20}{path}" for name, path in places.items() if path.exists()]
    return "\n".join([report.summary(run.read_metrics()), "Files:", *lines])


def _commands(experiment: Experiment, run: RunDir) -> report.Commands | None:
    """None for data that were given in memory, which no command can reach."""
    if experiment.config.dataset == IN_MEMORY:
        return None
    is_folder = Path(experiment.config.dataset).is_dir() and experiment.dataset.folder
    data_folder = Path(experiment.config.dataset).absolute() if is_folder else None
    return report.Commands(run.path.resolve(), data_folder, bool(experiment.config.own_code))


def _metrics(
    tested: Survey, survey: Survey | None, history: Mapping[str, Any], more: Mapping[str, Any]
) -> dict[str, Any]:
    experiment, model, dataset = tested.experiment, tested.model, tested.experiment.dataset
    scores = scoring.scores(experiment, model) | dict(more)
    if not scores["classes_matched"]:
        scores |= calibration.threshold_scores(experiment, model, tested.answers)
        scores |= _answer_counts(survey) if survey else {}
    return {
        "version": importlib.metadata.version("ivvae-tf"),
        "recipe": experiment.config.recipe,
        "backbone": model.backbone.source if model.backbone else None,
        "views": dict(model.backbone.views) if model.backbone else {},
        "train_seconds": round(sum(history["seconds"]), 1),
        "kept_epoch": _kept_epoch(history),
        "notices": list(experiment.notices),
        "class_names": model.class_names,
        "labels_used": experiment.labels_used,
        "held_out": dataset.held_out,
        "skipped_files": list(dataset.skipped),
        "data": {**dataset.description.to_dict(), "text": str(dataset.description)},
        "calibration": list(model.calibration),
        "test": scores,
    }


def _kept_epoch(history: Mapping[str, Sequence[float]]) -> int | None:
    """The epoch whose model the run has, if that is not the last."""
    kept = history.get("kept_epoch", [np.nan])[-1]
    return int(kept) if kept < len(history["seconds"]) else None


def _test_table(tested: Survey) -> pd.DataFrame:
    latents = tested.model.latents
    table = tested.answers.table(latents, spelled(tested.images.paths), tested.model.sites)
    for position, (head, ids) in enumerate(zip(latents.heads, tested.images.labels.T, strict=True), 1):
        table.insert(position, head_key("true", head), np.array([*head.class_names, ""], object)[ids])
    return table


def _answer_counts(survey: Survey) -> dict[str, list[int]]:
    """How often each class is the answer, over all the images whose label the model has not learnt."""
    columns = zip(survey.model.latents.heads, survey.answers.classes.T, survey.images.learnt_labels.T, strict=True)
    return {
        head_key("all_predicted_counts", head): np.bincount(ids[learnt < 0], minlength=head.size).tolist()
        for head, ids, learnt in columns
    }


def _label_galleries(survey: Survey, commands: report.Commands | None) -> Iterator[report.Gallery]:
    latents, images = survey.model.latents, survey.images
    if survey.far.any():
        yield galleries.far(latents, images, survey.answers, survey.worthwhile(galleries.CARDS, survey.far))
    yield galleries.to_label(latents, images, survey.answers, survey.worthwhile(galleries.CARDS), commands)
    for index in range(len(latents.heads)):
        yield galleries.to_check(latents, images, index, survey.doubted(index, len(survey.answers)))
