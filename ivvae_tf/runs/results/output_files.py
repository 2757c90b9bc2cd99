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
from ivvae_tf.data.dataset import AUTO_PRESET
from ivvae_tf.model import IVVAE
from ivvae_tf.report import galleries
from ivvae_tf.runs.experiment import Experiment
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.results import report_figures, scoring
from ivvae_tf.runs.results.survey import Survey


def write(experiment: Experiment, model: IVVAE, run: RunDir, history: Mapping[str, Sequence[float]]) -> None:
    """Writes `metrics.json`, the tables of predictions, the figures and the report."""
    config = experiment.config
    metrics = _metrics(experiment, model, history)
    run.write_metrics(metrics)

    tested = Survey(experiment, model, ["test"])
    files.write_table(run.test_predictions_file, _test_table(tested))
    shown = galleries.of_test_images(model.latents, _answers(tested), metrics["test"]["classes_matched"])
    survey = Survey(experiment, model) if experiment.dataset.preset == AUTO_PRESET else None
    if survey:
        shown += _label_galleries(survey)
        if experiment.dataset.folder:
            _write_predictions(survey, run)

    drawn, rows = [], experiment.example_rows()
    for name, figure in report_figures.of_run(tested, survey, rows, metrics["test"], history):
        drawn.append(report.Picture.of(run.figures_folder / name, figure.key))
        save_figure(figure, drawn[-1].file)
    title, images = f"{config.objective['name']} on {Path(config.dataset).name}", experiment.images_of("test")[rows]
    page = report.render(title, model, metrics, config.to_toml(), images, drawn, shown, tested.labels[rows], history)
    files.write_text(run.report_file, page)


def save_figure(figure: figures.Figure | figures.Animation, path: Path) -> None:
    with files.replacing(path) as partial:
        figure.savefig(partial)


def summary(run: RunDir) -> str:
    """The main scores, the warnings, and where the files are."""
    places = {
        "Report": run.report_file,
        "Predictions": run.predictions_file,
        "Figures": run.figures_folder,
        "Scores": run.metrics_file,
        "Keras model": run.model_file,
        "SavedModel": run.serving_folder,
        "TensorBoard": run.tensorboard_folder,
    }
    lines = [f"  {name:<20}{path}" for name, path in places.items() if path.exists()]
    return "\n".join([report.summary(run.read_metrics()), "Files:", *lines])


def _metrics(experiment: Experiment, model: IVVAE, history: Mapping[str, Any]) -> dict[str, Any]:
    dataset = experiment.dataset
    metrics = {
        "version": importlib.metadata.version("ivvae-tf"),
        "recipe": experiment.config.recipe,
        "backbone": model.backbone.source if model.backbone else None,
        "train_seconds": round(sum(history["seconds"]), 1),
        "notices": list(experiment.notices),
        "class_names": model.class_names,
        "labels_used": experiment.labels_used,
        "held_out": dataset.held_out,
        "skipped_files": list(dataset.skipped),
        "data": {**dataset.description.to_dict(), "text": str(dataset.description)},
        "calibration": list(model.calibration),
        "test": scoring.scores(experiment, model),
    }
    return metrics | {"warnings": report.warnings_of(metrics)}


def _test_table(tested: Survey) -> pd.DataFrame:
    latents = tested.model.latents
    table = tested.answers.table(latents, tested.names)
    for position, (head, ids) in enumerate(zip(latents.heads, tested.labels.T, strict=True), 1):
        table.insert(position, head_key("true", head), np.array([*head.class_names, ""], object)[ids])
    return table


def _write_predictions(survey: Survey, run: RunDir) -> None:
    _, rows = np.unique(survey.names.astype(str), return_index=True)
    files.write_table(run.predictions_file, survey.answers.take(rows).table(survey.model.latents, survey.names[rows]))
    is_labelled = (survey.labels >= 0).all(1)
    trainable = set(survey.paths[survey.is_for_training])
    reserved = [path for path in survey.paths[~is_labelled] if path not in trainable]
    run.write_labelled_files(survey.paths[is_labelled], reserved)


def _answers(survey: Survey) -> report.Answers:
    answers = survey.answers
    return report.Answers(None, list(survey.names), survey.labels, answers.probs, answers.novelty, survey.thumbnail)


def _label_galleries(survey: Survey) -> Iterator[report.Gallery]:
    latents, answers = survey.model.latents, _answers(survey)
    if survey.wants_labels:
        yield galleries.to_label(latents, answers, survey.worthwhile(galleries.CARDS))
    for index in range(len(latents.heads)):
        rows, likelier, _ = survey.doubted(index, galleries.CARDS, survey.training_labels)
        yield galleries.to_check(latents, answers, index, rows, likelier)
