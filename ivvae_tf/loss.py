"""The semi-supervised loss (Eq. 15-21), the same for training and validation."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import tensorflow as tf
import tensorflow_probability as tfp

from ivvae_tf import likelihoods
from ivvae_tf.estimators import ESTIMATORS
from ivvae_tf.kl_terms import KLTerms, decompose
from ivvae_tf.latents import ONLY_HEAD, ClassHead, Latents
from ivvae_tf.posterior import Posterior, Sample
from ivvae_tf.tracking import Tally

Penalty = Callable[[KLTerms, tf.Tensor], tf.Tensor]
Decode = Callable[[tf.Tensor, Sequence[tf.Tensor]], tf.Tensor]


def head_key(name: str, head: ClassHead) -> str:
    """The key of one head's value among those of all heads."""
    return name if head.name == ONLY_HEAD else f"{name}_{head.name}"


@dataclasses.dataclass(frozen=True)
class Loss:
    """The loss of each stream. `IVVAE` documents the settings."""

    latents: Latents
    objective: Penalty
    classification_weight: float
    temperature: float
    estimator: str
    likelihood: str
    pixel_stddev: float

    @property
    def log_names(self) -> list[str]:
        errors = [head_key("error", head) for head in self.latents.heads]
        return [*errors, "unlabelled_loss", "labelled_loss", "classification", "reconstruction", *KLTerms._fields]

    def unlabelled(
        self,
        decode: Decode,
        images: tf.Tensor,
        posterior: Posterior,
        dataset_size: tf.Tensor,
        step: tf.Tensor,
        seed: tf.Tensor,
    ) -> tuple[tf.Tensor, dict[str, Tally]]:
        """−J^U (Eq. 16), a scalar, and its logs, for images [B, H, W, C] and their posterior."""
        present = tf.ones(tf.shape(images)[:1], tf.bool)
        sample = posterior.sample(self.temperature, seed)
        penalty, terms = self._penalty(posterior, sample, present, dataset_size, step)
        reconstruction = self.log_likelihood(decode(sample.style, sample.classes), images)
        values = {"unlabelled_loss": penalty - reconstruction, "reconstruction": reconstruction}
        tallies = {name: _tally(value, present) for name, value in (values | terms._asdict()).items()}
        return _mean(tallies["unlabelled_loss"]), tallies

    def labelled(
        self,
        decode: Decode,
        images: tf.Tensor,
        posterior: Posterior,
        labels: tf.Tensor,
        dataset_size: tf.Tensor,
        step: tf.Tensor,
        seed: tf.Tensor,
    ) -> tuple[tf.Tensor, dict[str, Tally]]:
        """−J^L (Eq. 15), a scalar, and its logs. `labels` is [B, heads]; rows with no label do not count."""
        present = tf.reduce_any(labels >= 0, -1)
        sample_seed, style_seed = tfp.random.split_seed(seed)
        sample = posterior.sample(self.temperature, sample_seed)
        penalty, _ = self._penalty(posterior, sample, present, dataset_size, step)

        tallies, classes, cross_entropies = {}, [], []
        for index, head in enumerate(self.latents.heads):
            label, logits = labels[:, index], posterior.class_logits[index]
            one_hot = tf.one_hot(label, head.size)
            classes.append(tf.where(label[:, None] >= 0, one_hot, sample.classes[index]))
            cross_entropies.append(-tf.reduce_sum(one_hot * tf.nn.log_softmax(logits), -1))
            wrong = tf.cast(tf.argmax(logits, -1, tf.int32) != label, tf.float32)
            tallies[head_key("error", head)] = _tally(wrong, label >= 0)

        # The decoder sees the true class (Eq. 17), so a style that depends on the class must see it too.
        style = posterior.style(classes).sample(seed=style_seed) if posterior.is_conditional else sample.style
        reconstruction = self.log_likelihood(decode(style, classes), images)
        classification = tf.add_n(cross_entropies)
        loss = penalty - reconstruction + self.classification_weight * classification
        tallies |= {"labelled_loss": _tally(loss, present), "classification": _tally(classification, present)}
        return _mean(tallies["labelled_loss"]), tallies

    def log_likelihood(self, logits: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
        return likelihoods.log_likelihood(self.likelihood, self.pixel_stddev, logits, images)

    @functools.cached_property
    def _penalty(self) -> Callable[..., tuple[tf.Tensor, KLTerms]]:
        # XLA fuses the [J, B, B] arithmetic. On a CPU it is slower at convolutions, so they stay outside.
        @tf.function(jit_compile=True, autograph=False)
        def penalty(
            posterior: Posterior, sample: Sample, present: tf.Tensor, dataset_size: tf.Tensor, step: tf.Tensor
        ) -> tuple[tf.Tensor, KLTerms]:
            rows = tf.range(tf.size(present))
            log_weights = ESTIMATORS[self.estimator](rows, present, dataset_size)
            terms = decompose(self.latents, self.temperature, posterior, sample, rows, log_weights)
            # The terms leave only to be logged, and so need no backward pass of their own.
            return self.objective(terms, step), tf.nest.map_structure(tf.stop_gradient, terms)

        return penalty


def _tally(values: tf.Tensor, present: tf.Tensor) -> Tally:
    return tf.reduce_sum(tf.where(present, values, 0.0)), tf.reduce_sum(tf.cast(present, tf.float32))


def _mean(tally: Tally) -> tf.Tensor:
    return tf.math.divide_no_nan(*tally)
