"""The patch head: a small network on the trunk's patch tokens, pooled so that one small defect can decide."""

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.features.tuned.classifier import TunedClassifier

_HIDDEN_UNITS = 128
_POOLINGS = 3
# Each principal component is divided by this power of its variance. Whitening would be 0.5.
_WHITENING_POWER = 0.25
_VARIANCE_FLOOR = 1e-3
# A patch that is one standard deviation rarer than another gets e to this power times its attention.
_ATTENTION_SHARPNESS = 1.5


class PatchHead(TunedClassifier):
    """One hidden layer on each patch, pooled by the mean, by the maximum, and by attention to the rarest patches.

    A patch's rarity is its distance from the mean of all patches, which the unlabelled images teach.
    """

    depth = "head"

    def __init__(self, pretrained: Backbone, classes: int, side: int | None = None, seed: int = 0) -> None:
        super().__init__(pretrained, classes)
        width = pretrained.network.blank_tokens().patches.shape[2]
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.whitening = self.add_weight((width, width), "zeros", trainable=False, name="whitening")
        self.sharpness = self.add_weight((), "zeros", trainable=False, name="sharpness")
        initializer = keras.initializers.VarianceScaling(1 / 3, seed=seed)
        self.kernel = self.add_weight((width, _HIDDEN_UNITS), initializer, name="kernel")
        self.bias = self.add_weight((_HIDDEN_UNITS,), "zeros", name="bias")
        self.class_kernel = self.add_weight((_POOLINGS * _HIDDEN_UNITS, classes), "zeros", name="class_kernel")
        self.class_bias = self.add_weight((classes,), "zeros", name="class_bias")
        self.built = True

    @property
    def tuned_weights(self) -> list[keras.Variable]:
        return [self.kernel, self.bias, self.class_kernel, self.class_bias]

    def adapt(self, frozen_outputs: np.ndarray) -> None:
        """Learns what is usual from the trunk's outputs for a sample of images. It needs no label."""
        patches = self._patches(np.float32(frozen_outputs)).numpy().reshape(-1, self.mean.shape[0])
        mean = patches.mean(0)
        centred = patches - mean
        variances, axes = np.linalg.eigh((centred.T @ centred).astype(float) / len(centred))
        floor = _VARIANCE_FLOOR * variances.mean() + 1e-12
        whitening = (axes / (np.abs(variances) + floor) ** _WHITENING_POWER).astype(np.float32)
        whitened = centred @ whitening
        spread = whitened.std() + 1e-6
        self.mean.assign(mean)
        self.whitening.assign(whitening / spread)
        self.sharpness.assign(_ATTENTION_SHARPNESS / (np.std(_rarity(whitened / spread)) + 1e-6))

    def prepare(self, frozen_output: tf.Tensor) -> tf.Tensor:
        """The half-whitened patch tokens [B, P, width]."""
        return _dense(self._patches(frozen_output) - self.mean, self.whitening)

    def logits(self, prepared: tf.Tensor, portable: bool = True) -> tf.Tensor:
        hidden = self._hidden(prepared)
        attended = tf.reduce_sum(self._attention(prepared) * hidden, 1)
        pooled = tf.concat([tf.reduce_mean(hidden, 1), tf.reduce_max(hidden, 1), attended], 1)
        return tf.matmul(pooled, self.class_kernel) + self.class_bias

    def patch_logits(self, prepared: tf.Tensor) -> tf.Tensor:
        """What each patch adds to the logits, [B, P, C]. With the bias they sum to `logits`."""
        hidden = self._hidden(prepared)
        patch_count = hidden.shape[1]
        is_largest = tf.one_hot(tf.argmax(hidden, 1), patch_count, axis=1)
        pooled = tf.concat([hidden / patch_count, is_largest * hidden, self._attention(prepared) * hidden], 2)
        return _dense(pooled, self.class_kernel)

    def _patches(self, frozen_output: tf.Tensor) -> tf.Tensor:
        network = self.pretrained.network
        return network.tail(frozen_output, [network.trunk_layer])[network.trunk_layer].patches

    def _hidden(self, prepared: tf.Tensor) -> tf.Tensor:
        return tf.nn.gelu(_dense(prepared, self.kernel) + self.bias)

    def _attention(self, prepared: tf.Tensor) -> tf.Tensor:
        """[B, P, 1]."""
        return tf.nn.softmax(self.sharpness * _rarity(prepared))[..., None]


def _rarity(whitened: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_mean(tf.square(whitened), -1) + 1e-12)


def _dense(tokens: tf.Tensor, kernel: keras.Variable) -> tf.Tensor:
    """Tokens [B, P, width] times a kernel, as one product of matrices, which is the fastest form in every runtime."""
    product = tf.matmul(tf.reshape(tokens, [-1, kernel.shape[0]]), kernel)
    return tf.reshape(product, [-1, tokens.shape[1], kernel.shape[1]])
