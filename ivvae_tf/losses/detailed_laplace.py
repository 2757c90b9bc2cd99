"""A likelihood of photos that heeds their edges. Under a Gaussian, the safest drawing is a blur."""

import tensorflow as tf
from tensorflow_probability import distributions as tfd

_EDGE_WEIGHT = 2.0
# Neighbouring pixels say much the same. Counted in full, they would push the class into the style.
_INDEPENDENT_VALUES = 300


class DetailedLaplace(tfd.Laplace):
    """For images [B, H, W, C]. Besides each pixel, it scores the steps between blocks of 2×2 pixels.

    It is not normalised, so an ELBO under it compares models and is no bound on a likelihood.
    """

    def _log_prob(self, images: tf.Tensor) -> tf.Tensor:
        _, height, width, channels = self.loc.shape
        errors = images - self.loc
        blocks = tf.nn.avg_pool2d(errors, 2, 2, "SAME")
        vertical = tf.reduce_sum(tf.abs(blocks[:, 1:] - blocks[:, :-1]), [1, 2], keepdims=True)
        horizontal = tf.reduce_sum(tf.abs(blocks[:, :, 1:] - blocks[:, :, :-1]), [1, 2], keepdims=True)
        # Each image's sum is spread evenly over its pixels.
        edges = (vertical + horizontal) * (4 / (height * width))
        nats = (tf.abs(errors) + _EDGE_WEIGHT * edges) / self.scale + tf.math.log(2 * self.scale)
        return nats * (-_INDEPENDENT_VALUES / (height * width * channels))
