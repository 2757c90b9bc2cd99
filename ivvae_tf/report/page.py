"""Fills the page's template."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from ivvae_tf.evaluation import catalogue
from ivvae_tf.report import curves, diagnostics, embedding, explorer, review, sites
from ivvae_tf.report.captions import Picture
from ivvae_tf.report.commands import Commands
from ivvae_tf.report.finetuning import is_finetuned
from ivvae_tf.report.galleries import Gallery
from ivvae_tf.report.heads import NO_ERROR, score_rows, scores_by_head
from ivvae_tf.vae import IVVAE

_TEST_PREDICTIONS = "test_predictions.csv"
_DECODER_DRAWINGS = ("styles", "reconstructions", "samples", "traversals")


def render(
    title: str,
    model: IVVAE,
    metrics: Mapping[str, Any],
    settings: str,
    images: Any,
    pictures: Sequence[Picture],
    galleries: Sequence[Gallery] = (),
    labels: np.ndarray | None = None,
    history: Mapping[str, Sequence[float]] | None = None,
    learnt: Mapping[str, np.ndarray] | None = None,
    image_map: Mapping[str, Any] | None = None,
    commands: Commands | None = None,
) -> str:
    """The page of a run.

    Args:
        title: the page's heading.
        model: the trained model.
        metrics: the content of `metrics.json`.
        settings: the content of `config.toml`.
        images: a few for the explorer, in any form that `model.encode` takes and an array of rows can index.
        pictures: the figures, in order.
        galleries: of single images that need a person's eye.
        labels: the true class ids of `images`, [N, heads], with -1 for none.
        history: each logged term's value in each epoch, for learning curves that take the place of their picture.
        learnt: by head, the ids of the classes that can be drawn. By default all.
        image_map: from `image_map.from_audit`.
        commands: those to offer, for a run whose data are on disk.
    """
    metrics = {**metrics, "class_names": model.class_names}
    heads = scores_by_head(metrics)
    if metrics["test"].get("classes_matched"):
        # The class names of a model that saw no labels are arbitrary, so a label beside one would mislead.
        labels = None
    if history:
        pictures = [picture for picture in pictures if picture.file.stem != "learning_curves"]
    decoder_faults = diagnostics.decoder_faults(heads) if metrics.get("backbone") else []
    if decoder_faults and any(head.get("redrawn") for head in heads):
        # The gallery of counterfactuals shows what these smudges cannot.
        pictures = [picture for picture in pictures if picture.file.stem not in _DECODER_DRAWINGS]
    groups = {name: score_rows(group, heads) for name, group in catalogue.GROUPS.items()}

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"pixels_url": embedding.pixels_url, "file_url": embedding.file_url, "commas": "{:,}".format}
    return environment.get_template("page.html").render(
        title=title,
        metrics=metrics,
        verdict=diagnostics.verdict(metrics),
        warnings=diagnostics.warnings_of(metrics),
        heads=heads,
        review=review,
        no_error=NO_ERROR,
        test_predictions=_TEST_PREDICTIONS,
        sites=sites.table_rows(metrics),
        reliance=sites.describe_reliance(metrics) if "sites" in metrics else "",
        image_map=image_map,
        galleries=galleries,
        explorer=None if model.classifier_only else explorer.explorer_data(model, images, labels, learnt or {}),
        decoder_faults=decoder_faults,
        is_finetuned=is_finetuned(metrics),
        pictures=pictures,
        groups={name: rows for name, rows in groups.items() if rows},
        charts=list(curves.charts(history or {})),
        settings=settings,
        commands=commands,
    )
