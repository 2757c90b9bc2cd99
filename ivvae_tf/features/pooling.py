"""The ways to pool a layer's tokens into one vector."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ivvae_tf.backbones.tokens import Tokens
from ivvae_tf.features import hog
from ivvae_tf.probe.pooled import Part

# By layer. The layer None holds the HOG features.
LayerTokens = Mapping[int | None, Tokens]

_GRID_SIDE = 4
# All channels of the grid would outnumber the other views.
_GRID_CHANNELS = 48


def _coarse_grid(tokens: Tokens) -> tf.Tensor:
    """The sum of a few channels over each cell of a coarse grid."""
    side = math.isqrt(tokens.patches.shape[1])
    channels = min(tokens.patches.shape[2], _GRID_CHANNELS)
    cell_borders = np.linspace(0, side, _GRID_SIDE + 1)[:, None]
    patch_starts = np.arange(side)
    overlaps = np.minimum(cell_borders[1:], patch_starts + 1) - np.maximum(cell_borders[:-1], patch_starts)
    patch_grid = tf.reshape(tokens.patches[..., :channels], [-1, side, side, channels])
    cells = hog.resample_grid(patch_grid, np.maximum(overlaps, 0))
    return tf.reshape(cells, [-1, _GRID_SIDE**2 * channels])


POOLINGS: dict[str, Callable[[Tokens], tf.Tensor]] = {
    "class_token": lambda tokens: tokens.class_token,
    "mean_patch": lambda tokens: tf.reduce_mean(tokens.patches, 1),
    "patch_spread": lambda tokens: tf.sqrt(tf.math.reduce_variance(tokens.patches, 1) + 1e-12),
    "coarse_grid": _coarse_grid,
    "every_patch": lambda tokens: tf.reshape(tokens.patches, [-1, math.prod(tokens.patches.shape[1:])]),
}


def pool(passes: Sequence[LayerTokens], part: Part) -> tf.Tensor:
    """One part [B, width] at unit length: its mean direction over the passes of an image's mirror images."""
    directions = [_unit_length(POOLINGS[part.pooling](tokens[part.layer])) for tokens in passes]
    return _unit_length(tf.add_n(directions))


def _unit_length(vectors: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(vectors, -1, epsilon=1e-30)
