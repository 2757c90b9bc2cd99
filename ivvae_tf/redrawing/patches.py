"""What a backbone's patch tokens say about the places in a photo."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ivvae_tf.backbones import pooling
from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.redrawing.evidence import log_odds

_PARTS = 8


class Patches(NamedTuple):
    """One photo.

    Attributes:
        tokens: of each layer that the classifier reads, the highest first; [rows, columns, width].
        slopes: in the same shapes, how the log-odds of the class that is asked for change with each token.
    """

    tokens: Sequence[np.ndarray]
    slopes: Sequence[np.ndarray]


class PatchReader:
    """Reads photos with a `backbone`, for a classifier from its features [B, F] to `logits` [B, C]."""

    def __init__(self, backbone: Backbone, logits: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self._backbone, self._logits = backbone, logits
        self._traced = tf.function(self._read, autograph=False)

    def __call__(self, photo: np.ndarray, class_id: int) -> Patches:
        """Of a uint8 photo [H, W, 3]."""
        read = self._traced(self._backbone.resized(photo)[None], tf.constant(class_id, tf.int32))
        return Patches(*([_as_grid(layer.numpy()[0]) for layer in layers] for layers in read))

    def _read(self, images: tf.Tensor, class_id: tf.Tensor) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        by_layer = self._backbone.by_layer(images, portable=False)
        layers = [by_layer[key] for key in sorted(by_layer, key=lambda key: math.inf if key is None else -key)]
        watched = [[tokens for tokens in layer if tokens is not None] for layer in layers]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(watched)
            odds = log_odds(self._logits(pooling.pooled([by_layer], self._backbone.parts)), class_id)
        # A class token is near a weighted mean of the patches, so its slope is shared out among them.
        slopes = [
            sum(own[:, None] for own in of_class_token) + of_patches * of_patches.shape[1]
            for *of_class_token, of_patches in tape.gradient(odds, watched, unconnected_gradients="zero")
        ]
        return [layer.patches for layer in layers], slopes


def part_maps(own: np.ndarray, others: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The tokens [h, w, width] of a photo and of its donors as maps [h, w, K] in which like parts have like values.

    A direction that varies on one side alone tells of the class and not of the layout, so it is turned down.
    """
    grids = np.stack([grid - grid.mean((0, 1)) for grid in (own, *others)])
    flat = grids.reshape(len(grids), -1, grids.shape[-1])
    balanced = np.vstack([flat[0], *(flat[1:] / len(others) ** 0.5)])
    maps = grids @ np.linalg.eigh(balanced.T @ balanced)[1][:, -_PARTS:]
    spreads = np.stack([maps[0].std((0, 1)), maps[1:].std((0, 1, 2))]) + 1e-6
    maps *= spreads.min(0) / spreads.max(0)
    return list(maps / (np.sqrt(np.mean(np.sum(maps**2, -1))) + 1e-6))


def _as_grid(patches: np.ndarray) -> np.ndarray:
    """Patches [P, width] as a square. Where they make none, their mean stands for every place."""
    side = math.isqrt(len(patches))
    return patches.reshape(side, side, -1) if side**2 == len(patches) else patches.mean(0)[None, None]
