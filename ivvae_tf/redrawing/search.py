"""Finds the smallest graft that makes a classifier see what is asked for."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.redrawing.evidence import log_odds
from ivvae_tf.redrawing.grafts import Donor, grafts
from ivvae_tf.redrawing.patches import PatchReader

# A change that barely tips this classifier would convince no other. It must go this far toward the donors' log-odds.
_CONVICTION = 0.55
_TRIED_AT_ONCE = 2


class Redrawn(NamedTuple):
    """An RGB `image` and a grey `mask` at the photo's size, and the `rows` of the run's photos that went into it."""

    image: Image.Image
    mask: Image.Image
    rows: Sequence[int]


@dataclasses.dataclass(frozen=True)
class Search:
    """For a classifier from the `backbone`'s features [B, F] to `logits` [B, C].

    `photo_of` reads one of the run's photos by its row, with sides of at least so many pixels where it has them.
    """

    backbone: Backbone
    logits: Callable[[tf.Tensor], tf.Tensor]
    photo_of: Callable[[int, int], np.ndarray]

    def __call__(self, photo: Image.Image, class_id: int, rows: Sequence[int], usual_odds: float) -> Redrawn:
        """The photo as that class, from one of the donors in `rows`. Real photos of the class have `usual_odds`.

        If no graft convinces, it is the one that comes nearest.
        """
        small = photo.copy()
        small.thumbnail((self.backbone.detailed_side,) * 2)
        donors = {row: self._donor(row, small.size, class_id) for row in rows}
        tried = grafts(small, self._patches(np.asarray(small), class_id), list(donors.values()))
        if not tried:
            return Redrawn(photo, Image.new("L", photo.size), [])
        odds, enough = list[float](), max(_CONVICTION * usual_odds, 1)
        while len(odds) < len(tried) and max(odds, default=-np.inf) < enough:
            drawn = [graft.onto(small, donors[graft.row].photo)[0] for graft in tried[len(odds) :][:_TRIED_AT_ONCE]]
            features = self.backbone.features(list(map(np.asarray, drawn)))
            odds += log_odds(self.logits(tf.constant(features)), class_id).numpy().tolist()
        best = tried[np.minimum(odds, enough).argmax()]
        return Redrawn(*best.onto(photo, self._fitted(best.row, photo.size)), [best.row])

    def _donor(self, row: int, size: tuple[int, int], class_id: int) -> Donor:
        photo = self._fitted(row, size)
        return Donor(row, photo, self._patches(np.asarray(photo), class_id))

    def _fitted(self, row: int, size: tuple[int, int]) -> Image.Image:
        """Cut to those proportions, since stretching would change its shapes."""
        return ImageOps.fit(Image.fromarray(self.photo_of(row, max(size))), size, Image.Resampling.LANCZOS)

    @functools.cached_property
    def _patches(self) -> PatchReader:
        return PatchReader(self.backbone, self.logits)
