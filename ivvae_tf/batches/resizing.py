"""Brings tensors of images to the model's shape and range."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ivvae_tf.core.lazy import tf


def as_floats(images: tf.Tensor) -> tf.Tensor:
    """Float32 [N, H, W, C] in 0-1, from integers or floats, with or without the last axis."""
    images = tf.convert_to_tensor(images)
    if images.shape.rank == 3:
        images = images[..., None]
    return tf.cast(images, tf.float32) / 255 if images.dtype.is_integer else tf.cast(images, tf.float32)


def preprocess(images: tf.Tensor, image_shape: Sequence[int]) -> tf.Tensor:
    """Float32 [N, *image_shape] in 0-1, from integers or floats of any size. Training and serving share it."""
    height, width, channels = image_shape
    images = as_floats(images)
    if images.shape[3] != channels:
        images = (tf.image.rgb_to_grayscale if channels == 1 else tf.image.grayscale_to_rgb)(images)
    given_height, given_width = images.shape[1:3]
    if (given_height, given_width) == (height, width):
        return images
    if None in (given_height, given_width) or tf.executing_eagerly():
        return tf.image.resize(images, (height, width), antialias=True)
    if given_height <= height and given_width <= width:
        return tf.image.resize(images, (height, width))
    # XLA has no antialiased resize, which matters only when shrinking.
    images = tf.einsum("yh,bhwc->bywc", _resize_matrix(given_height, height), images)
    return tf.einsum("xw,bywc->byxc", _resize_matrix(given_width, width), images)


def _resize_matrix(given: int, size: int) -> np.ndarray:
    """What `tf.image.resize` does along one axis, [size, given]."""
    with tf.init_scope():
        return tf.image.resize(tf.eye(given)[..., None], (size, given), antialias=True).numpy()[..., 0]
