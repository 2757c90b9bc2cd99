"""Fills the page's template."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from ivvae_tf.evaluation import catalogue
from ivvae_tf.model import IVVAE
from ivvae_tf.report import curves, embedding, explorer, findings, sites
from ivvae_tf.report.captions import Picture
from ivvae_tf.report.galleries import Gallery
from ivvae_tf.report.heads import NO_ERROR, heads_of, rows_of

_TEST_PREDICTIONS = "test_predictions.csv"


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
        image_map: from `image_map.data`.
    """
    metrics = {**metrics, "class_names": model.class_names}
    scores, heads = metrics["test"], heads_of(metrics)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"pixels_url": embedding.pixels_url, "file_url": embedding.file_url, "commas": "{:,}".format}
    return environment.get_template("page.html").render(
        title=title,
        metrics=metrics,
        warnings=findings.warnings_of(metrics),
        heads=heads,
        no_error=NO_ERROR,
        verdict=[sentence for head in heads for sentence in findings.verdict(head)],
        test_predictions=_TEST_PREDICTIONS,
        groups={name: rows for name, group in catalogue.GROUPS.items() if (rows := rows_of(group, heads))},
        # The class names of a model that saw no labels are arbitrary, so a true class beside one would mislead.
        explorer=explorer.explorer_data(model, images, None if scores.get("classes_matched") else labels, learnt or {}),
        pictures=[picture for picture in pictures if not (history and picture.file.stem == "learning_curves")],
        galleries=galleries,
        image_map=image_map,
        sites=sites.rows(metrics),
        reliance=sites.reliance_in_words(metrics) if "sites" in metrics else "",
        charts=list(curves.charts(history or {})),
        settings=settings,
    )
