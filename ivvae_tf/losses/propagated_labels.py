"""Holds the class posterior near the labels as they spread over a backbone's features."""

from __future__ import annotations

from collections.abc import Sequence

from ivvae_tf.core.lazy import tf
from ivvae_tf.core.schedules import Weight, is_on
from ivvae_tf.core.settings import setting
from ivvae_tf.losses.term import LossTerm, Stream


class PropagatedLabels(LossTerm):
    """KL(propagated ‖ q(y | x)). Without it, the pixels' many nats would sort the images by colour instead."""

    propagated_label_weight: Weight = setting(
        0.0, "With a backbone, holds the classifier near the labels as they spread over the features."
    )

    def weights(self) -> dict[str, float]:
        return {"propagated_label": self.propagated_label_weight} if is_on(self.propagated_label_weight) else {}

    def __call__(self, stream: Stream) -> dict[str, tf.Tensor]:
        logits = stream.posterior.class_logits
        target_logits = stream.propagated or list(map(tf.stop_gradient, logits))
        log_target = _joined_log_probs(target_logits)
        log_posterior = _joined_log_probs(logits)
        return {"propagated_label": tf.reduce_sum(tf.exp(log_target) * (log_target - log_posterior), -1)}


def _joined_log_probs(logits_by_head: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.nn.log_softmax(logits) for logits in logits_by_head], -1)
