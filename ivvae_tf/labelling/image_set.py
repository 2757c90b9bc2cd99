"""The images of several splits as one set, with their features and labels."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from PIL import Image

from ivvae_tf.core import files
from ivvae_tf.data.dataset import Split
from ivvae_tf.data.images.image_files import DETAILED_SIDE
from ivvae_tf.data.images.originals import Originals
from ivvae_tf.linear.learner import Learner


@dataclasses.dataclass(frozen=True)
class ImageSet:
    """N images.

    Attributes:
        paths: each file's path within the data's folder, or for arrays its place, such as `train[17]`; [N].
        features: [N, F].
        labels: class ids [N, heads], with -1 for none.
        learnable: whether a label given to the image is learnt from; bool [N].
        reserved: whether a label given to the image is tested on; bool [N].
        sources: the `Originals` that hold each image, and its row there.
        sites: the id of each image's site, or -1; [N].
    """

    paths: np.ndarray
    features: np.ndarray
    labels: np.ndarray
    learnable: np.ndarray
    reserved: np.ndarray
    sources: Sequence[tuple[Originals, int]]
    sites: np.ndarray

    @classmethod
    def of(
        cls, splits: Mapping[str, Split], features: np.ndarray, labels: np.ndarray, sites: np.ndarray | None = None
    ) -> Self:
        """The `splits`, by name, one after another."""
        sides = np.repeat(list(splits), [len(split.images) for split in splits.values()])
        marks = [np.zeros(len(own.images), bool) if own.reserved is None else own.reserved for own in splits.values()]
        reserved = (sides == "test") | np.concatenate(marks)
        paths = np.array([path for name, split in splits.items() for path in split.names(name)], object)
        originals = [split.at_own_size for split in splits.values()]
        sources = [(own, row) for own in originals for row in range(len(own))]
        return cls(
            paths,
            features,
            labels,
            (sides == "train") & ~reserved,
            reserved,
            sources,
            np.full(len(paths), -1) if sites is None else sites,
        )

    @property
    def learnt_labels(self) -> np.ndarray:
        return np.where(self.learnable[:, None], self.labels, -1)

    @functools.cached_property
    def learner(self) -> Learner:
        return Learner(self.features)

    def photo(self, row: int, least_side: int = DETAILED_SIDE) -> np.ndarray:
        """Uint8 [H, W, 3], at its own size. A large JPEG may come smaller, but no smaller than `least_side`."""
        originals, place = self.sources[row]
        return originals.read(place, -(-least_side // 2))

    def thumbnail(self, row: int, side: int = 128) -> np.ndarray:
        image = Image.fromarray(self.photo(row))
        image.thumbnail((side, side))
        return np.asarray(image)


def spelled(paths: Any) -> list[str]:
    """Paths as every table has them. One that a spreadsheet would run as a formula starts with "./"."""
    return [f"./{path}" if files.needs_guard(path) else path for path in map(str, paths)]
