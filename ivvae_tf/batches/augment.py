"""Random augmentation of images, inside the graph and in operations that XLA compiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ivvae_tf.core.lazy import tf
from ivvae_tf.core.replicas import Share
from ivvae_tf.core.settings import Table, setting

_WARP_GRID = 4
# Beyond this slope a stroke is lying, not leaning.
_MAX_SLANT = 1.5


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

    @property
    def does_more_than_flip(self) -> bool:
        return any(amount for name, amount in self if not name.startswith("flip_"))

    def __call__(self, images: tf.Tensor, share: Share, seed: tf.Tensor, strength: float = 1.0) -> tf.Tensor:
        """Augmented copies of images [B, H, W, C] in 0-1. `strength` scales every limit."""
        draws = tf.random.stateless_uniform((share.count, _SCALARS + 2 * _WARP_GRID**2), seed, -1, 1)
        return _compiled_distort()(self, images, share.of(draws), strength)


class _Draws(NamedTuple):
    """Each image's random amounts, from -1 to 1, each [B, 1, 1]. The warp's grid follows them in the draws."""

    shift_y: tf.Tensor
    shift_x: tf.Tensor
    rotation: tf.Tensor
    zoom_y: tf.Tensor
    zoom_x: tf.Tensor
    shear: tf.Tensor
    gamma: tf.Tensor
    brightness: tf.Tensor
    flip_y: tf.Tensor
    flip_x: tf.Tensor
    cutout_y: tf.Tensor
    cutout_x: tf.Tensor
    cutout_side: tf.Tensor


_SCALARS = len(_Draws._fields)


def distort(limits: Augmentation, images: tf.Tensor, draws: tf.Tensor, strength: float) -> tf.Tensor:
    """Applies the augmentations that `draws` [B, 45], each from -1 to 1, stand for."""
    _, height, width, _ = images.shape
    drawn = _Draws(*tf.unstack(draws[:, :_SCALARS, None, None], axis=1))
    # `strength` scales amounts, and leaves alone which images flip and where the cutout lies.
    scaled = _Draws(*(strength * amount for amount in drawn))

    # Where each output pixel comes from, in pixels from the centre.
    grid_y = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2
    grid_x = np.arange(width, dtype=np.float32)[None] - (width - 1) / 2
    y = (grid_y + limits.shift * height * scaled.shift_y) * tf.exp(limits.zoom * scaled.zoom_y)
    x = (grid_x + limits.shift * width * scaled.shift_x) * tf.exp(limits.zoom * scaled.zoom_x)
    x += limits.shear * scaled.shear * y
    y, x = _rotate(y, x, math.radians(limits.rotation) * scaled.rotation)
    if limits.warp:
        coarse = strength * limits.warp * tf.reshape(draws[:, _SCALARS:], (-1, 2, _WARP_GRID, _WARP_GRID))
        field = tf.einsum("bkij,hi,wj->kbhw", coarse, _interpolation(height), _interpolation(width))
        y += height * field[0]
        x += width * field[1]
    if limits.flip_vertical:
        y = tf.where(drawn.flip_y < 0, -y, y)
    if limits.flip_horizontal:
        x = tf.where(drawn.flip_x < 0, -x, x)
    augmented = _sample(images, y + (height - 1) / 2, x + (width - 1) / 2)

    if limits.tone:
        gamma = tf.exp(limits.tone * scaled.gamma)[..., None]
        brightness = tf.exp(limits.tone / 2 * scaled.brightness)[..., None]
        gamma_corrected = tf.exp(gamma * tf.math.log(tf.maximum(augmented, 1e-12)))
        augmented = tf.minimum(brightness * gamma_corrected, 1.0)
    if limits.cutout:
        half_side = strength * limits.cutout * (3 + drawn.cutout_side) / 8
        in_rows = tf.abs(grid_y / height - drawn.cutout_y / 2) < half_side
        in_columns = tf.abs(grid_x / width - drawn.cutout_x / 2) < half_side
        mean_colour = tf.reduce_mean(images, (1, 2), keepdims=True)
        augmented = tf.where((in_rows & in_columns)[..., None], mean_colour, augmented)
    return augmented


def deskew(images: tf.Tensor) -> tf.Tensor:
    """Images [B, H, W, C] of light ink on a dark ground, centred on the ink and sheared so that it stands upright."""
    _, height, width, _ = images.shape
    rows = np.arange(height, dtype=np.float32)[:, None]
    columns = np.arange(width, dtype=np.float32)[None]
    ink = tf.reduce_mean(images, -1)

    def mean_over_ink(values: tf.Tensor) -> tf.Tensor:
        total = tf.reduce_sum(ink * values, (1, 2), keepdims=True)
        return tf.math.divide_no_nan(total, tf.reduce_sum(ink, (1, 2), keepdims=True))

    centre_y = mean_over_ink(rows)
    centre_x = mean_over_ink(columns)
    covariance = mean_over_ink((rows - centre_y) * (columns - centre_x))
    slant = tf.math.divide_no_nan(covariance, mean_over_ink((rows - centre_y) ** 2))
    slant = tf.clip_by_value(slant, -_MAX_SLANT, _MAX_SLANT)

    grid_y = rows - (height - 1) / 2
    grid_x = columns - (width - 1) / 2
    x = centre_x + grid_x + slant * grid_y
    y = tf.broadcast_to(centre_y + grid_y, tf.shape(x))
    return _sample(images, y, x)


def _rotate(y: tf.Tensor, x: tf.Tensor, angle: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    cos = tf.cos(angle)
    sin = tf.sin(angle)
    return cos * y + sin * x, cos * x - sin * y


@functools.cache
def _compiled_distort() -> Callable[..., tf.Tensor]:
    return tf.function(distort, jit_compile=True, autograph=False)


def _sample(images: tf.Tensor, y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Bilinear samples of images [B, H, W, C] at positions [B, H, W]. Beyond the edge, the edge goes on."""
    _, height, width, channels = images.shape
    y = tf.clip_by_value(y, 0, height - 1)
    x = tf.clip_by_value(x, 0, width - 1)
    top = tf.cast(y, tf.int32)
    bottom = tf.minimum(top + 1, height - 1)
    left = tf.cast(x, tf.int32)
    right = tf.minimum(left + 1, width - 1)
    pixels = tf.reshape(images, (-1, channels))
    image_start = tf.range(tf.shape(images)[0])[:, None, None] * (height * width)

    def interpolate(low: tf.Tensor, high: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        return low + (high - low) * (position - tf.floor(position))[..., None]

    def sample_row(row: tf.Tensor) -> tf.Tensor:
        row_start = image_start + row * width
        return interpolate(tf.gather(pixels, row_start + left), tf.gather(pixels, row_start + right), x)

    return interpolate(sample_row(top), sample_row(bottom), y)


def _interpolation(size: int) -> np.ndarray:
    """The matrix [size, 4] that spreads the warp's coarse grid linearly over an axis."""
    distance = np.abs(np.linspace(0, _WARP_GRID - 1, size)[:, None] - np.arange(_WARP_GRID))
    return np.maximum(1 - distance, 0).astype(np.float32)
