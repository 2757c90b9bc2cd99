"""What a network gives at a layer, and the ways to make one vector of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

LAST = -1


class Tokens(NamedTuple):
    """One layer's outputs for B images.

    Attributes:
        class_token: [B, width], or None if the network has none.
        patches: [B, P, width], a grid over the image, row by row.
    """

    class_token: tf.Tensor | None
    patches: tf.Tensor


POOLINGS: dict[str, Callable[[Tokens], tf.Tensor]] = {
    "class_token": lambda tokens: tokens.class_token,
    "mean_patch": lambda tokens: tf.reduce_mean(tokens.patches, 1),
}


class View(NamedTuple):
    """A part of the features: a row of `POOLINGS` at a `layer`, which is indexed as a list is, and its `weight`."""

    pooling: str
    layer: int = LAST
    weight: float = 1.0


def usual_views(has_class_token: bool) -> list[View]:
    # A class token tells objects apart best. The mean patch adds texture.
    return [View("class_token"), View("mean_patch", weight=0.6)] if has_class_token else [View("mean_patch")]


def pooled(passes: Sequence[Mapping[int, Tokens]], views: Sequence[View]) -> tf.Tensor:
    """Features [B, F] of unit length: each view's mean direction over the passes, by its weight."""
    length, parts = float(np.linalg.norm([view.weight for view in views])), []
    for pooling, layer, weight in views:
        directions = [_unit(POOLINGS[pooling](by_layer[layer])) for by_layer in passes]
        parts.append(_unit(tf.add_n(directions)) * (weight / length))
    return tf.concat(parts, -1)


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(vectors, -1, epsilon=1e-30)
