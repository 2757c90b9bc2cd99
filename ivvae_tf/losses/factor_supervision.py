"""Ties chosen style dimensions to known factors, from a few images (Locatello et al. 2020)."""

from __future__ import annotations

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.streams import Batch
from ivvae_tf.core.lazy import tf
from ivvae_tf.core.schedules import Weight, is_on
from ivvae_tf.core.settings import setting
from ivvae_tf.losses.term import LossTerm, Stream


class FactorSupervision(LossTerm):
    """The cross-entropy between a factor, scaled to 0-1, and the sigmoid of its dimension's mean."""

    factor_weight: Weight = setting(
        0.0, "Of the loss that ties style dimensions to `data.supervised_factors`. With those, 100 by default."
    )

    def weights(self) -> dict[str, float]:
        return {"factor_supervision": self.factor_weight} if is_on(self.factor_weight) else {}

    def views(self, batch: Batch) -> dict[str, ImageBatch]:
        return {"anchors": batch.anchors.images} if batch.anchors else {}

    def __call__(self, stream: Stream) -> dict[str, tf.Tensor]:
        anchors = stream.anchors
        if anchors is None:
            return {"factor_supervision": stream.for_each(0.0)}
        posterior, targets = anchors
        is_known = targets >= 0
        means = posterior.style(posterior.likeliest_classes).loc
        losses = tf.where(is_known, tf.nn.sigmoid_cross_entropy_with_logits(targets, means), 0.0)
        # Each dimension's mean is over its own values, so a factor with few of them weighs as much as the others.
        counts = tf.reduce_sum(tf.cast(is_known, tf.float32), 0)
        return {"factor_supervision": stream.for_each(tf.reduce_sum(tf.math.divide_no_nan(losses, counts)))}
