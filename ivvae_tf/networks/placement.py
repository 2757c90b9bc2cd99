"""Gives three style dimensions a fixed meaning: they move and scale whatever the decoder draws."""

import numpy as np
import tensorflow as tf

POSE_SIZE = 3
# A standard deviation of the prior moves the image by this share of its size, or scales it by e to this power.
_SHIFT = 0.15
_ZOOM = 0.2


def place(images: tf.Tensor, pose: tf.Tensor) -> tf.Tensor:
    """Images [B, H, W, C], moved right by `pose[:, 0]`, down by `pose[:, 1]`, and enlarged by `pose[:, 2]`."""
    right, down, zoom = tf.unstack(pose[:, :, None], axis=1)
    _, height, width, channels = images.shape
    # Each product has long rows, since a few channels would make it several times slower.
    rows = tf.reshape(images, [-1, height, width * channels])
    rows = tf.matmul(_resampling(height, down, zoom), rows)

    channels_first = tf.transpose(tf.reshape(rows, [-1, height * width, channels]), [0, 2, 1])
    channel_rows = tf.reshape(channels_first, [-1, channels * height, width])
    channel_rows = tf.matmul(channel_rows, _resampling(width, right, zoom), transpose_b=True)

    channels_last = tf.transpose(tf.reshape(channel_rows, [-1, channels, height * width]), [0, 2, 1])
    return tf.reshape(channels_last, [-1, height, width, channels])


def _resampling(size: int, shift: tf.Tensor, zoom: tf.Tensor) -> tf.Tensor:
    """Linear interpolation along one axis, [B, size, size]. Beyond the edge, the edge goes on."""
    pixels = np.arange(size, dtype=np.float32)
    centre = (size - 1) / 2
    sources = centre + (pixels - centre - _SHIFT * size * shift) * tf.exp(-_ZOOM * zoom)
    return tf.nn.relu(1 - tf.abs(tf.clip_by_value(sources, 0, size - 1)[:, :, None] - pixels))
