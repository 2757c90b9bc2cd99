"""The objective on the validation images, by which the paper chooses its epoch."""

from collections.abc import Mapping

import tensorflow as tf

from ivvae_tf.batches.streams import Batches
from ivvae_tf.core.posterior import Posterior
from ivvae_tf.vae import IVVAE

# Each is scored against every image, with the same noise in each epoch. More would mostly cost time.
_MAX_SAMPLES = 2000


class ValidationObjective:
    """Counts the reconstruction, the weighted KL terms and α times the classification loss once each.

    The validation loss counts the first two in both streams, which halves α's share, and takes the aggregate posterior
    of a batch. This takes that of all the `validation` images.
    """

    def __init__(self, model: IVVAE, validation: Batches) -> None:
        self._model = model
        self._batches = validation.dataset
        self._encode = tf.function(model.posterior, [self._batches.element_spec.images], autograph=False)
        self._penalty = tf.function(self._whole_penalty, autograph=False)

    def __call__(self, logs: Mapping[str, float]) -> float:
        """Lower is better. `logs` are those of the model's validation, as it stands."""
        parts = [self._encode(batch.images) for batch in self._batches]
        posterior = tf.nest.map_structure(lambda *tensors: tf.concat(tensors, 0), *parts)
        taken = tf.cast(self._model.steps_taken(), tf.float32)
        weights = self._model.weights_at(taken)
        # The classification and any added terms, whose weights go by the names of their logs.
        added = sum(float(weights.get(f"{name}_weight", 0)) * value for name, value in logs.items())
        return float(self._penalty(posterior, taken)) - logs["reconstruction"] + added

    def _whole_penalty(self, posterior: Posterior, taken: tf.Tensor) -> tf.Tensor:
        count = posterior.style_mean.shape[0]
        weights = self._model.weights_at(taken)
        sample = posterior.sample(weights["temperature"], tf.constant([self._model.seed, -1]))
        # The validation batches are shuffled, so the first rows are a fair sample.
        rows = tf.range(min(count, _MAX_SAMPLES))
        present = tf.ones(count, tf.bool)
        penalty, _ = self._model.stream_loss.penalty(posterior, sample, rows, present, count, taken, weights)
        return tf.reduce_mean(penalty)
