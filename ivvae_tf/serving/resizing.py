"""Brings a batch of any size to what the model sees, in operations that LiteRT has too."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.resizing import as_floats, preprocess


def observe(images: tf.Tensor, image_shape: Sequence[int], backbone: Any) -> Observed:
    """What `Autoencoder.observe` gives for images [N, H, W, C], but for rounding."""
    images = as_floats(images)
    pixels = preprocess(_resized(images, image_shape[:2], _triangle), image_shape)
    if backbone is None:
        return Observed(pixels)
    return Observed(pixels, backbone(_resized(images, (backbone.side, backbone.side), _cubic)))


def _resized(images: tf.Tensor, size: Sequence[int], kernel: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """`tf.image.resize` with antialiasing, as a product with a matrix along each axis."""
    channels = images.shape[3]
    for side in size:
        count, given, other, _ = tf.unstack(tf.shape(images))
        rows = tf.matmul(_weights(given, side, kernel), tf.reshape(images, [count, given, other * channels]))
        # Two turns leave the axes as they were.
        images = tf.transpose(tf.reshape(rows, [count, side, other, channels]), [0, 2, 1, 3])
    return tf.reshape(images, [-1, *size, channels])


def _weights(given: tf.Tensor, size: int, kernel: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    stride = tf.cast(given, tf.float32) / size
    sources, centres = tf.cast(tf.range(given), tf.float32) + 0.5, (tf.range(size, dtype=tf.float32) + 0.5) * stride
    weights = kernel(tf.abs(sources - centres[:, None]) / tf.maximum(stride, 1))
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def _triangle(distance: tf.Tensor) -> tf.Tensor:
    return tf.maximum(1 - distance, 0)


def _cubic(distance: tf.Tensor) -> tf.Tensor:
    near, far = (1.5 * distance - 2.5) * distance**2 + 1, -0.5 * (distance - 1) * tf.minimum(distance - 2, 0) ** 2
    return tf.where(distance < 1, near, far)
