"""Pillow's bilinear resizing inside a graph. It has the same integer arithmetic, so the pixels agree to the bit."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from PIL import Image

# Pillow resizes in fixed point, with this many bits after the point.
_FRACTION_BITS = 22
# The shares of red, green and blue in grey, out of 2**16.
_LUMA_WEIGHTS = [19595, 38470, 7471]


def resized(image: tf.Tensor, image_shape: Sequence[int]) -> tf.Tensor:
    """Uint8 [*image_shape] from uint8 [H, W, 3]."""
    height, width, channels = image_shape
    if channels == 1:
        image = _to_grey(image)
    # Each pass rounds, so their order shows in the last bit.
    if _pillow_resizes_tall_images_by_rows_first():
        excess_rows = tf.shape(image)[0] - height
        excess_columns = tf.shape(image)[1] - width
        is_tall = excess_rows > tf.maximum(2 * excess_columns, 0)
        image = tf.cond(is_tall, lambda: _resample_axis(image, height, axis=0), lambda: image)
    image = _resample_axis(image, width, axis=1)
    image = _resample_axis(image, height, axis=0)
    return tf.ensure_shape(image, image_shape)


def _to_grey(image: tf.Tensor) -> tf.Tensor:
    luma = tf.reduce_sum(tf.cast(image, tf.int32) * _LUMA_WEIGHTS, -1, keepdims=True)
    return tf.cast((luma + 2**15) // 2**16, tf.uint8)


def _resample_axis(image: tf.Tensor, new_size: int, axis: int) -> tf.Tensor:
    old_size = tf.shape(image, tf.int64)[axis]
    sources, weights = _triangle_filter(old_size, new_size)
    lines = tf.cast(tf.gather(image, sources, axis=axis), tf.int32)
    later_axes = [1] * (2 - axis)
    sums = tf.reduce_sum(lines * tf.reshape(weights, [new_size, -1, *later_axes]), axis + 1)
    rounded = (sums + 2 ** (_FRACTION_BITS - 1)) // 2**_FRACTION_BITS
    return tf.cast(tf.minimum(rounded, 255), tf.uint8)


def _triangle_filter(old_size: tf.Tensor, new_size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The old pixels that each new one reads, and their weights in fixed point. Both are [new_size, taps]."""
    # Distances are in units that make the centre of every pixel a whole number.
    radius = 2 * tf.maximum(old_size, new_size)
    centres = (2 * np.arange(new_size)[:, None] + 1) * old_size
    first_sources = tf.maximum((centres - radius + new_size) // (2 * new_size), 0)
    sources = first_sources + tf.range(radius // new_size + 1)
    distances = tf.abs((2 * sources + 1) * new_size - centres)
    heights = tf.where(sources < old_size, tf.maximum(radius - distances, 0), np.int64(0))
    totals = tf.reduce_sum(heights, 1, keepdims=True)
    weights = (heights * 2 ** (_FRACTION_BITS + 1) + totals) // (2 * totals)
    return tf.minimum(sources, old_size - 1), tf.cast(weights, tf.int32)


def _pillow_resizes_tall_images_by_rows_first() -> bool:
    """Newer releases do, and older ones never."""
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(60, 9), dtype=np.uint8))
    narrowed = image.resize((8, 60), Image.Resampling.BILINEAR)
    return image.resize((8, 8), Image.Resampling.BILINEAR) != narrowed.resize((8, 8), Image.Resampling.BILINEAR)
