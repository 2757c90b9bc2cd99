"""The posterior q(y, z | x) of a batch, its samples, and its densities between all pairs of images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ivvae_tf.core.lazy import tf, tfd, tfp

# Beyond these limits the squared distance between two posteriors can overflow float32.
LOG_STDDEV_LIMITS = (-12.0, 8.0)


class Sample(NamedTuple):
    """One draw for each of B images.

    Attributes:
        log_classes: for each head, the logarithm of a relaxed one-hot vector, [B, C]. It stays in log
            space because the density is NaN once an entry has underflowed to zero.
        style: [B, J].
    """

    log_classes: tuple[tf.Tensor, ...]
    style: tf.Tensor

    @property
    def classes(self) -> list[tf.Tensor]:
        return [tf.exp(log_class) for log_class in self.log_classes]


class Posterior(NamedTuple):
    """The parameters of q(y | x) and of q(z | x) or q(z | y, x), for B images.

    Attributes:
        class_logits: for each head, [B, C].
        style_mean: [B, J]. For the conditional posterior of the paper's footnote 2 it is [B, K, J], with a
            row for each of the K classes of all heads, and the class vectors weight the rows.
        style_log_stddev: the same shape.
    """

    class_logits: tuple[tf.Tensor, ...]
    style_mean: tf.Tensor
    style_log_stddev: tf.Tensor

    @property
    def is_conditional(self) -> bool:
        return len(self.style_mean.shape) == 3

    @property
    def class_probs(self) -> list[tf.Tensor]:
        return [tf.nn.softmax(logits) for logits in self.class_logits]

    @property
    def likeliest_classes(self) -> list[tf.Tensor]:
        """For each head, the one-hot vector of the likeliest class, [B, C]."""
        return [tf.one_hot(tf.argmax(logits, -1), logits.shape[-1]) for logits in self.class_logits]

    def classes(self, temperature: float) -> list[tfd.RelaxedOneHotCategorical]:
        """q(y | x) of each head."""
        return [tfd.RelaxedOneHotCategorical(temperature, logits=logits) for logits in self.class_logits]

    def style(self, classes: Sequence[tf.Tensor]) -> tfd.Normal:
        """q(z | y, x) with batch shape [B, J], given each head's [B, C] class vectors."""
        if not self.is_conditional:
            return _normal(self.style_mean, self.style_log_stddev)
        return self._conditional_style("bk,bkj->bj", classes)

    def sample(self, temperature: float, seed: tf.Tensor) -> Sample:
        """A reparameterised draw. `seed` is a stateless seed, int32 [2]."""
        style_seed, *class_seeds = tfp.random.split_seed(seed, 1 + len(self.class_logits))
        log_classes = []
        for relaxed, class_seed in zip(self.classes(temperature), class_seeds, strict=True):
            log_classes.append(relaxed.distribution.sample(seed=class_seed))
        classes = [tf.exp(log_class) for log_class in log_classes]
        return Sample(tuple(log_classes), self.style(classes).sample(seed=style_seed))

    def style_given_other_classes(self, classes: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and standard deviation of a conditional q(z | y_i, x_j) for R class vectors, [J, R, B]."""
        normal = self._conditional_style("rk,bkj->jrb", classes)
        return normal.loc, normal.scale

    def _conditional_style(self, equation: str, classes: Sequence[tf.Tensor]) -> tfd.Normal:
        """The class vectors weight the K rows of the style's parameters, as the einsum `equation` says."""
        class_vectors = tf.concat(classes, -1)
        mean = tf.einsum(equation, class_vectors, self.style_mean)
        log_stddev = tf.einsum(equation, class_vectors, self.style_log_stddev)
        return _normal(mean, log_stddev)


def replace_classes(own: Sequence[tf.Tensor], ids: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """For each head, the one-hot vectors of `ids` [N], or `own` [N, C] where the id is -1."""
    replaced = []
    for own_vectors, class_ids in zip(own, ids, strict=True):
        one_hot = tf.one_hot(class_ids, own_vectors.shape[-1])
        replaced.append(tf.where(class_ids[:, None] >= 0, one_hot, own_vectors))
    return replaced


def _normal(mean: tf.Tensor, log_stddev: tf.Tensor) -> tfd.Normal:
    return tfd.Normal(mean, tf.exp(tf.clip_by_value(log_stddev, *LOG_STDDEV_LIMITS)))


def pairwise_style_log_density(style: tf.Tensor, mean: tf.Tensor, stddev: tf.Tensor) -> tf.Tensor:
    """log q(z_i | x_j) for each dimension, [J, R, B]. Batch axes come last, where they vectorise.

    Args:
        style: R samples, [R, J].
        mean: of B posteriors, [J, 1, B], or [J, R, B] where it depends on the sample's class.
        stddev: the same shape.
    """
    distance = (tf.transpose(style)[:, :, None] - mean) * tf.math.reciprocal(stddev)
    return -0.5 * tf.square(distance) - (tf.math.log(stddev) + 0.5 * math.log(2 * math.pi))


def pairwise_class_log_density(log_classes: tf.Tensor, logits: tf.Tensor, temperature: float) -> tf.Tensor:
    """log q(log y_i | x_j) under the relaxed categorical, [R, B], for [R, C] samples and [B, C] logits.

    The only part that couples a sample to a posterior is log Σ_k π_jk · y_ik^(−τ): one matrix product.
    """
    size = logits.shape[-1]
    # The density ignores a shift of either factor, so both are shifted to a largest entry of 0. Their
    # product can still be as small as exp(-range of the logits), which takes float64 to hold.
    scaled = _shift_to_float64(-temperature * log_classes)
    logits = _shift_to_float64(logits)
    coupling = tf.math.log(tf.matmul(tf.exp(scaled), tf.exp(logits), transpose_b=True) + 1e-300)
    constant = math.lgamma(size) + (size - 1) * tf.math.log(tf.cast(temperature, tf.float64))
    log_density = constant + tf.reduce_sum(scaled, -1)[:, None] + tf.reduce_sum(logits, -1) - size * coupling
    return tf.cast(log_density, log_classes.dtype)


def _shift_to_float64(values: tf.Tensor) -> tf.Tensor:
    """With each row's largest entry at 0."""
    largest = tf.stop_gradient(tf.reduce_max(values, -1, keepdims=True))
    return tf.cast(values - largest, tf.float64)
