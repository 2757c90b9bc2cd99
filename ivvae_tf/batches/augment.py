"""Random distortions of images, inside the graph and in operations that XLA compiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ivvae_tf.core.lazy import tf
from ivvae_tf.core.replicas import Share
from ivvae_tf.core.settings import Table, setting

_WARP_GRID = 4
_SCALARS = 13


class Augmentation(Table):
    """How far images are distorted. Each image draws each amount uniformly, up to these limits.

    Only the classifier sees distorted images, so they must keep their class but need not look real.
    """

    shift: float = setting(0.0, "As a share of the height and width.", ge=0, le=1)
    rotation: float = setting(0.0, "In degrees, either way.", ge=0, le=180)
    zoom: float = setting(0.0, "The logarithm of the scale, drawn for height and width apart.", ge=0, le=1)
    shear: float = setting(0.0, "The slant, as a slope.", ge=0, le=1)
    warp: float = setting(0.0, "A smooth elastic displacement, as a share of the height and width.", ge=0, le=1)
    cutout: float = setting(0.0, "The side of a blanked square, as a share of the height and width.", ge=0, le=1)
    tone: float = setting(0.0, "The logarithm of the gamma, and half that of the brightness.", ge=0, le=3)
    flip_horizontal: bool = setting(False, "Mirror half of the images left to right.")
    flip_vertical: bool = setting(False, "Mirror half of the images top to bottom.")

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __call__(self, images: tf.Tensor, share: Share, seed: tf.Tensor, strength: float = 1.0) -> tf.Tensor:
        """Distorted copies of images [B, H, W, C] in 0-1. `strength` scales every limit."""
        draws = tf.random.stateless_uniform((share.count, _SCALARS + 2 * _WARP_GRID**2), seed, -1, 1)
        return _compiled_distort()(self, images, share.of(draws), strength)


def distort(limits: Augmentation, images: tf.Tensor, draws: tf.Tensor, strength: float) -> tf.Tensor:
    """Applies the distortions that `draws` [B, 45], each from -1 to 1, stand for."""
    _, height, width, _ = images.shape
    scalars = tf.unstack(draws[:, :_SCALARS, None, None], axis=1)
    shift_y, shift_x, turn, zoom_y, zoom_x, slant, gamma, gain = (strength * scalar for scalar in scalars[:8])
    flip_y, flip_x, hole_y, hole_x, hole_side = scalars[8:]

    # Where each output pixel comes from, in pixels from the centre.
    grid_y = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2
    grid_x = np.arange(width, dtype=np.float32)[None] - (width - 1) / 2
    y = (grid_y + limits.shift * height * shift_y) * tf.exp(limits.zoom * zoom_y)
    x = (grid_x + limits.shift * width * shift_x) * tf.exp(limits.zoom * zoom_x) + limits.shear * slant * y
    cos, sin = tf.cos(math.radians(limits.rotation) * turn), tf.sin(math.radians(limits.rotation) * turn)
    y, x = cos * y + sin * x, cos * x - sin * y
    if limits.warp:
        coarse = strength * limits.warp * tf.reshape(draws[:, _SCALARS:], (-1, 2, _WARP_GRID, _WARP_GRID))
        field = tf.einsum("bkij,hi,wj->kbhw", coarse, _interpolation(height), _interpolation(width))
        y, x = y + height * field[0], x + width * field[1]
    y = tf.where(flip_y < 0, -y, y) if limits.flip_vertical else y
    x = tf.where(flip_x < 0, -x, x) if limits.flip_horizontal else x
    distorted = _sample(images, y + (height - 1) / 2, x + (width - 1) / 2)

    if limits.tone:
        exponent, factor = tf.exp(limits.tone * gamma)[..., None], tf.exp(limits.tone / 2 * gain)[..., None]
        distorted = tf.minimum(factor * tf.exp(exponent * tf.math.log(tf.maximum(distorted, 1e-12))), 1.0)
    if limits.cutout:
        reach = strength * limits.cutout * (3 + hole_side) / 8
        inside = (tf.abs(grid_y / height - hole_y / 2) < reach) & (tf.abs(grid_x / width - hole_x / 2) < reach)
        distorted = tf.where(inside[..., None], tf.reduce_mean(images, (1, 2), keepdims=True), distorted)
    return distorted


@functools.cache
def _compiled_distort() -> Callable[..., tf.Tensor]:
    return tf.function(distort, jit_compile=True, autograph=False)


def _sample(images: tf.Tensor, y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Bilinear samples of images [B, H, W, C] at positions [B, H, W]. Beyond the edge, the edge goes on."""
    _, height, width, channels = images.shape
    y, x = tf.clip_by_value(y, 0, height - 1), tf.clip_by_value(x, 0, width - 1)
    top, left = tf.cast(y, tf.int32), tf.cast(x, tf.int32)
    pixels = tf.reshape(images, (-1, channels))
    first = tf.range(tf.shape(images)[0])[:, None, None] * (height * width)

    def between(low: tf.Tensor, high: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        return low + (high - low) * (position - tf.floor(position))[..., None]

    def along(row: tf.Tensor) -> tf.Tensor:
        start = first + row * width
        return between(tf.gather(pixels, start + left), tf.gather(pixels, start + tf.minimum(left + 1, width - 1)), x)

    return between(along(top), along(tf.minimum(top + 1, height - 1)), y)


def _interpolation(size: int) -> np.ndarray:
    """The matrix [size, 4] that spreads the warp's coarse grid linearly over an axis."""
    distance = np.abs(np.linspace(0, _WARP_GRID - 1, size)[:, None] - np.arange(_WARP_GRID))
    return np.maximum(1 - distance, 0).astype(np.float32)
