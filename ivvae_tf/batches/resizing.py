"""Brings tensors of images to another size, with the filters that Pillow applies to files."""

from __future__ import annotations

from collections.abc import Sequence

from ivvae_tf.core.lazy import tf


def as_floats(images: tf.Tensor) -> tf.Tensor:
    """Float32 [N, H, W, C] in 0-1, from integers or floats, with or without the last axis."""
    images = tf.convert_to_tensor(images)
    if images.shape.rank == 3:
        images = images[..., None]
    return tf.cast(images, tf.float32) / 255 if images.dtype.is_integer else tf.cast(images, tf.float32)


def preprocess(images: tf.Tensor, image_shape: Sequence[int], *, portable: bool = False) -> tf.Tensor:
    """Float32 [N, *image_shape] in 0-1, from integers or floats of any size."""
    images = as_floats(images)
    if images.shape[3] != image_shape[2]:
        images = (tf.image.rgb_to_grayscale if image_shape[2] == 1 else tf.image.grayscale_to_rgb)(images)
    may_be_compiled = images.shape[1:3].is_fully_defined() and not tf.executing_eagerly()
    return resized(images, image_shape[:2], "bilinear", portable=portable or may_be_compiled)


def resized(images: tf.Tensor, size: Sequence[int], method: str, *, portable: bool) -> tf.Tensor:
    """Float32 [N, *size, C], antialiased, by the `method` "bilinear" or "bicubic".

    Neither XLA nor LiteRT has that operation, so the `portable` form is a product with a matrix along each axis.
    """
    if tuple(images.shape[1:3]) == tuple(size):
        return tf.cast(images, tf.float32)
    if not portable:
        return tf.image.resize(images, size, method, antialias=True)
    images, (known_count, *_, channels) = tf.cast(images, tf.float32), images.shape
    for side in size:
        count, given, other, _ = tf.unstack(tf.shape(images))
        rows = tf.matmul(_weights(given, side, method), tf.reshape(images, [count, given, other * channels]))
        # Two turns leave the axes as they were.
        images = tf.transpose(tf.reshape(rows, [count, side, other, channels]), [0, 2, 1, 3])
    return tf.reshape(images, [known_count or -1, *size, channels])


def _weights(given: tf.Tensor, size: int, method: str) -> tf.Tensor:
    stride = tf.cast(given, tf.float32) / size
    sources, centres = tf.cast(tf.range(given), tf.float32) + 0.5, (tf.range(size, dtype=tf.float32) + 0.5) * stride
    gap = tf.abs(sources - centres[:, None]) / tf.maximum(stride, 1)
    if method == "bilinear":
        weights = tf.maximum(1 - gap, 0)
    else:
        weights = tf.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, -0.5 * (gap - 1) * tf.minimum(gap - 2, 0) ** 2)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)
