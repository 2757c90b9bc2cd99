"""The figures that `Run.draw` offers, for images of the user's choice."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf import figures
from ivvae_tf.batches.observed import Observed
from ivvae_tf.core.errors import InputError, check_integer
from ivvae_tf.data.images import image_files
from ivvae_tf.data.images.image_arrays import as_batch, as_bytes
from ivvae_tf.figures import photos, pictures
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import Answers
from ivvae_tf.model.reading import Reader
from ivvae_tf.runs.results.questions import files_in
from ivvae_tf.runs.results.survey import Survey

_MOST_IMAGES = 100


@dataclasses.dataclass(frozen=True)
class Subject:
    """The arguments of `Run.draw`. `survey` loads the run's data, which most figures can do without."""

    model: IVVAE
    survey: Callable[[], Survey]
    given: Any
    indices: Sequence[int]
    classes: Any
    count: int
    seed: int
    data_folder: Path | None = None

    @functools.cached_property
    def photos(self) -> list[np.ndarray]:
        """The chosen images at their own sizes, each uint8 [H, W, C]."""
        files = [] if self.given is None else files_in(self.given, self.data_folder)
        arrays = [] if files or self.given is None else list(as_bytes(as_batch(self.given, self.model.image_shape)))
        if (chosen := len(files) + len(arrays) + len(self.indices)) > _MOST_IMAGES:
            raise InputError(f"A figure holds {_MOST_IMAGES} images at most; {chosen} were chosen.")
        own = arrays + [image_files.read(file, None, self.model.pixel_range) for file in files]
        if own and not len(self.indices):
            return own
        experiment = self.survey().experiment
        test = experiment.dataset.test.at_own_size
        rows = [check_integer("Each of --indices", row, 0, len(test) - 1) for row in self.indices]
        return own + [test.read(row) for row in rows or experiment.example_rows(self.count)]

    @functools.cached_property
    def images(self) -> Observed:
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
    survey, choices = subject.survey(), pictures.class_choices(subject.model, subject.classes)
    nearest = survey.nearest_photos(Answers.of(subject.model, subject.images), choices)
    return photos.nearest_styles(subject.photos, nearest, survey.images)


FIGURES: dict[str, Callable[[Subject], figures.Figure | figures.Animation]] = {
    "styles": lambda s: figures.styles(s.model, s.images, s.classes),
    "samples": lambda s: figures.samples(s.model, s.classes, s.count, s.seed),
    "reconstructions": lambda s: figures.reconstructions(s.model, s.images),
    "traversals": _traversals,
    "animated_traversals": lambda s: figures.animated_traversals(s.model, s.images),
    "interpolation": _interpolation,
    "nearest_styles": _nearest_styles,
    "class_changes": lambda s: photos.class_changes(s.model, s.images, s.photos, s.classes),
}
