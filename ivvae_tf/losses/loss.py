"""The semi-supervised loss (Eq. 15-21) and the terms added to it, for training and validation alike."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(f"A loss term logs {twice[0]!r}, as another part of the loss does. Give it another name.")

    @functools.cached_property
    def terms(self) -> list[LossTerm]:
        terms = (*objective_terms.terms_for(self.objective), *self.settings.terms(), *self.own_terms)
        return [term for term in terms if term.weights() and (self.settings.augmentation or not term.needs_distorted)]

    def rivals(self, seed: int) -> dict[str, Any]:
        """New networks for the terms that have one, by the term's first log."""
        made = {next(iter(term.weights())): term.rival(self.latents, seed) for term in self.terms}
        return {name: rival for name, rival in made.items() if rival is not None}

    @property
    def log_names(self) -> list[str]:
        names = [head_key("error", head) for head in self.latents.heads]
        names += ["unlabelled_loss", "labelled_loss", "classification", "reconstruction", *KLTerms._fields]
        return names + [name for term in self.terms for name in term.weights()]

    @functools.cached_property
    def weights(self) -> dict[str, Weight]:
        """All that may change from step to step. What a 0 switches off is left out."""
        settings = self.settings
        switches = {"labelled_elbo": settings.labelled_elbo_weight}
        switches |= {name: weight for term in self.terms for name, weight in term.weights().items()}
        return {
            "temperature": settings.temperature,
            "classification_weight": settings.classification_weight,
            **{f"objective_{name}": weight for name, weight in self.objective_weights.items()},
            **{f"{name}_weight": weight for name, weight in switches.items() if schedules.is_on(weight)},
        }

    def traces_as(self, other: "Loss") -> bool:
        """Whether the two differ in nothing but the values of their `weights`."""
        return self._structure == other._structure

    @property
    def _structure(self) -> Any:
        return list(self.weights), schedules.unweighted(self.settings), self._objective_at(dict.fromkeys(self.weights))

    @functools.cached_property
    def objective_weights(self) -> dict[str, Weight]:
        return self.objective.tunable_weights() if isinstance(self.objective, Objective) else {}

    def _objective_at(self, weights: Mapping[str, Any]) -> Penalty:
        own = {name: weights[f"objective_{name}"] for name in self.objective_weights}
        return self.objective.with_weights(own) if isinstance(self.objective, Objective) else self.objective

    def __call__(
        self, networks: Networks, batch: Batch, taken: tf.Tensor, seed: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, Tallies, Posterior | None]:
        """Eq. 21 negated, as this replica's part of it; its logs; and the posterior that the labels judge.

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
        tallies = {name: _tally(values) for name, values in self._unlabelled(step, batch, unlabelled_seed).items()}
        judged = views.get("labelled") or views.get("labelled_distorted")
        if batch.labelled and judged:
            labelled = batch.labelled._replace(images=batch.labelled.images or batch.images)
            tallies |= self._labelled(step, labelled, labelled_seed)
            for index, head in enumerate(self.latents.heads):
                labels = labelled.labels[:, index]
                is_wrong = tf.argmax(judged.class_logits[index], -1, tf.int32) != labels
                tallies[head_key("error", head)] = _tally(tf.cast(is_wrong, tf.float32), labels >= 0)
        streams = [tallies[name] for name in ("unlabelled_loss", "labelled_loss") if name in tallies]
        return sum(tf.math.divide_no_nan(own, replicas.total(count)) for own, count in streams), tallies, judged

    @property
    def _classified_views(self) -> list[str]:
        if not self.settings.augmentation:
            return ["labelled"]
        return ["labelled", "labelled_distorted"] if "labelled_elbo_weight" in self.weights else ["labelled_distorted"]

    def _views(self, batch: Batch, seed: tf.Tensor) -> dict[str, ImageBatch]:
        """The images that the encoder takes in this step."""
        augment, seeds = self.settings.augmentation, tfp.random.split_seed(seed)

        def distorted(images: ImageBatch, seed: tf.Tensor, strength: float) -> ImageBatch:
            return ImageBatch(augment(images.pixels, replicas.share(images.pixels), seed, strength))

        views = {"unlabelled": batch.images}
        if batch.labelled:
            own, scale = batch.labelled.images, self.settings.labelled_augmentation_scale
            if own and "labelled" in self._classified_views:
                views["labelled"] = own
            if augment:
                views["labelled_distorted"] = distorted(own or batch.images, seeds[0], scale)
            if any(term.needs_distorted for term in self.terms):
                views["distorted"] = distorted(batch.images, seeds[1], 1.0)
        return views | {name: view for term in self.terms for name, view in term.views(batch).items()}

    def _encode(self, networks: Networks, batch: Batch, seed: tf.Tensor, training: bool) -> dict[str, Posterior]:
        views = self._views(batch, seed)
        # One pass for all views: fewer and larger kernels, and one set of statistics for any batch normalisation.
        images = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *views.values())
        joined = networks.posterior(images, training)
        sizes = [replicas.length(view.pixels) for view in views.values()]
        parts = zip(*(tf.split(tensor, sizes) for tensor in tf.nest.flatten(joined)), strict=True)
        posteriors = {name: tf.nest.pack_sequence_as(joined, part) for name, part in zip(views, parts, strict=True)}
        if batch.labelled and not batch.labelled.images:
            posteriors["labelled"] = posteriors["unlabelled"]
        return posteriors

    def _unlabelled(self, step: _Step, batch: Batch, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        """−J^U (Eq. 16) with the added terms as `unlabelled_loss`, and its parts, each [B]."""
        networks, taken, training, weights, views = step
        images, clean = batch.images, views["unlabelled"]
        share, whole = replicas.share(images.pixels), replicas.gather(clean)
        # Every replica draws the whole batch's noise, so the number of replicas changes nothing.
        sample = whole.sample(weights["temperature"], seed)
        present = tf.ones([share.count], tf.bool)
        penalty, kl_terms = self.penalty(whole, sample, share.rows, present, batch.stream_size, taken, weights)
        own = share.of(sample)
        # With neither labels nor a backbone's start, only the pixels can teach the class.
        is_untaught = training and not batch.labelled and images.features is None
        classes = own.classes if self.settings.decoded_class == "sample" or is_untaught else clean.likeliest_classes
        reconstruction, drawn = networks.explain(images, own.style, classes, training)
        loss, logs = penalty - reconstruction, {"reconstruction": reconstruction, **kl_terms._asdict()}

        seen = (self.latents, images.pixels, drawn, clean, whole, share)
        stream = Stream(*seen, taken, sample, tf.random.fold_in(seed, 3), training, batch, networks, views)
        for term in self.terms:
            if stream.distorted or not term.needs_distorted:
                logs |= _checked(term, term(stream._replace(rival=networks.rivals.get(next(iter(term.weights()))))))
                weighted = (name for name in term.weights() if f"{name}_weight" in weights)
                loss = sum((weights[f"{name}_weight"] * logs[name] for name in weighted), loss)
        return {"unlabelled_loss": loss, **logs}

    def _labelled(self, step: _Step, batch: Labelled, seed: tf.Tensor) -> Tallies:
        """−J^L (Eq. 15). Rows with no label do not count."""
        networks, taken, training, weights, views = step
        labels = batch.labels
        present = tf.reduce_any(labels >= 0, -1)
        one_hots = [tf.one_hot(labels[:, index], size) for index, size in enumerate(self.latents.class_sizes)]
        # Each head's term is a mean over its own labels, so a head with few of them weighs as much as the others.
        own_counts = [tf.reduce_sum(tf.cast(mask, tf.float32), 0) for mask in (present, labels >= 0)]
        labelled_rows, labels_by_head = replicas.total(own_counts)
        scales = tf.math.divide_no_nan(labelled_rows, labels_by_head)
        scales = scales if batch.weights is None else scales * batch.weights
        targets = [scales[..., index, None] * one_hot for index, one_hot in enumerate(one_hots)]
        classified = [views[name] for name in self._classified_views]
        classification = sum(cross_entropy(targets, view) for view in classified) / len(classified)
        loss = weights["classification_weight"] * classification
        if "labelled_elbo_weight" in weights:
            sample_seed, style_seed = tfp.random.split_seed(seed)
            share, posterior = replicas.share(labels), replicas.gather(views["labelled"])
            sample = posterior.sample(weights["temperature"], sample_seed)
            all_present = replicas.gather(tf.cast(present, tf.int32)) > 0
            penalty, _ = self.penalty(posterior, sample, share.rows, all_present, batch.stream_size, taken, weights)
            # The decoder sees the true class (Eq. 17), so a style that depends on the class must see it too.
            classes = [
                tf.where(tf.reduce_any(known > 0, -1, keepdims=True), known, sampled)
                for known, sampled in zip(replicas.gather(one_hots), sample.classes, strict=True)
            ]
            style = posterior.style(classes).sample(seed=style_seed) if posterior.is_conditional else sample.style
            assert batch.images is not None
            reconstruction, _ = networks.explain(batch.images, share.of(style), share.of(classes), training)
            loss += weights["labelled_elbo_weight"] * (penalty - reconstruction)
        return {"labelled_loss": _tally(loss, present), "classification": _tally(classification, present)}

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
        stacked = row_chunks.apply(
            lambda pair, chunk: tf.stack(self._kl_terms(weights, pair[0], pair[1], chunk, present, dataset_size), -1),
            (posterior, sample),
            rows,
            present,
        )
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


def _checked(term: LossTerm, values: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    shapes = {name: value.shape for name, value in values.items()} if isinstance(values, dict) else {}
    if shapes.keys() != term.weights().keys() or any(shape.rank != 1 for shape in shapes.values()):
        raise InputError(
            f"{type(term).__name__} must return a dict with one value for each image, [B], under each of "
            f"{list(term.weights())}; it returned {shapes or type(values).__name__}."
        )
    return values


def _tally(values: tf.Tensor, present: tf.Tensor | None = None) -> Tally:
    if present is None:
        return tf.reduce_sum(values), tf.cast(tf.size(values), tf.float32)
    return tf.reduce_sum(tf.where(present, values, 0.0)), tf.reduce_sum(tf.cast(present, tf.float32))
