"""Consistency training (FixMatch; Sohn et al. 2020), with the pseudo-labels balanced over classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ivvae_tf.core import replicas
from ivvae_tf.core.lazy import tf
from ivvae_tf.core.schedules import Weight, is_on
from ivvae_tf.core.settings import setting
from ivvae_tf.losses.term import LossTerm, Stream, cross_entropy


class PseudoLabels(LossTerm):
    """A clean image's class, where the model is confident of it, is the target for an augmented copy."""

    needs_distorted: ClassVar[bool] = True

    pseudo_label_weight: Weight = setting(
        0.0, "Of the loss that gives a distorted image the confident class of the clean one."
    )
    pseudo_label_threshold: float = setting(0.9, "The least probability that counts as confident.", ge=0, lt=1)
    pseudo_label_balance: int = setting(
        0, "Rounds of scaling each batch's pseudo-labels toward the class prior.", ge=0, le=100
    )
    pseudo_label_lead: float = setting(
        0.0,
        "Logits that a pseudo-label starts ahead by, where labels that spread between similar outlines give a class.",
        ge=0,
    )
    pseudo_label_clusters: bool = setting(
        False,
        "For handwriting in even classes: deskew those outlines and take each cluster of them for a class, which "
        "needs only one label a class.",
    )

    def weights(self) -> dict[str, float]:
        return {"pseudo_label": self.pseudo_label_weight, "confident": 0.0} if is_on(self.pseudo_label_weight) else {}

    def __call__(self, stream: Stream) -> dict[str, tf.Tensor]:
        assert stream.distorted is not None
        head_targets = []
        for logits, head in zip(self._logits_with_lead(stream), stream.latents.heads, strict=True):
            all_targets = targets(logits, head.prior, self.pseudo_label_threshold, self.pseudo_label_balance)
            head_targets.append(stream.share.of(all_targets))
        confident = tf.reduce_sum(tf.concat(head_targets, -1), -1) / len(head_targets)
        return {"pseudo_label": cross_entropy(head_targets, stream.distorted), "confident": confident}

    def _logits_with_lead(self, stream: Stream) -> Sequence[tf.Tensor]:
        """A pseudo-label from before training decides while the model is unsure. The model can overrule it later."""
        logits_by_head = stream.whole.class_logits
        if stream.batch.pseudo_labels is None:
            return logits_by_head
        pseudo_labels = replicas.gather(stream.batch.pseudo_labels)
        with_lead = []
        for head, logits in enumerate(logits_by_head):
            lead = self.pseudo_label_lead * tf.one_hot(pseudo_labels[:, head], logits.shape[-1])
            with_lead.append(logits + lead)
        return with_lead


def targets(logits: tf.Tensor, prior: Sequence[float], threshold: float, balance: int) -> tf.Tensor:
    """The one-hot class of each confident image and zeros for the rest, [B, C], from clean logits [B, C].

    Args:
        logits: of the whole batch.
        prior: each class's share of the data.
        threshold: the least probability that counts as confident.
        balance: rounds of scaling the classes toward their prior shares (Sinkhorn and Knopp). Without
            them, a class that is ahead wins more pseudo-labels, and so gets further ahead.
    """
    logits = tf.stop_gradient(logits)
    # One imagined image of each class keeps a small batch from forcing its classes to be even.
    expected = np.asarray(prior, np.float32) * tf.cast(tf.shape(logits)[0], tf.float32) + 1
    for _ in range(balance):
        logits += tf.math.log(expected / (tf.reduce_sum(tf.nn.softmax(logits), 0) + 1))
    probs = tf.nn.softmax(logits)
    is_confident = tf.reduce_max(probs, -1, keepdims=True) >= threshold
    return tf.one_hot(tf.argmax(probs, -1), len(prior)) * tf.cast(is_confident, tf.float32)
