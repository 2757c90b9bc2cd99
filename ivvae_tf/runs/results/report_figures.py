"""The figures that every run draws for its report."""

from collections.abc import Iterator, Mapping
from typing import Any

from ivvae_tf import figures
from ivvae_tf.analysis import retrieval
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.latents import head_key
from ivvae_tf.data.table import ImageTable
from ivvae_tf.figures import photos, pictures
from ivvae_tf.vae import IVVAE

_PHOTO_ROWS = 4
_PHOTO_CLASSES = 10


def draw_figures(
    model: IVVAE, table: ImageTable, examples: ImageTable, scores: Mapping[str, Any], history: Mapping[str, Any]
) -> Iterator[tuple[str, figures.Figure | figures.Animation]]:
    """Each figure with its file name. `examples` are the test images to show, with their predictions."""
    if not model.classifier_only:
        yield from _drawings(model, table, examples)
    if "information" in scores:
        yield "information.png", figures.information_matrix(**scores["information"])
    for head in model.latents.heads:
        key = head_key("confusion", head)
        if key in scores:
            yield f"{key}.png", figures.confusion_matrix(scores[key], head.class_names)
    if history["seconds"]:
        yield "learning_curves.png", figures.learning_curves(history)


def _drawings(
    model: IVVAE, table: ImageTable, examples: ImageTable
) -> Iterator[tuple[str, figures.Figure | figures.Animation]]:
    images = ImageBatch.from_table(examples)[:]
    classes = {head: ids[: pictures.MOST_CLASSES] for head, ids in retrieval.learnt_classes(table).items()}
    if table.features is not None and table.predictions is not None:
        choices = pictures.class_choices(model, {head: ids[:_PHOTO_CLASSES] for head, ids in classes.items()})
        shown = examples.take(slice(_PHOTO_ROWS))
        nearest = retrieval.nearest_styles(table, shown.predicted, choices)
        yield "nearest_styles.png", photos.nearest_styles(list(map(shown.photo, range(len(shown)))), nearest, table)
    yield "styles.png", figures.styles(model, images, classes)
    yield "reconstructions.png", figures.reconstructions(model, images)
    yield "samples.png", figures.samples(model, classes)
    yield "traversals.png", figures.traversals(model, images[:1])
    yield "traversals.gif", figures.animated_traversals(model, images[:5])
