"""The semi-supervised loss (Eq. 15-21) and the terms added to it, for training and validation alike."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf
import tensorflow_probability as tfp

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.streams import Batch, Labelled
from ivvae_tf.core import replicas, row_chunks, schedules
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.estimators import ESTIMATORS
from ivvae_tf.core.kl_terms import KLTerms, decompose
from ivvae_tf.core.latents import Latents, head_key
from ivvae_tf.core.posterior import Posterior, Sample
from ivvae_tf.core.schedules import Weight
from ivvae_tf.losses import objective_terms
from ivvae_tf.losses.settings import LossSettings
from ivvae_tf.losses.term import LossTerm, Networks, Stream, cross_entropy
from ivvae_tf.losses.tracking import Tally
from ivvae_tf.objectives import Objective

Penalty = Callable[[KLTerms, tf.Tensor], tf.Tensor]
Tallies = dict[str, Tally]


class _Step(NamedTuple):
    """What both streams' losses share: the steps `taken`, the `weights` then, and the posterior of all `views`."""

    networks: Networks
    taken: tf.Tensor
    training: bool
    weights: Mapping[str, tf.Tensor]
    views: Mapping[str, Posterior]


@dataclasses.dataclass(frozen=True)
class Loss:
    """An `objective` weights the KL terms. `own_terms` are added to those that the `settings` switch on."""

    latents: Latents
    settings: LossSettings
    objective: Penalty
    own_terms: tuple[LossTerm, ...] = ()

    def __post_init__(self) -> None:
        names = ["loss", "gradient_norm", *self.log_names]
        for name in sorted(names):
            if names.count(name) > 1:
                raise InputError(f"A loss term logs {name!r}, as another part of the loss does. Give it another name.")

    @functools.cached_property
    def terms(self) -> list[LossTerm]:
        """Those that are switched on."""
        active = []
        for term in (*objective_terms.terms_for(self.objective), *self.settings.terms(), *self.own_terms):
            lacks_augmentation = term.needs_distorted and not self.settings.augmentation
            if term.weights() and not lacks_augmentation:
                active.append(term)
        return active

    def rivals(self, seed: int) -> dict[str, keras.Layer]:
        """New networks, such as a discriminator, for the terms that train one. By `term_name`."""
        networks = {}
        for term in self.terms:
            network = term.rival(self.latents, seed)
            if network is not None:
                networks[term_name(term)] = network
        return networks

    @property
    def log_names(self) -> list[str]:
        names = [head_key("error", head) for head in self.latents.heads]
        names += ["unlabelled_loss", "labelled_loss", "classification", "reconstruction", *KLTerms._fields]
        for term in self.terms:
            names.extend(term.weights())
        return names

    @functools.cached_property
    def weights(self) -> dict[str, Weight]:
        """All that may change from step to step. What a 0 switches off is left out."""
        settings = self.settings
        weights = {"temperature": settings.temperature, "classification_weight": settings.classification_weight}
        for name, weight in self.objective_weights.items():
            weights[f"objective_{name}"] = weight

        optional = {"labelled_elbo": settings.labelled_elbo_weight}
        for term in self.terms:
            optional.update(term.weights())
        for name, weight in optional.items():
            if schedules.is_on(weight):
                weights[f"{name}_weight"] = weight
        return weights

    def traces_as(self, other: "Loss") -> bool:
        """Whether the two differ in nothing but the values of their `weights`."""
        return self._structure == other._structure

    @property
    def _structure(self) -> tuple[object, ...]:
        objective_without_weights = self._objective_at(dict.fromkeys(self.weights))
        return list(self.weights), schedules.unweighted(self.settings), objective_without_weights

    @functools.cached_property
    def objective_weights(self) -> dict[str, Weight]:
        return self.objective.tunable_weights() if isinstance(self.objective, Objective) else {}

    def _objective_at(self, weights: Mapping[str, tf.Tensor | None]) -> Penalty:
        if not isinstance(self.objective, Objective):
            return self.objective
        return self.objective.with_weights({name: weights[f"objective_{name}"] for name in self.objective_weights})

    def __call__(
        self, networks: Networks, batch: Batch, taken: tf.Tensor, seed: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, Tallies, Posterior | None]:
        """Eq. 21 negated, as this replica's part of it; its logs; and the posterior of the labelled images.

        Args:
            networks: the model.
            batch: with float images of the model's shape.
            taken: the number of steps taken, a float32 scalar.
            seed: a stateless seed, int32 [2].
            training: whether the networks are in training mode.
        """
        unlabelled_seed, labelled_seed = tfp.random.split_seed(seed)
        views = self._encode(networks, batch, tf.random.fold_in(seed, 2), training)
        step = _Step(networks, taken, training, networks.weights_at(taken), views)

        tallies = {}
        for name, values in self._unlabelled_loss(step, batch, unlabelled_seed).items():
            tallies[name] = _tally(values)
        loss = _share_of_mean(tallies["unlabelled_loss"])

        labelled_posterior = views.get("labelled") or views.get("labelled_distorted")
        if batch.labelled and labelled_posterior:
            labelled = batch.labelled._replace(images=batch.labelled.images or batch.images)
            tallies |= self._labelled_loss(step, labelled, labelled_seed)
            tallies |= self._errors(labelled_posterior, labelled.labels)
            loss += _share_of_mean(tallies["labelled_loss"])
        return loss, tallies, labelled_posterior

    def _errors(self, posterior: Posterior, labels: tf.Tensor) -> Tallies:
        tallies = {}
        for index, head in enumerate(self.latents.heads):
            class_ids = labels[:, index]
            is_wrong = tf.argmax(posterior.class_logits[index], -1, tf.int32) != class_ids
            tallies[head_key("error", head)] = _tally(tf.cast(is_wrong, tf.float32), class_ids >= 0)
        return tallies

    @property
    def _classified_views(self) -> list[str]:
        """The views of the labelled images that the classification loss is a mean over."""
        if not self.settings.augmentation:
            return ["labelled"]
        if "labelled_elbo_weight" in self.weights:
            return ["labelled", "labelled_distorted"]
        return ["labelled_distorted"]

    def _views(self, batch: Batch, seed: tf.Tensor) -> dict[str, ImageBatch]:
        """The images that the encoder takes in this step."""
        labelled_seed, unlabelled_seed = tfp.random.split_seed(seed)
        views = {"unlabelled": batch.images}
        if batch.labelled:
            labelled_images = batch.labelled.images
            if labelled_images and "labelled" in self._classified_views:
                views["labelled"] = labelled_images
            if self.settings.augmentation:
                strength = self.settings.labelled_augmentation_scale
                views["labelled_distorted"] = self._augment(labelled_images or batch.images, labelled_seed, strength)
            if any(term.needs_distorted for term in self.terms):
                views["distorted"] = self._augment(batch.images, unlabelled_seed, 1.0)
        for term in self.terms:
            views.update(term.views(batch))
        return views

    def _augment(self, images: ImageBatch, seed: tf.Tensor, strength: float) -> ImageBatch:
        return ImageBatch(self.settings.augmentation(images.pixels, replicas.share(images.pixels), seed, strength))

    def _encode(self, networks: Networks, batch: Batch, seed: tf.Tensor, training: bool) -> dict[str, Posterior]:
        """The posterior of each view."""
        views = self._views(batch, seed)
        # One pass for all views: fewer and larger kernels, and one set of statistics for any batch normalisation.
        images = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *views.values())
        joined = networks.posterior(images, training)

        sizes = [replicas.length(view.pixels) for view in views.values()]
        split_tensors = [tf.split(tensor, sizes) for tensor in tf.nest.flatten(joined)]
        posteriors = {}
        for index, name in enumerate(views):
            posteriors[name] = tf.nest.pack_sequence_as(joined, [parts[index] for parts in split_tensors])
        if batch.labelled and not batch.labelled.images:
            posteriors["labelled"] = posteriors["unlabelled"]
        return posteriors

    def _unlabelled_loss(self, step: _Step, batch: Batch, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        """−J^U (Eq. 16) with the added terms as `unlabelled_loss`, and its parts, each [B]."""
        images = batch.images
        posterior = step.views["unlabelled"]
        share = replicas.share(images.pixels)
        whole = replicas.gather(posterior)
        # Every replica draws the whole batch's noise, so the number of replicas changes nothing.
        sample = whole.sample(step.weights["temperature"], seed)
        present = tf.ones([share.count], tf.bool)
        penalty, kl_terms = self.penalty(
            whole, sample, share.rows, present, batch.stream_size, step.taken, step.weights
        )

        own_sample = share.of(sample)
        # With neither labels nor a backbone's start, only the pixels can teach the class.
        is_unsupervised = step.training and not batch.labelled and images.features is None
        decodes_sample = self.settings.decoded_class == "sample" or is_unsupervised
        classes = own_sample.classes if decodes_sample else posterior.likeliest_classes
        reconstruction, drawn = step.networks.explain(images, own_sample.style, classes, step.training)
        loss = penalty - reconstruction
        logs = {"reconstruction": reconstruction, **kl_terms._asdict()}

        stream = Stream(
            latents=self.latents,
            images=images.pixels,
            drawn=drawn,
            posterior=posterior,
            whole=whole,
            share=share,
            step=step.taken,
            sample=sample,
            seed=tf.random.fold_in(seed, 3),
            training=step.training,
            batch=batch,
            networks=step.networks,
            views=step.views,
        )
        for term in self.terms:
            if term.needs_distorted and not stream.distorted:
                continue
            values = term(stream._replace(rival=step.networks.rivals.get(term_name(term))))
            _check_values(term, values)
            logs |= values
            for name in term.weights():
                if f"{name}_weight" in step.weights:
                    loss += step.weights[f"{name}_weight"] * values[name]
        return {"unlabelled_loss": loss, **logs}

    def _labelled_loss(self, step: _Step, batch: Labelled, seed: tf.Tensor) -> Tallies:
        """−J^L (Eq. 15). Rows with no label do not count."""
        labels = batch.labels
        present = tf.reduce_any(labels >= 0, -1)
        one_hots = [tf.one_hot(labels[:, index], size) for index, size in enumerate(self.latents.class_sizes)]
        classification = self._classification_loss(step, batch, one_hots, present)
        loss = step.weights["classification_weight"] * classification
        if "labelled_elbo_weight" in step.weights:
            negative_elbo = self._labelled_negative_elbo(step, batch, one_hots, present, seed)
            loss += step.weights["labelled_elbo_weight"] * negative_elbo
        return {"labelled_loss": _tally(loss, present), "classification": _tally(classification, present)}

    def _classification_loss(
        self, step: _Step, batch: Labelled, one_hots: Sequence[tf.Tensor], present: tf.Tensor
    ) -> tf.Tensor:
        # Each head's term is a mean over its own labels, so a head with few of them weighs as much as the others.
        own_rows = tf.reduce_sum(tf.cast(present, tf.float32), 0)
        own_labels_by_head = tf.reduce_sum(tf.cast(batch.labels >= 0, tf.float32), 0)
        labelled_rows, labels_by_head = replicas.total([own_rows, own_labels_by_head])
        scales = tf.math.divide_no_nan(labelled_rows, labels_by_head)
        if batch.weights is not None:
            scales = scales * batch.weights
        targets = [scales[..., index, None] * one_hot for index, one_hot in enumerate(one_hots)]
        losses = [cross_entropy(targets, step.views[name]) for name in self._classified_views]
        return sum(losses) / len(losses)

    def _labelled_negative_elbo(
        self, step: _Step, batch: Labelled, one_hots: Sequence[tf.Tensor], present: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        assert batch.images is not None
        sample_seed, style_seed = tfp.random.split_seed(seed)
        share = replicas.share(batch.labels)
        whole = replicas.gather(step.views["labelled"])
        sample = whole.sample(step.weights["temperature"], sample_seed)
        all_present = replicas.gather(tf.cast(present, tf.int32)) > 0
        penalty, _ = self.penalty(whole, sample, share.rows, all_present, batch.stream_size, step.taken, step.weights)

        classes = []
        for one_hot, sampled in zip(replicas.gather(one_hots), sample.classes, strict=True):
            has_label = tf.reduce_any(one_hot > 0, -1, keepdims=True)
            classes.append(tf.where(has_label, one_hot, sampled))
        # The decoder sees the true class (Eq. 17), so a style that depends on the class must see it too.
        style = whole.style(classes).sample(seed=style_seed) if whole.is_conditional else sample.style
        reconstruction, _ = step.networks.explain(batch.images, share.of(style), share.of(classes), step.training)
        return penalty - reconstruction

    def penalty(
        self,
        posterior: Posterior,
        sample: Sample,
        rows: tf.Tensor,
        present: tf.Tensor,
        dataset_size: tf.Tensor,
        taken: tf.Tensor,
        weights: Mapping[str, tf.Tensor],
    ) -> tuple[tf.Tensor, KLTerms]:
        """The objective and the KL terms of R `rows`, each [R], against the B images that are `present`."""
        if row_chunks.fits(rows, present):
            return self._fused_penalty(weights, taken, posterior, sample, rows, present, dataset_size)

        def stacked_terms(inputs: tuple[Posterior, Sample], chunk: tf.Tensor) -> tf.Tensor:
            return tf.stack(self._kl_terms(weights, *inputs, chunk, present, dataset_size), -1)

        stacked = row_chunks.apply(stacked_terms, (posterior, sample), rows, present)
        terms = KLTerms(*tf.unstack(stacked, axis=-1))
        return self._objective_at(weights)(terms, taken), terms

    def _kl_terms(
        self,
        weights: Mapping[str, tf.Tensor],
        posterior: Posterior,
        sample: Sample,
        rows: tf.Tensor,
        present: tf.Tensor,
        dataset_size: tf.Tensor,
    ) -> KLTerms:
        log_weights = ESTIMATORS[self.settings.estimator](rows, present, dataset_size)
        return decompose(self.latents, weights["temperature"], posterior, sample, rows, log_weights)

    @functools.cached_property
    def _fused_penalty(self) -> Callable[..., tuple[tf.Tensor, KLTerms]]:
        # XLA fuses the [J, B, B] arithmetic. On a CPU it is slower at convolutions, so they stay outside.
        @tf.function(jit_compile=True, autograph=False)
        def penalty(weights: Mapping[str, tf.Tensor], taken: tf.Tensor, *batch: Any) -> tuple[tf.Tensor, KLTerms]:
            # The weights are not learnt, and the terms leave only to be logged, so neither needs a backward pass.
            weights = tf.nest.map_structure(tf.stop_gradient, weights)
            terms = self._kl_terms(weights, *batch)
            return self._objective_at(weights)(terms, taken), tf.nest.map_structure(tf.stop_gradient, terms)

        return penalty


def term_name(term: LossTerm) -> str:
    """A term goes by the name of its first log."""
    return next(iter(term.weights()))


def _check_values(term: LossTerm, values: object) -> None:
    shapes = {}
    if isinstance(values, dict):
        shapes = {name: value.shape for name, value in values.items()}
    if shapes.keys() != term.weights().keys() or any(shape.rank != 1 for shape in shapes.values()):
        raise InputError(
            f"{type(term).__name__} must return a dict with one value for each image, [B], under each of "
            f"{list(term.weights())}; it returned {shapes or type(values).__name__}."
        )


def _share_of_mean(tally: Tally) -> tf.Tensor:
    """This replica's part of the mean over the global batch."""
    own_sum, own_count = tally
    return tf.math.divide_no_nan(own_sum, replicas.total(own_count))


def _tally(values: tf.Tensor, present: tf.Tensor | None = None) -> Tally:
    if present is None:
        return tf.reduce_sum(values), tf.cast(tf.size(values), tf.float32)
    return tf.reduce_sum(tf.where(present, values, 0.0)), tf.reduce_sum(tf.cast(present, tf.float32))
