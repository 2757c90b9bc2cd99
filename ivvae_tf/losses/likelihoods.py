"""The pixel likelihoods p(x | y, z). Each turns the decoder's outputs into a distribution, whose mean is drawn."""

from __future__ import annotations

from collections.abc import Callable

from ivvae_tf.core.lazy import tf, tfd


def bernoulli(outputs: tf.Tensor, stddev: float) -> tfd.Distribution:
    """For ink on a plain ground. It all but ignores errors in the mid-tones."""
    from ivvae_tf.losses.grey_bernoulli import GreyBernoulli  # Defining it loads TensorFlow.

    return GreyBernoulli(logits=outputs, dtype=tf.float32)


def gaussian(outputs: tf.Tensor, stddev: float) -> tfd.Distribution:
    return tfd.Normal(tf.sigmoid(outputs), stddev)


def linear_gaussian(outputs: tf.Tensor, stddev: float) -> tfd.Distribution:
    """The sigmoid's tangent in its place, so that a sum of principal components stays one."""
    return tfd.Normal(0.5 + outputs / 4, stddev)


def detailed_laplace(outputs: tf.Tensor, stddev: float) -> tfd.Distribution:
    """With the same mean as `linear_gaussian`, and with `stddev` as its scale."""
    from ivvae_tf.losses.detailed_laplace import DetailedLaplace  # Defining it loads TensorFlow.

    return DetailedLaplace(0.5 + outputs / 4, stddev)


LIKELIHOODS: dict[str, Callable[[tf.Tensor, float], tfd.Distribution]] = {
    "bernoulli": bernoulli,
    "gaussian": gaussian,
    "linear_gaussian": linear_gaussian,
    "detailed_laplace": detailed_laplace,
}
