"""The figures that every run draws for its report."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ivvae_tf import figures
from ivvae_tf.core.latents import head_key
from ivvae_tf.figures import photos, pictures
from ivvae_tf.runs.results.survey import Survey

_PHOTO_ROWS, _PHOTO_CLASSES = 4, 10


def of_run(
    tested: Survey, survey: Survey | None, rows: np.ndarray, scores: Mapping[str, Any], history: Mapping[str, Any]
) -> Iterator[tuple[str, figures.Figure | figures.Animation]]:
    """Each figure with its file name. `rows` are the test images to show."""
    model, images = tested.model, tested.experiment.images_of("test")[rows]
    classes = {head: ids[: pictures.MOST_CLASSES] for head, ids in tested.experiment.learnt_classes.items()}
    if survey and model.backbone:
        some = {head: ids[:_PHOTO_CLASSES] for head, ids in classes.items()}
        nearest = survey.nearest_photos(tested.answers[rows[:_PHOTO_ROWS]], pictures.class_choices(model, some))
        shown = [tested.images.photo(row) for row in rows[:_PHOTO_ROWS]]
        yield "nearest_styles.png", photos.nearest_styles(shown, nearest, survey.images)
    yield "styles.png", figures.styles(model, images, classes)
    yield "reconstructions.png", figures.reconstructions(model, images)
    yield "samples.png", figures.samples(model, classes)
    yield "traversals.png", figures.traversals(model, images[:1])
    yield "traversals.gif", figures.animated_traversals(model, images[:5])
    if "information" in scores:
        yield "information.png", figures.information_matrix(**scores["information"])
    for head in model.latents.heads:
        if (key := head_key("confusion", head)) in scores:
            yield f"{key}.png", figures.confusion_matrix(scores[key], head.class_names)
    yield "learning_curves.png", figures.learning_curves(history)
