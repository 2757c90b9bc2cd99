"""Estimators of the aggregate posterior q(z) from a batch (Chen et al. 2018).

Each one is a weighted mean of the batch's posteriors, so each is a function that gives log weights.
"""

from __future__ import annotations

from collections.abc import Callable

from ivvae_tf.core.lazy import tf

# Finite, so that a batch with no row present still has finite gradients.
_LOG_ZERO = -1e30


def weighted(rows: tf.Tensor, present: tf.Tensor, dataset_size: tf.Tensor) -> tf.Tensor:
    """Minibatch weighted sampling, with weights 1/B where the published form has 1/(B·N).

    The factor 1/N only adds a constant to each term. Without it, independent latents read about 0.

    Args:
        rows: the positions in the batch of the R samples to weigh, [R].
        present: which of the batch's B images count, bool [B].
        dataset_size: N, the number of images that the batch was drawn from.

    Returns:
        Log weights that broadcast to [R, B].
    """
    return tf.where(present, -tf.math.log(_count(present)), _LOG_ZERO)[None]


def stratified(rows: tf.Tensor, present: tf.Tensor, dataset_size: tf.Tensor) -> tf.Tensor:
    """Minibatch stratified sampling: unbiased for q(z), and exact when the batch is the dataset.

    A sample's own image weighs 1/N, as in the dataset. The other B − 1 share the remaining (N − 1)/N.
    The arguments are those of `weighted`.
    """
    count = _count(present)
    size = tf.maximum(tf.cast(dataset_size, tf.float32), count)
    own_log_weight = tf.where(count > 1, -tf.math.log(size), 0.0)
    other_log_weight = tf.math.log(tf.maximum(size - 1, 1) / (size * tf.maximum(count - 1, 1)))
    is_own = rows[:, None] == tf.range(tf.size(present))
    return tf.where(present, tf.where(is_own, own_log_weight, other_log_weight), _LOG_ZERO)


def _count(present: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.reduce_sum(tf.cast(present, tf.float32)), 1)


ESTIMATORS: dict[str, Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]] = {
    "weighted": weighted,
    "stratified": stratified,
}
