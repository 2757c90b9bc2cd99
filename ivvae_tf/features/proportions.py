"""An image's aspect ratio as features. Resizing to a square hides it from the backbone."""

import numpy as np
import tensorflow as tf

from ivvae_tf.probe.pooled import Part

PART = Part(0, "aspect_ratio", None)
# Overlapping bins of the logarithm, from 1:4 to 4:1, so that a linear probe can pick out any range.
_BIN_CENTRES = np.linspace(-1.4, 1.4, 15, dtype=np.float32)
_BIN_WIDTH = 0.2
WIDTH = len(_BIN_CENTRES)


def aspect_ratios(images: tf.Tensor) -> tf.Tensor:
    """The width over the height [B] of images [B, H, W, C]."""
    shape = tf.shape(images)
    return tf.fill(shape[:1], tf.cast(shape[2], tf.float32) / tf.cast(shape[1], tf.float32))


def encode(ratios: tf.Tensor | np.ndarray) -> tf.Tensor:
    """Features [B, WIDTH] at unit length, of float32 aspect ratios [B]."""
    logarithms = tf.clip_by_value(tf.math.log(ratios), _BIN_CENTRES[0], _BIN_CENTRES[-1])
    memberships = tf.exp(-tf.square((logarithms[:, None] - _BIN_CENTRES) / _BIN_WIDTH) / 2)
    return tf.math.l2_normalize(memberships, -1)
