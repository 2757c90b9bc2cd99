"""Chooses from the training images and their labels which of a backbone's views to classify by."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from ivvae_tf.backbones import features
from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.backbones.views import PRIOR
from ivvae_tf.core.errors import InputError, check_choice, check_number
from ivvae_tf.data import Split
from ivvae_tf.data.images.originals import Originals
from ivvae_tf.linear.learner import Learner
from ivvae_tf.linear.sites import centred, is_covered
from ivvae_tf.linear.space import principal_axes
from ivvae_tf.linear.weighing import Weigher, telling_rows

# So many images show how each view spreads them.
_SAMPLE = 1500
_COMPONENTS = 192


@dataclasses.dataclass(frozen=True)
class Views:
    """The views that a `backbone` offers, as a `sample` [M, F] of its `widest` features, at `rows` [M], shows them."""

    backbone: Backbone
    sample: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, backbone: Backbone, images: Originals, first: np.ndarray, cache_dir: str | Path | None) -> Self:
        """The sample starts with the rows `first` of the images."""
        others = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(images)), first))
        rows = np.concatenate([first, others[: max(_SAMPLE - len(first), _SAMPLE // 2)]])
        return cls(backbone, features.of(images.take(rows), backbone.widest(), cache_dir), rows)

    def weighed(self, shares: Mapping[str, float]) -> Backbone:
        """The backbone whose features owe these shares of their variance to each view."""
        parts = [
            part._replace(weight=float(f"{share**0.5 * part.weight / spread:.3g}"))
            for name, share in shares.items()
            for part in self.backbone.offered[name]
            # A part that is the same for all images would otherwise be scaled without bound.
            for spread in [max(np.sqrt(self.backbone.part_of(self.sample, part).var(0).sum()), 0.01)]
        ]
        return self.backbone.changed(parts=parts, views=shares)

    def points(self, widest: np.ndarray) -> np.ndarray:
        """The principal components [N, V, D] of each view, from features [N, F]."""
        return np.stack([(own.of_widest(widest) - mean) @ axes for own, mean, axes in self._bases], 1)

    def weigher(self, points: np.ndarray, sites: np.ndarray, labels: np.ndarray) -> Weigher:
        """For N images with these `points`, site ids [N] and labels [N, heads]."""
        # Where labels reach only some sites, a view that sees nothing but the site could predict them best.
        if (sites >= 0).any() and not is_covered(Learner(points[:, 0]), sites, labels):
            points = centred(points, sites)
        return Weigher(list(points.swapaxes(0, 1)), [PRIOR.get(name, 0) for name in self.backbone.offered])

    @functools.cached_property
    def _bases(self) -> list[tuple[Backbone, np.ndarray, np.ndarray]]:
        bases = []
        for alone in (self.weighed({name: 1}) for name in self.backbone.offered):
            mean, axes = principal_axes(alone.of_widest(self.sample), _COMPONENTS)
            bases.append((alone, mean, np.pad(axes, [(0, 0), (0, _COMPONENTS - axes.shape[1])])))
        return bases


def chosen(
    backbone: Backbone,
    train: Split,
    labels: np.ndarray,
    asked: Mapping[str, float] | None = None,
    cache_dir: str | Path | None = None,
) -> Backbone:
    """The backbone with the views' shares that are `asked` for, or else those that the labels [N, heads] favour."""
    if asked is not None:
        check(backbone, asked)
    if train.copies is not None:
        # A copy would give its original away in any view.
        rows = np.flatnonzero((labels >= 0).any(1))
        labels = labels.copy()
        labels[np.delete(rows, np.unique(train.copies[rows], return_index=True)[1])] = -1
    telling = np.unique(np.concatenate([telling_rows(ids) for ids in labels.T]))
    views = Views.of(backbone, train.at_own_size, telling, cache_dir)
    if asked is None:
        known = np.pad(labels[telling], [(0, len(views.sample) - len(telling)), (0, 0)], constant_values=-1)
        sites = train.site_ids(sorted(set(train.sites) - {""}) if train.sites is not None else [])[views.rows]
        found = views.weigher(views.points(views.sample), sites, known).shares(known)
        asked = dict(zip(backbone.offered, found.round(2).tolist(), strict=True))
    return views.weighed({name: share for name, share in asked.items() if share})


def check(backbone: Backbone, asked: Mapping[str, float]) -> None:
    for name, share in asked.items():
        check_choice("view in model.views", name, backbone.offered)
        check_number(f"model.views.{name}", share, allow_zero=True)
    if not any(asked.values()):
        raise InputError(f"model.views needs a share above 0 for one of: {', '.join(backbone.offered)}.")
