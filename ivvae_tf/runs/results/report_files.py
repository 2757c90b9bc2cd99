"""Writes a run's figures, its audit table and its report."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ivvae_tf import figures, report
from ivvae_tf.analysis import audit, retrieval
from ivvae_tf.analysis.counterfactuals.redrawer import Redrawer
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config.schema import IN_MEMORY, Config
from ivvae_tf.core import files
from ivvae_tf.core.latents import Latents
from ivvae_tf.data.table import ImageTable
from ivvae_tf.probe.probe import Probe
from ivvae_tf.report import galleries, image_map
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.results import class_examples, report_figures
from ivvae_tf.vae import IVVAE

History = Mapping[str, Sequence[float]]


class Results(NamedTuple):
    """What a trained model makes of a run's images.

    Attributes:
        table: all of them. A user's own have predictions, and a benchmark's do not.
        test: the test split, with predictions.
        audit_probe: for a user's own images, the probe that finds label errors and what to label next.
        redrawer: draws counterfactuals and saliency maps.
        counterfactuals: of some test images.
    """

    table: ImageTable
    test: ImageTable
    audit_probe: Probe | None
    redrawer: Redrawer
    counterfactuals: list[class_examples.Example]


def write_report(
    folder: RunDir, config: Config, model: IVVAE, results: Results, metrics: Mapping[str, Any], history: History
) -> None:
    table, test, audit_probe, redrawer, counterfactuals = results
    latents = model.latents
    has_arbitrary_names = bool(metrics["test"]["classes_matched"])
    explain = None if config.model.classifier_only else redrawer.explain
    commands = _commands(folder, config, table)
    shown = [class_examples.gallery(counterfactuals, latents, commands)]
    shown += galleries.for_test_images(latents, test, has_arbitrary_names, explain)
    map_data = None
    if audit_probe:
        shown += _label_galleries(table, audit_probe, latents, commands)
        audited = audit.audit_frame(table, audit_probe, latents)
        files.write_table(folder.audit_file, audited)
        map_data = image_map.from_audit(
            audited, latents.heads, audit_probe.space.points, table.images.__getitem__, not has_arbitrary_names
        )

    test_examples = test.take(retrieval.example_rows(test))
    pictures = []
    for name, figure in report_figures.draw_figures(model, table, test_examples, metrics["test"], history):
        pictures.append(report.Picture.from_file(folder.figures_folder / name, figure.key))
        save_figure(figure, pictures[-1].file)
    if counterfactuals:
        save_figure(class_examples.figure(counterfactuals), folder.figures_folder / "class_changes.png")
    page = report.render(
        title=f"{config.objective['name']} on {Path(config.dataset).name}",
        model=model,
        metrics=metrics,
        settings=config.to_toml(),
        images=ImageBatch.from_table(test_examples)[:],
        pictures=pictures,
        galleries=shown,
        labels=test_examples.labels,
        history=history,
        learnt=retrieval.learnt_classes(table),
        image_map=map_data,
        commands=commands,
    )
    files.write_text(folder.report_file, page)


def save_figure(figure: figures.Figure | figures.Animation, path: Path) -> None:
    with files.replacing(path) as partial:
        figure.savefig(partial)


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
