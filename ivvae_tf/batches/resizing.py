"""Brings tensors of images to another size, with the filters that Pillow applies to files."""

from __future__ import annotations

from collections.abc import Sequence

from ivvae_tf.core.lazy import tf


def as_floats(images: tf.Tensor) -> tf.Tensor:
    """Float32 [N, H, W, C] in 0-1, from integers or floats, with or without the last axis."""
    images = tf.convert_to_tensor(images)
    if images.shape.rank == 3:
        images = images[..., None]
    if images.dtype.is_integer:
        return tf.cast(images, tf.float32) / 255
    return tf.cast(images, tf.float32)


def preprocess(images: tf.Tensor, image_shape: Sequence[int], *, portable: bool = False) -> tf.Tensor:
    """Float32 [N, *image_shape] in 0-1, from integers or floats of any size."""
    images = as_floats(images)
    if images.shape[3] != image_shape[2]:
        images = tf.image.rgb_to_grayscale(images) if image_shape[2] == 1 else tf.image.grayscale_to_rgb(images)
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
    known_count, _, _, channels = images.shape
    images = tf.cast(images, tf.float32)
    # Each pass swaps the height and the width, so two leave the axes as they were.
    for new_size in size:
        count, old_size, other_size, _ = tf.unstack(tf.shape(images))
        rows = tf.reshape(images, [count, old_size, other_size * channels])
        rows = tf.matmul(_resampling_matrix(old_size, new_size, method), rows)
        images = tf.transpose(tf.reshape(rows, [count, new_size, other_size, channels]), [0, 2, 1, 3])
    return tf.reshape(images, [known_count or -1, *size, channels])


def _resampling_matrix(old_size: tf.Tensor, new_size: int, method: str) -> tf.Tensor:
    """The weight of each old pixel in each new one, [new_size, old_size]."""
    stride = tf.cast(old_size, tf.float32) / new_size
    old_centres = tf.cast(tf.range(old_size), tf.float32) + 0.5
    new_centres = (tf.range(new_size, dtype=tf.float32) + 0.5) * stride
    # Widening the filter for a smaller image is what prevents aliasing.
    distance = tf.abs(old_centres - new_centres[:, None]) / tf.maximum(stride, 1)
    weights = _triangle_kernel(distance) if method == "bilinear" else _cubic_kernel(distance)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def _triangle_kernel(distance: tf.Tensor) -> tf.Tensor:
    return tf.maximum(1 - distance, 0)


def _cubic_kernel(distance: tf.Tensor) -> tf.Tensor:
    """Keys's kernel with a = -0.5."""
    inner = (1.5 * distance - 2.5) * distance**2 + 1
    outer = -0.5 * (distance - 1) * tf.minimum(distance - 2, 0) ** 2
    return tf.where(distance < 1, inner, outer)
