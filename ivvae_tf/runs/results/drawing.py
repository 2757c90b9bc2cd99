"""The figures that `Run.draw` offers, for images of the user's choice."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf import figures
from ivvae_tf.analysis import retrieval
from ivvae_tf.analysis.counterfactuals import large_photos
from ivvae_tf.analysis.counterfactuals.redrawer import Redrawer
from ivvae_tf.analysis.photo_inputs import Photo, loaders_for
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.errors import InputError, check_integer
from ivvae_tf.core.progress import progress_bar
from ivvae_tf.data.split_names import TEST
from ivvae_tf.figures import photos, pictures
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict
from ivvae_tf.vae.reading import Reader

_MOST_IMAGES = 100
_REDRAWN_CLASSES = 8


@dataclasses.dataclass(frozen=True)
class Subject:
    """The arguments of `Run.draw`. Only the figures that need the run's data load them."""

    redrawer: Redrawer
    given: Any
    indices: Sequence[int]
    classes: Any
    count: int
    seed: int
    data_folder: Path | None = None

    @property
    def model(self) -> IVVAE:
        return self.redrawer.model

    @functools.cached_property
    def photos(self) -> list[np.ndarray]:
        """The chosen images at their own sizes unless they are very large, each uint8 [H, W, C]."""
        loaders = [] if self.given is None else loaders_for(self.model, self.given, self.data_folder)
        chosen = len(loaders) + len(self.indices)
        if chosen > _MOST_IMAGES:
            raise InputError(f"A figure holds {_MOST_IMAGES} images at most; {chosen} were chosen.")
        own = [large_photos.working_pixels(load().pixels) for load in loaders]
        if own and not len(self.indices):
            return own
        test = self.redrawer.load_table().split_or_sample(TEST)
        rows = [check_integer("Each of --indices", row, 0, len(test) - 1) for row in self.indices]
        return own + [test.photo(row) for row in rows or retrieval.example_rows(test, self.count)]

    @functools.cached_property
    def images(self) -> ImageBatch:
        """The same, as the model takes them."""
        return Reader(self.model).each(self.photos)


def _traversals(subject: Subject) -> figures.Figure:
    if len(subject.photos) > 1 and (subject.given is not None or len(subject.indices)):
        raise InputError(
            f"Still traversals show one image, and {len(subject.photos)} were chosen. A .gif shows several."
        )
    return figures.traversals(subject.model, subject.photos[0])


def _interpolation(subject: Subject) -> figures.Figure:
    if len(subject.photos) != 2 and (subject.given is not None or len(subject.indices)):
        raise InputError(f"An interpolation goes between two images, and {len(subject.photos)} were chosen.")
    return figures.interpolation(subject.model, subject.photos[0], subject.photos[-1])


def _nearest_styles(subject: Subject) -> figures.Figure:
    table = subject.redrawer.load_table()
    choices = pictures.class_choices(subject.model, subject.classes)
    nearest = retrieval.nearest_styles(table, predict(subject.model, subject.images), choices)
    return photos.nearest_styles(subject.photos, nearest, table)


def _class_changes(subject: Subject) -> figures.Figure:
    choices = pictures.class_choices(subject.model, subject.classes, _REDRAWN_CLASSES)
    rows = [
        [photos.Tile(photo), *(redrawing.tile() for redrawing in subject.redrawer.redrawn(Photo(photo), choices))]
        for photo in progress_bar(map(photos.shrink, subject.photos), total=len(subject.photos))
    ]
    return photos.contact_sheet(
        rows, "Each photo redrawn as each class", ["input", *(choice.name for choice in choices)]
    )


def _evidence(subject: Subject) -> figures.Figure:
    model = subject.model
    columns = []
    asked = None if subject.classes is None else pictures.class_choices(model, subject.classes)
    for photo, ids in zip(subject.photos, pictures.encode(model, subject.images).class_ids, strict=True):
        predicted = dict(zip((head.name for head in model.latents.heads), ids, strict=True))
        choices = asked or pictures.class_choices(model, predicted)
        tiles = [photos.Tile(photo)]
        for choice in choices:
            note = f"for {choice.name}" if asked else f"predicted {choice.name}"
            tiles.append(photos.Tile(subject.redrawer.explain(photo, choice.head, choice.class_id), note))
        columns.append(tiles)
    return photos.contact_sheet(list(zip(*columns, strict=True)), "Saliency maps: the bright parts speak for the class")


FIGURES: dict[str, Callable[[Subject], figures.Figure | figures.Animation]] = {
    "styles": lambda s: figures.styles(s.model, s.images, s.classes),
    "samples": lambda s: figures.samples(s.model, s.classes, s.count, s.seed),
    "reconstructions": lambda s: figures.reconstructions(s.model, s.images),
    "traversals": _traversals,
    "animated_traversals": lambda s: figures.animated_traversals(s.model, s.images),
    "interpolation": _interpolation,
    "nearest_styles": _nearest_styles,
    "class_changes": _class_changes,
    "evidence": _evidence,
}
