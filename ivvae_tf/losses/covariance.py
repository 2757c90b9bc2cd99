"""DIP-VAE's penalty (Kumar et al. 2018), which pulls the covariance of the style toward the identity."""

import tensorflow as tf

from ivvae_tf.core.schedules import Weight
from ivvae_tf.losses.term import LossTerm, Stream


class Covariance(LossTerm):
    """Of the style's means (DIP-VAE-I), or `of_samples`, which adds their mean variance (DIP-VAE-II)."""

    off_diagonal: Weight
    diagonal: Weight
    of_samples: bool

    def weights(self) -> dict[str, float]:
        return {"covariance_off_diagonal": self.off_diagonal, "covariance_diagonal": self.diagonal}

    def __call__(self, stream: Stream) -> dict[str, tf.Tensor]:
        style = stream.whole.style(stream.whole.likeliest_classes)
        centred = style.loc - tf.reduce_mean(style.loc, 0)
        covariance = tf.matmul(centred, centred, transpose_a=True) / tf.cast(stream.share.count, tf.float32)
        variances = tf.linalg.diag_part(covariance)
        posterior_variances = tf.reduce_mean(tf.square(style.scale), 0) if self.of_samples else 0.0
        off_diagonal = tf.reduce_sum(tf.square(covariance - tf.linalg.diag(variances)))
        diagonal = tf.reduce_sum(tf.square(variances + posterior_variances - 1))
        return {
            "covariance_off_diagonal": stream.for_each(off_diagonal),
            "covariance_diagonal": stream.for_each(diagonal),
        }
