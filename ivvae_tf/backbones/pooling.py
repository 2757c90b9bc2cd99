"""What a network gives at a layer, and the ways to make one vector of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ivvae_tf.backbones import edges
from ivvae_tf.backbones.views import Part

LAST = -1
_GRID, _GRID_CHANNELS = 4, 48


class Tokens(NamedTuple):
    """One layer's outputs for B images.

    Attributes:
        class_token: [B, width], or None if the network has none.
        patches: [B, P, width], a grid over the image, row by row.
    """

    class_token: tf.Tensor | None
    patches: tf.Tensor


def _coarse_grid(tokens: Tokens) -> tf.Tensor:
    """The mean of a few channels over each cell of a coarse grid. All channels would outnumber the other views."""
    side, channels = math.isqrt(tokens.patches.shape[1]), min(tokens.patches.shape[2], _GRID_CHANNELS)
    borders, starts = np.linspace(0, side, _GRID + 1)[:, None], np.arange(side)
    overlaps = np.maximum(np.minimum(borders[1:], starts + 1) - np.maximum(borders[:-1], starts), 0)
    grid = edges.spread(tf.reshape(tokens.patches[..., :channels], [-1, side, side, channels]), overlaps)
    return tf.reshape(grid, [-1, _GRID**2 * channels])


POOLINGS: dict[str, Callable[[Tokens], tf.Tensor]] = {
    "class_token": lambda tokens: tokens.class_token,
    "mean_patch": lambda tokens: tf.reduce_mean(tokens.patches, 1),
    "patch_spread": lambda tokens: tf.sqrt(tf.math.reduce_variance(tokens.patches, 1) + 1e-12),
    "coarse_grid": _coarse_grid,
    "every_patch": lambda tokens: tf.reshape(tokens.patches, [-1, math.prod(tokens.patches.shape[1:])]),
}


def pooled(passes: Sequence[Mapping[int | None, Tokens]], parts: Sequence[Part]) -> tf.Tensor:
    """Features [B, F] of unit length: each part's mean direction over the passes, by its weight."""
    length, vectors = float(np.linalg.norm([part.weight for part in parts])), []
    for pooling, layer, weight in parts:
        directions = [_unit(POOLINGS[pooling](by_layer[layer])) for by_layer in passes]
        vectors.append(_unit(tf.add_n(directions)) * (weight / length))
    return tf.concat(vectors, -1)


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(vectors, -1, epsilon=1e-30)
