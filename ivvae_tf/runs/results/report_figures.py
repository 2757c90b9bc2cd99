"""The figures that every run draws for its report."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ivvae_tf import figures
from ivvae_tf.core.latents import head_key
from ivvae_tf.figures import photos, pictures
from ivvae_tf.runs.results.survey import Survey

_PHOTO_ROWS = 6


def of_run(
    tested: Survey, survey: Survey | None, rows: np.ndarray, scores: Mapping[str, Any], history: Mapping[str, Any]
) -> Iterator[tuple[str, figures.Figure | figures.Animation]]:
    """Each figure with its file name. `rows` are the test images to show."""
    model, images = tested.model, tested.experiment.images_of("test")[rows]
    if survey and model.backbone:
        yield from _of_photos(tested, survey, rows[:_PHOTO_ROWS])
    yield "styles.png", figures.styles(model, images)
    yield "reconstructions.png", figures.reconstructions(model, images)
    yield "samples.png", figures.samples(model)
    yield "traversals.png", figures.traversals(model, images[:1])
    yield "traversals.gif", figures.animated_traversals(model, images[:5])
    if "information" in scores:
        yield "information.png", figures.information_matrix(**scores["information"])
    for head in model.latents.heads:
        if (key := head_key("confusion", head)) in scores:
            yield f"{key}.png", figures.confusion_matrix(scores[key], head.class_names)
    yield "learning_curves.png", figures.learning_curves(history)


def _of_photos(tested: Survey, survey: Survey, rows: np.ndarray) -> Iterator[tuple[str, figures.Figure]]:
    model, shown = tested.model, [tested.images.photo(row) for row in rows]
    nearest = survey.nearest_photos(tested.answers[rows], pictures.class_choices(model))
    yield "nearest_styles.png", photos.nearest_styles(shown, nearest, survey.images)
    yield "class_changes.png", photos.class_changes(model, tested.experiment.images_of("test")[rows], shown)
