"""The decomposition of the KL term of the ELBO (Eq. 11), for each example."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ivvae_tf.core.latents import Latents
from ivvae_tf.core.lazy import tf, tfd
from ivvae_tf.core.posterior import Posterior, Sample, pairwise_class_log_density, pairwise_style_log_density


class KLTerms(NamedTuple):
    """Single-sample estimates in nats, each [R]. The class heads together are the vector y.

    `mi_joint + vector_independence + tc_class + reg_class + tc_style + reg_style` is the sampled KL,
    log q(y, z | x) − log p(y, z).

    Attributes:
        mi_joint: I(y, z; x).
        mi_class: I(y; x).
        mi_style: I(z; x), summed over style vectors.
        vector_independence: KL(q(y, z_1 … z_L) ‖ q(y) Π q(z_l)), Eq. 9.
        tc_class: the total correlation between class heads, Eq. 12. Zero for one head.
        tc_style: the total correlation within each style vector, summed, Eq. 12.
        tc_collective: the total correlation between all heads and style dimensions, Eq. 13.
        reg_class: Σ KL(q(y_k) ‖ p(y_k)), between relaxed densities.
        reg_style: Σ KL(q(z_j) ‖ p(z_j)).
        kl_class: the analytic KL of the categorical q(y | x) from its prior, Eq. 7.
        kl_style: the analytic KL of q(z | x) from N(0, I), Eq. 7.
    """

    mi_joint: tf.Tensor
    mi_class: tf.Tensor
    mi_style: tf.Tensor
    vector_independence: tf.Tensor
    tc_class: tf.Tensor
    tc_style: tf.Tensor
    tc_collective: tf.Tensor
    reg_class: tf.Tensor
    reg_style: tf.Tensor
    kl_class: tf.Tensor
    kl_style: tf.Tensor


def decompose(
    latents: Latents, temperature: float, posterior: Posterior, sample: Sample, rows: tf.Tensor, log_weights: tf.Tensor
) -> KLTerms:
    """The terms of R of a batch's B images, against the aggregate posterior of the whole batch.

    Args:
        latents: the latent structure.
        temperature: of the relaxed categoricals.
        posterior: of the B images.
        sample: one draw from each of them.
        rows: the images whose terms are wanted, int32 [R].
        log_weights: each image's weight in the aggregate, from `estimators`; broadcasts to [R, B].
    """

    def aggregate(pairwise: tf.Tensor) -> tf.Tensor:
        return tf.reduce_logsumexp(pairwise + log_weights, -1)

    drawn: Sample = tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), sample)
    own_logits = [tf.gather(logits, rows) for logits in posterior.class_logits]
    style = posterior.style(sample.classes)
    own_style = tfd.Normal(tf.gather(style.loc, rows), tf.gather(style.scale, rows))

    # Each of the "pairs" is the log density of every drawn sample under every image's posterior, [..., R, B].
    head_pairs = []
    for log_class, logits in zip(drawn.log_classes, posterior.class_logits, strict=True):
        head_pairs.append(pairwise_class_log_density(log_class, logits, temperature))
    dimension_pairs = pairwise_style_log_density(
        drawn.style, tf.transpose(style.loc)[:, None], tf.transpose(style.scale)[:, None]
    )
    vector_pairs = [tf.reduce_sum(dimension_pairs[part], 0) for part in latents.style_slices]
    class_pairs = tf.add_n(head_pairs)
    style_pairs = tf.add_n(vector_pairs)
    if posterior.is_conditional:
        # q(z) averages over each image's own class, as above; q(y, z) holds the sample's class fixed.
        mean, stddev = posterior.style_given_other_classes(drawn.classes)
        style_pairs = tf.reduce_sum(pairwise_style_log_density(drawn.style, mean, stddev), 0)

    log_q_joint = aggregate(class_pairs + style_pairs)
    log_q_class = aggregate(class_pairs)
    log_q_heads = log_q_class
    if len(head_pairs) > 1:
        log_q_heads = tf.add_n([aggregate(pairs) for pairs in head_pairs])
    log_q_vectors = tf.add_n([aggregate(pairs) for pairs in vector_pairs])
    log_q_dimensions = tf.reduce_sum(aggregate(dimension_pairs), 0)

    def class_log_density(all_logits: list[tf.Tensor]) -> tf.Tensor:
        log_densities = []
        for logits, log_class in zip(all_logits, drawn.log_classes, strict=True):
            log_densities.append(tfd.ExpRelaxedOneHotCategorical(temperature, logits=logits).log_prob(log_class))
        return tf.add_n(log_densities)

    style_prior = tfd.Normal(0.0, 1.0)
    log_own_class = class_log_density(own_logits)
    log_own_style = tf.reduce_sum(own_style.log_prob(drawn.style), -1)
    log_p_class = class_log_density(_prior_logits(latents))
    log_p_style = tf.reduce_sum(style_prior.log_prob(drawn.style), -1)
    return KLTerms(
        mi_joint=log_own_class + log_own_style - log_q_joint,
        mi_class=log_own_class - log_q_class,
        mi_style=log_own_style - log_q_vectors,
        vector_independence=log_q_joint - log_q_class - log_q_vectors,
        tc_class=log_q_class - log_q_heads,
        tc_style=log_q_vectors - log_q_dimensions,
        tc_collective=log_q_joint - log_q_heads - log_q_dimensions,
        reg_class=log_q_heads - log_p_class,
        reg_style=log_q_dimensions - log_p_style,
        kl_class=class_kl(latents, own_logits),
        kl_style=tf.reduce_sum(tfd.kl_divergence(own_style, style_prior), -1),
    )


def class_kl(latents: Latents, class_logits: Sequence[tf.Tensor]) -> tf.Tensor:
    """The analytic KL of the categorical heads from their prior, [B], from each head's logits [B, C]."""
    log_probs = tf.concat([tf.nn.log_softmax(logits) for logits in class_logits], -1)
    return tf.reduce_sum(tf.exp(log_probs) * (log_probs - tf.concat(_prior_logits(latents), -1)), -1)


def _prior_logits(latents: Latents) -> list[tf.Tensor]:
    return [tf.math.log(head.prior) for head in latents.heads]
