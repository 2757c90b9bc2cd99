"""The model's parts, and the tensors that flow between them. `IVVAE` puts Keras's face on it."""

import dataclasses
import random
import types
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from ivvae_tf import backbones, objectives, presets
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.resizing import as_floats, preprocess
from ivvae_tf.config.model import ModelSettings
from ivvae_tf.core import replicas, schedules
from ivvae_tf.core.decision import Decision
from ivvae_tf.core.errors import InputError, check_seed
from ivvae_tf.core.latents import Classes, Latents, Style
from ivvae_tf.core.posterior import Posterior
from ivvae_tf.data import one_hot
from ivvae_tf.data.images.image_arrays import as_batch, checked_shape
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.losses import own_terms
from ivvae_tf.losses.likelihoods import LIKELIHOODS
from ivvae_tf.losses.loss import Loss, Penalty
from ivvae_tf.losses.tracking import Tracker
from ivvae_tf.networks import choice
from ivvae_tf.networks import precision as precisions
from ivvae_tf.networks.components import FEATURE_COMPONENTS, Mixed
from ivvae_tf.networks.keras_version import refuse_keras_2
from ivvae_tf.networks.placement import POSE_SIZE, place
from ivvae_tf.networks.sites import SiteLayer
from ivvae_tf.vae.weighting import Weighting

_NAMES_OF_SETTINGS = frozenset(ModelSettings.model_fields)
# Keeps the novelty of a blank image finite.
_VARIANCE_FLOOR = 1e-4


class LabelShares(dict[str, np.ndarray]):
    """A `class_prior` by head that only counts the labels. Unlike a known prior, it does not move the decision."""


