"""Tells where a photo was taken, and takes that out of its features. `probe/domains.py` finds the weights."""

import keras
import numpy as np
import tensorflow as tf


class SiteLayer(keras.layers.Layer):
    """For features of that size, and so many sites. Each image's answer depends on that image alone."""

    def __init__(self, feature_size: int, count: int, directions: int = 128) -> None:
        super().__init__(dtype="float32", trainable=False)
        self.kernel = self.add_weight((feature_size, count), "zeros", trainable=False, name="kernel")
        self.bias = self.add_weight((count,), "zeros", trainable=False, name="bias")
        self.centres = self.add_weight((count, feature_size), "zeros", trainable=False, name="centres")
        self.damping = self.add_weight((feature_size, directions), "zeros", trainable=False, name="damping")
        self.built = True

    def start(self, kernel: np.ndarray, bias: np.ndarray, centres: np.ndarray, damping: np.ndarray) -> None:
        """Takes the strongest directions of the `damping` [F, K], which come last."""
        width = self.damping.shape[1]
        self.set_weights([kernel, bias, centres, np.pad(damping, [(0, 0), (width, 0)])[:, -width:]])

    @property
    def is_started(self) -> bool:
        return bool(np.any(self.centres))

    def logits(self, features: tf.Tensor) -> tf.Tensor:
        """Of the sites, [B, S]."""
        return tf.matmul(features, self.kernel) + self.bias

    def shares(self, features: tf.Tensor, sites: tf.Tensor | None) -> tf.Tensor:
        """The site code [B, S]: one-hot where `sites` [B] has an id, and the inferred probabilities where it has -1."""
        guesses = tf.nn.softmax(self.logits(features))
        if sites is None:
            return guesses
        return tf.where(sites[:, None] >= 0, tf.one_hot(sites, self.bias.shape[0]), guesses)

    def removed(self, features: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
        """The features [B, F] without the effect of those sites."""
        directions = tf.math.l2_normalize(features - tf.matmul(shares, self.centres), 1, epsilon=1e-30)
        return directions - tf.matmul(tf.matmul(directions, self.damping), self.damping, transpose_b=True)
