"""A kernel measure of how much the style says about the class (HSIC; Song et al. 2012).

A batch of B images cannot show more than log B nats, so the estimate of vector independence goes blind
once the style is rich enough to tell every image from the others. Wide kernels still see whole classes.
"""

from __future__ import annotations

from collections.abc import Sequence

from ivvae_tf.core import replicas
from ivvae_tf.core.lazy import tf
from ivvae_tf.core.schedules import Weight, is_on
from ivvae_tf.core.settings import setting
from ivvae_tf.losses.term import LossTerm, Stream

# The kernels' variances, for each style dimension.
BANDWIDTHS = (0.1, 0.4)
_VARIANCE_FLOOR = 1e-3


class Leakage(LossTerm):
    """Penalises what the style's mean says about the likeliest class, and about the site."""

    leakage_weight: Weight = setting(0.0, "Of a kernel measure (HSIC) of how much the style says about the class.")
    leakage_standardised: bool = setting(
        False, "Take that measure with every style dimension at unit variance, so that faint ones count."
    )

    def weights(self) -> dict[str, float]:
        return {"class_in_style": self.leakage_weight} if is_on(self.leakage_weight) else {}

    def __call__(self, stream: Stream) -> dict[str, tf.Tensor]:
        classes = stream.whole.likeliest_classes
        means = stream.whole.style(classes).loc
        if self.leakage_standardised:
            means = standardised(means)
        sites = [replicas.gather(code) for code in stream.networks.site_code(stream.batch.images)]
        return {"class_in_style": class_in_style(means, [*classes, *sites], stream.share.rows)}


def standardised(style: tf.Tensor) -> tf.Tensor:
    """Style means [B, J] at about unit variance, since the kernels overlook a dimension that barely varies."""
    return style * tf.stop_gradient(tf.math.rsqrt(tf.math.reduce_variance(style, 0) + _VARIANCE_FLOOR))


def class_in_style(style: tf.Tensor, classes: Sequence[tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
    """Terms [R] whose mean over the batch is the unbiased HSIC, times each head's number of classes.

    It is 0 on average when class and style are independent, and always for fewer than four images.

    Args:
        style: the batch's style means, [B, J].
        classes: for each head, its one-hot vectors, [B, C].
        rows: the images whose terms are wanted, int32 [R].
    """
    count = tf.cast(tf.shape(style)[0], tf.float32)
    squared_norms = tf.reduce_sum(tf.square(style), 1)
    products = tf.matmul(style, style, transpose_b=True)
    squared_distances = tf.maximum(squared_norms[:, None] + squared_norms - 2 * products, 0)
    off_diagonal = 1 - tf.eye(tf.shape(style)[0])
    gaussians = [tf.exp(-squared_distances / (2 * style.shape[1] * width)) for width in BANDWIDTHS]
    kernel = off_diagonal * tf.add_n(gaussians)

    row_means = tf.reduce_sum(kernel, 1) / tf.maximum(count - 2, 1)
    grand_mean = tf.reduce_sum(row_means) / tf.maximum(count - 1, 1)
    centred = off_diagonal * (kernel - row_means - row_means[:, None] + grand_mean)
    same_class = tf.add_n([head.shape[1] * tf.matmul(head, head, transpose_b=True) for head in classes])
    terms = tf.reduce_sum(centred * same_class, 1) * tf.math.divide_no_nan(1.0, tf.maximum(count - 3, 0))
    return tf.gather(terms, rows)