class Autoencoder(keras.Model):
    """`IVVAE` documents the arguments. Saved weights go by the names of the attributes that hold layers."""

    # Keras's traced steps, or None until they are next needed.
    train_function: Any
    test_function: Any
    predict_function: Any
    # The names of the heads whose labels last came one-hot.
    one_hot_heads: frozenset[str] = frozenset()

    def __init__(
        self,
        image_shape: Sequence[int],
        classes: Classes,
        style: Style = 10,
        *,
        objective: str | Penalty = "iv_vae",
        loss_terms: Sequence[Any] = (),
        class_prior: Any = None,
        backbone: Any = None,
        sites: Sequence[str] = (),
        encoder: Any = None,
        decoder: Any = None,
        pixel_range: Sequence[float] | None = None,
        precision: str | None = None,
        seed: int | None = None,
        dtype: Any = None,
        name: str | None = None,
        trainable: bool = True,
        **settings: Any,
    ) -> None:
        precision = precisions.chosen(precision, dtype)
        # The networks cast what they are given. The pixels must reach the loss in float32.
        super().__init__(name=name, dtype=precisions.policy(precision), autocast=False)
        self.image_shape = checked_shape(image_shape)
        self.latents = Latents.parse(classes, style, class_prior)
        self.calibration = (1.0,) * len(self.latents.heads)
        self.decision = Decision()
        self.prior_is_known = class_prior is not None and not isinstance(class_prior, LabelShares)
        self.precision = precision
        # Keras draws its own seeds from Python's generator too, which `keras.utils.set_random_seed` sets.
        self.seed = check_seed(random.randrange(2**31) if seed is None else seed)
        self.pixel_range = None if pixel_range is None else tuple(pixel_range)
        self.sites = _checked_sites(sites)
        extractor = _load_extractor(backbone, self.image_shape, self.sites)

        # A backbone brings a preset of its own for whatever the user leaves unsaid.
        defaults = presets.with_backbone(decoder) if extractor else {}
        self._default_objective_weights = types.MappingProxyType(defaults.get("objectives", {}))
        given = defaults.get("model", {}) | {key: value for key, value in settings.items() if value is not None}
        default_encoder = given.pop("encoder", "convolutional")
        default_decoder = given.pop("decoder", "convolutional")
        self._settings = ModelSettings.parse(given)
        if self.placement and self.latents.style_size < POSE_SIZE:
            raise InputError(f"placement takes {POSE_SIZE} style dimensions; received style={self.latents.style_size}.")

        # With a backbone, the extractor and `augment_backbone_inputs` do the augmenting in place of the loss.
        self.extractor = extractor and extractor.with_augmentation(self._settings.augmentation)
        loss_settings = self._settings.changed(augmentation={}) if extractor else self._settings
        terms = tuple(map(own_terms.parse, loss_terms))
        self.weighting = Weighting(Loss(self.latents, loss_settings, self._objective_of(objective), terms))
        # Keras saves the layers that are attributes.
        self.backbone = extractor.backbones[0] if extractor else None
        self.further_backbones = extractor.backbones[1:] if extractor else []
        self.tuned_classifiers = list(extractor.tuned) if extractor else []
        for classifier in self.tuned_classifiers:
            classifier.trainable = False
        self.site_layer: Any = SiteLayer(extractor.feature_size, len(self.sites)) if extractor and self.sites else None
        self.rivals = self.stream_loss.rivals(self.seed)
        self.tracker = Tracker([*self.stream_loss.log_names, "gradient_norm"])

        plan = choice.Blueprint(
            self.image_shape,
            self.latents,
            self.conditional_style,
            extractor.feature_size if extractor else None,
            self.network,
            self.class_gain,
            self.dtype_policy.name,
            self.seed,
            len(self.sites),
            self.encoder_range,
        )
        self.encoder, self.encoder_name = choice.encoder(default_encoder if encoder is None else encoder, plan)
        self.decoder, self.decoder_name = choice.decoder(default_decoder if decoder is None else decoder, plan)
        self.feature_decoder = Mixed(plan.code_size, FEATURE_COMPONENTS, plan.seed) if extractor else None
        self.decoder(tf.zeros((1, plan.code_size)))
        self.build((None, *self.image_shape))
        if not trainable:
            self.trainable = False

    def build(self, input_shape: Any) -> None:
        """Nothing to do: the constructor builds the networks."""

    @property
    def served_weights(self) -> list[keras.Variable]:
        """Those of the networks, without any that only training needs."""
        backbones = (self.backbone, *self.further_backbones, *self.tuned_classifiers)
        parts = (*backbones, self.site_layer, self.encoder, self.decoder)
        return [weight for part in parts if part is not None for weight in part.weights]

    # The settings. Each is also an attribute, and those that are weights can be assigned.

    @property
    def stream_loss(self) -> Loss:
        return self.weighting.loss

    @property
    def objective(self) -> Penalty:
        """What weights the KL terms. It can be assigned, as the constructor takes it."""
        return self.stream_loss.objective

    @property
    def settings(self) -> ModelSettings:
        """All of them, with each weight's present value."""
        with tf.init_scope():
            given = schedules.weights_of(self.stream_loss.settings)
            taken = int(self.steps_taken()) if any(map(callable, given.values())) else 0
            return self._settings.model_copy(update={name: schedules.value(given[name], taken) for name in given})

    def __getattr__(self, name: str) -> Any:
        if name not in _NAMES_OF_SETTINGS:
            return object.__getattribute__(self, name)
        if name not in schedules.weights_of(self._settings):
            return getattr(self._settings, name)
        given = self.weighting.given[name]
        return given if schedules.is_variable(given) else getattr(self.settings, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "objective":
            self.assign_weights({}, self._objective_of(value))
        elif name not in _NAMES_OF_SETTINGS:
            super().__setattr__(name, value)
        elif name in (weights := schedules.weights_of(self._settings)):
            self.assign_weights({name: value})
        else:
            raise InputError(
                f"{name} is fixed when the model is made. These can change: objective, {', '.join(weights)}."
            )

    def assign_weights(self, weights: Mapping[str, Any], objective: Penalty | None = None) -> None:
        if self.weighting.assign(weights, objective):
            self.train_function = self.test_function = None

    def forget_traces(self) -> None:
        """Makes Keras trace its steps again, after a change to something that they hold as a constant."""
        self.train_function = self.test_function = self.predict_function = None

    def note_label_encoding(self, labels: Any) -> None:
        """Remembers which heads have one-hot labels, so that the user's own metrics get them as they were given."""
        names = frozenset(head.name for head in one_hot.one_hot_heads(labels, self.latents.heads))
        if labels is not None and names != self.one_hot_heads:
            self.one_hot_heads = names
            # Only metrics read it, and a trace takes seconds.
            if getattr(self, "_compile_metrics", None) is not None:
                self.forget_traces()

    def weights_at(self, taken: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.weighting.at(taken)

    def steps_taken(self) -> tf.Tensor:
        """An int32 scalar. Where only the optimizer was stored, its count stands in."""
        counts = (self.weighting.steps, getattr(getattr(self, "optimizer", None), "iterations", 0))
        return tf.maximum(*(tf.cast(count, tf.int32) for count in counts))

    def _objective_of(self, given: str | Penalty) -> Penalty:
        if callable(given):
            return given
        return objectives.get(given, **self._default_objective_weights.get(given, {}))

    # Tensors.

    def call(self, images: tf.Tensor, training: bool = False) -> Any:
        # Floats on another scale are refused, but not those that noise or an attack has moved a little.
        is_readable = isinstance(images, tf.Tensor) and hasattr(images, "numpy") and images.dtype.is_floating
        if is_readable and tf.executing_eagerly() and tf.reduce_max(tf.abs(images - 0.5)) > 1:
            as_batch(images, self.image_shape)
        return self.latents.by_head(self.calibrated_probs(self.posterior(images, training)))

    def observe(self, images: ImageBatch | tf.Tensor) -> ImageBatch:
        """B images of any size, with or without their features, as the networks take them."""
        images = ImageBatch.wrap(images)
        if images.backbone_inputs is not None:
            images = self.run_backbone(images)
        elif images.features is None and self.extractor:
            seen = self.extractor.tensors.observe(as_floats(images.pixels))
            images = dataclasses.replace(seen, pixels=images.pixels, sites=images.sites)
        return dataclasses.replace(images, pixels=preprocess(images.pixels, self.image_shape))

    @property
    def runs_backbone_in_step(self) -> bool:
        """Whether `fit` cannot use features that were computed once: the backbone trains, or sees augmented images."""
        if not self.extractor:
            return False
        return self.extractor.is_trainable or self.augmentation.does_more_than_flip

    def augment_backbone_inputs(self, images: ImageBatch, seed: tf.Tensor) -> ImageBatch:
        """Of images that have them, for a training step."""
        if not (self.extractor and self.augmentation):
            return images
        resized = self.extractor.largest_backbone.resize(images.backbone_inputs)
        return dataclasses.replace(images, backbone_inputs=self.augmentation(resized, replicas.share(resized), seed))

    def run_backbone(self, images: ImageBatch) -> ImageBatch:
        """The images with what their `backbone_inputs` give, in place of those."""
        assert self.extractor is not None
        features = self.extractor.tensors.recompute(images.features, images.backbone_inputs)
        return dataclasses.replace(images, features=features, backbone_inputs=None)

    def corrected_features(self, images: ImageBatch) -> tf.Tensor:
        """The features [B, F] that the classifier reads: those of the images, less the effect of any site."""
        if self.site_layer is None:
            return tf.convert_to_tensor(images.features)
        return self.site_layer.removed(images.features, *self.site_code(images))

    def posterior(self, images: ImageBatch | tf.Tensor, training: bool = False) -> Posterior:
        """q(y, z | x) of a batch of images."""
        seen = self.observe(images)
        inputs = [tf.convert_to_tensor(seen.pixels)]
        options = {}
        if seen.features is not None:
            inputs += [self.corrected_features(seen), *self.site_code(seen)]
            options["logits"] = self.class_logits(seen)
        outputs = tf.cast(self.encoder(*inputs, training=training, **options), tf.float32)
        sizes = self.latents.class_sizes
        half = (outputs.shape[-1] - sum(sizes)) // 2
        *logits, mean, log_stddev = tf.split(outputs, [*sizes, half, half], -1)
        if self.conditional_style:
            mean, log_stddev = (tf.reshape(t, (-1, sum(sizes), self.latents.style_size)) for t in (mean, log_stddev))
        return Posterior(tuple(logits), mean, log_stddev)

    def class_logits(self, images: ImageBatch) -> tf.Tensor:
        """With a backbone, those of all heads side by side, [B, C], from features and any tuned logits."""
        return self._with_tuned(self.encoder.class_logits(self.corrected_features(images)), images)

    def _with_tuned(self, linear_logits: tf.Tensor, images: ImageBatch) -> tf.Tensor:
        if not self.tuned_classifiers:
            return linear_logits
        linear_share = 1 - tf.add_n([classifier.share for classifier in self.tuned_classifiers])
        return linear_share * linear_logits + images.tuned_logits

    def site_code(self, images: ImageBatch) -> list[tf.Tensor]:
        """For a model with sites, that of observed images [B, S]. The decoder takes it after the class vectors."""
        return (
            [] if self.site_layer is None else [self.site_layer.shares(tf.stop_gradient(images.features), images.sites)]
        )

    def calibrated_probs(self, posterior: Posterior) -> list[tf.Tensor]:
        """Each head's class probabilities [B, C], as users get them."""
        return [tf.nn.softmax(logits) for logits in self._calibrated_logits(posterior)]

    def review_flags(self, posterior: Posterior, novelty: tf.Tensor) -> tf.Tensor:
        """`needs_review`, bool [B], as `Decision.needs_review` gives it for arrays."""
        limit = self.decision.novelty_limit
        flags = novelty > (novelty.dtype.max if limit is None else limit)
        for head, logits in enumerate(self._calibrated_logits(posterior)):
            class_count = logits.shape[1]
            margins = logits - tf.reduce_max(logits, 1, keepdims=True)
            # No margin is above 0, and some runtimes dislike an infinite constant.
            is_possible = margins >= np.minimum(self.decision.thresholds(head, class_count), 1)
            is_other = tf.not_equal(tf.argmax(logits, 1, tf.int32)[:, None], tf.range(class_count))
            flags |= tf.reduce_any(is_possible & is_other, 1)
        return flags

    def _calibrated_logits(self, posterior: Posterior) -> list[tf.Tensor]:
        calibrated = []
        for head, logits in enumerate(posterior.class_logits):
            calibrated.append(logits / self.calibration[head] + self.decision.head_offsets(head, logits.shape[1]))
        return calibrated

    def probe_logits(self, images: ImageBatch) -> list[tf.Tensor] | None:
        """With a backbone, each head's logits [B, C] as the linear probe gives them, before any training step."""
        if images.features is None:
            return None
        return tf.split(self.encoder.probe(self.corrected_features(images)), self.latents.class_sizes, -1)

    def propagated(self, images: ImageBatch) -> list[tf.Tensor] | None:
        """The same, blended with any fine-tuned classifiers. The steps hold the class posterior near them."""
        logits = self.probe_logits(images)
        return logits and tf.split(self._with_tuned(tf.concat(logits, -1), images), self.latents.class_sizes, -1)

    def decode(self, style: tf.Tensor, classes: Sequence[tf.Tensor], training: bool = False) -> tfd.Distribution:
        """p(x | y, z) of each pixel, [B, *image_shape], from styles [B, J] and each head's class vectors [B, C].

        A site code may follow those. Without it, a model with sites draws the first.
        """
        pose = style[:, :POSE_SIZE]
        if self.placement:
            style = tf.concat([tf.zeros_like(pose), style[:, POSE_SIZE:]], -1)
        outputs = tf.cast(self.decoder(self._codes(style, classes), training=training), tf.float32)
        outputs = place(outputs, pose) if self.placement else outputs
        return LIKELIHOODS[self.likelihood](outputs, self.pixel_stddev)

    def draw(self, style: tf.Tensor, classes: Sequence[tf.Tensor]) -> tf.Tensor:
        """The mean image of `decode`, in 0-1."""
        # With AVX2, oneDNN's convolutions take ten times as long for one image as for two, so a lone one is doubled.
        count = tf.shape(style)[0]
        rows = tf.minimum(tf.range(count + tf.cast(tf.equal(count, 1), tf.int32)), count - 1)
        pixels = self.decode(tf.gather(style, rows), [tf.gather(vector, rows) for vector in classes])
        return tf.clip_by_value(pixels.mean()[:count], 0, 1)

    def explain(
        self, images: ImageBatch, style: tf.Tensor, classes: Sequence[tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """log p(x | y, z) of all that is observed, [B]; and the mean image, [B, *image_shape]."""
        classes = [*classes, *self.site_code(images)]
        pixels = self.decode(style, classes, training)
        nats = tf.reduce_sum(pixels.log_prob(images.pixels), [1, 2, 3])
        if self.feature_decoder is not None:
            features = tfd.Normal(self.feature_decoder(self._codes(style, classes)), self.feature_stddev)
            # A backbone that trains could otherwise make its features easy to explain.
            observed = tf.stop_gradient(self.encoder.principal_features(self.corrected_features(images)))
            nats += tf.reduce_sum(features.log_prob(observed), 1)
        return nats, pixels.mean()

    def novelty_of(self, images: ImageBatch, posterior: Posterior) -> tf.Tensor:
        """The out-of-distribution score [B]: by the features if there are any, or else by the reconstruction error."""
        if images.features is not None:
            return self.encoder.novelty(self.corrected_features(images))
        classes = posterior.likeliest_classes
        reconstruction = self.draw(posterior.style(classes).loc, classes)
        error = tf.reduce_mean(tf.square(reconstruction - images.pixels), [1, 2, 3])
        # A blank image is easy to draw, but it has nothing of its own for the drawing to explain.
        return error / (tf.math.reduce_variance(images.pixels, [1, 2, 3]) + _VARIANCE_FLOOR)

    def keep_frozen(self) -> None:
        """Sees to it that gradients reach neither the linear probe nor the classifiers that a run has fine-tuned."""
        if not self.extractor:
            return
        if self.tuned_classifiers and self.extractor.is_trainable:
            raise InputError(
                "This model's fine-tuned classifiers read its frozen backbone, which therefore cannot train. Set "
                "model.backbone.trainable = False, or start from a run with --finetune=none."
            )
        # Unfreezing the model reaches these layers too.
        for layer in (self.encoder.probe, *self.tuned_classifiers):
            layer.trainable = False

    def _codes(self, style: tf.Tensor, classes: Sequence[tf.Tensor]) -> tf.Tensor:
        if self.sites and len(classes) == len(self.latents.heads):
            classes = [*classes, tf.zeros_like(style[:, :1]) + tf.one_hot(0, len(self.sites))]
        return tf.concat([style, *(self.class_gain * head for head in classes)], -1)


def _checked_sites(sites: Sequence[str]) -> tuple[str, ...]:
    """The name of each site id."""
    names = tuple(map(str, sites)) if np.ndim(sites) == 1 else ("",)
    if len(names) == 1 or len(set(names)) < len(names) or "" in names:
        raise InputError(f"sites needs two or more names among the training images, all different; received {sites!r}.")
    return names


def _load_extractor(backbone: Any, image_shape: Sequence[int], sites: Sequence[str]) -> FeatureExtractor | None:
    refuse_keras_2("backbone", backbone)
    if backbone == "auto":
        raise InputError(
            'Only the images can say which backbone "auto" means. Use IVVAE.from_preset("auto", data=...), or name '
            f'one, such as "{backbones.DEFAULT}".'
        )
    if backbone is None or backbone == "none":
        if sites:
            raise InputError(
                "Sites are taken out of a backbone's features, and this model has none. Name one, as with "
                f"--backbone={backbones.DEFAULT}, or leave the sites out."
            )
        return None
    if image_shape[2] not in (1, 3):
        raise InputError(f"A backbone takes images of 1 or 3 channels; received image_shape={tuple(image_shape)}.")
    return FeatureExtractor.load(backbone)
