"""The model's parts, and the tensors that flow between them. `IVVAE` puts Keras's face on it."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from ivvae_tf import objectives
from ivvae_tf.batches.observed import Observed
from ivvae_tf.core import schedules
from ivvae_tf.core.errors import InputError, check_seed
from ivvae_tf.core.latents import Classes, Latents, Style
from ivvae_tf.core.posterior import Posterior
from ivvae_tf.data import one_hot
from ivvae_tf.data.images.image_arrays import as_batch, checked_shape
from ivvae_tf.losses import own_terms
from ivvae_tf.losses.likelihoods import LIKELIHOODS
from ivvae_tf.losses.loss import Loss, Penalty
from ivvae_tf.losses.tracking import Tracker
from ivvae_tf.model import observers
from ivvae_tf.model.settings import ModelSettings
from ivvae_tf.model.weighting import Weighting
from ivvae_tf.networks import choice
from ivvae_tf.networks import precision as precisions
from ivvae_tf.networks.keras_version import refuse_keras_2
from ivvae_tf.networks.placement import POSE_SIZE, place

_NAMES_OF_SETTINGS = frozenset(ModelSettings.model_fields)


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
        self.image_shape, self.latents = checked_shape(image_shape), Latents.parse(classes, style, class_prior)
        self.calibration = (1.0,) * len(self.latents.heads)
        # Keras draws its own seeds from Python's generator too, which `keras.utils.set_random_seed` sets.
        self.precision, self.seed = precision, check_seed(random.randrange(2**31) if seed is None else seed)
        self.pixel_range = None if pixel_range is None else tuple(pixel_range)
        refuse_keras_2("backbone", backbone)
        self.observer = observers.choose(backbone, self.image_shape, decoder, sites)

        given = self.observer.defaults.get("model", {}) | {k: v for k, v in settings.items() if v is not None}
        default_encoder, default_decoder = (given.pop(part, "convolutional") for part in ("encoder", "decoder"))
        self._settings = ModelSettings.parse(given)
        if self.placement and self.latents.style_size < POSE_SIZE:
            raise InputError(f"placement takes {POSE_SIZE} style dimensions; received style={self.latents.style_size}.")
        for_loss, terms = self.observer.left_to_the_loss(self._settings), tuple(map(own_terms.parse, loss_terms))
        self.weighting = Weighting(Loss(self.latents, for_loss, self._objective_of(objective), terms))
        self.backbone, self.site_layer = self.observer.backbone, self.observer.site_layer()
        self.rivals = self.stream_loss.rivals(self.seed)
        self.tracker = Tracker([*self.stream_loss.log_names, "gradient_norm"])

        plan = choice.Blueprint(
            self.image_shape,
            self.latents,
            self.conditional_style,
            self.observer.feature_size,
            self.network,
            self.class_gain,
            self.dtype_policy.name,
            self.seed,
            len(self.sites),
            self.encoder_range,
        )
        self.encoder, self.encoder_name = choice.encoder(default_encoder if encoder is None else encoder, plan)
        self.decoder, self.decoder_name = choice.decoder(default_decoder if decoder is None else decoder, plan)
        self.feature_decoder = self.observer.feature_decoder(plan)
        self.decoder(tf.zeros((1, plan.code_size)))
        self.build((None, *self.image_shape))
        if not trainable:
            self.trainable = False

    def build(self, input_shape: Any) -> None:
        """Nothing to do: the constructor builds the networks."""

    @property
    def served_weights(self) -> list[keras.Variable]:
        """Those of the networks, without any that only training needs."""
        parts = (self.backbone, self.site_layer, self.encoder, self.decoder)
        return [weight for part in parts if part is not None for weight in part.weights]

    @property
    def sites(self) -> tuple[str, ...]:
        """The name of each site id. There are none unless the model was given them."""
        return self.observer.sites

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
        return objectives.get(given, **self.observer.defaults.get("objectives", {}).get(given, {}))

    # Tensors.

    def call(self, images: tf.Tensor, training: bool = False) -> Any:
        # Floats on another scale are refused, but not those that noise or an attack has moved a little.
        is_readable = isinstance(images, tf.Tensor) and hasattr(images, "numpy") and images.dtype.is_floating
        if is_readable and tf.executing_eagerly() and tf.reduce_max(tf.abs(images - 0.5)) > 1:
            as_batch(images, self.image_shape)
        return self.latents.by_head(self.calibrated_probs(self.posterior(images, training)))

    def observe(self, images: Observed | tf.Tensor) -> Observed:
        """B images of any size, with or without their features, as the networks take them."""
        return self.observer.observe(Observed.of(images))

    def posterior(self, images: Observed | tf.Tensor, training: bool = False) -> Posterior:
        """q(y, z | x) of a batch of images."""
        seen = self.observe(images)
        inputs = [tf.convert_to_tensor(seen.pixels), *self.observer.features(self, seen), *self.site_code(seen)]
        outputs = tf.cast(self.encoder(*inputs, training=training), tf.float32)
        sizes = self.latents.class_sizes
        half = (outputs.shape[-1] - sum(sizes)) // 2
        *logits, mean, log_stddev = tf.split(outputs, [*sizes, half, half], -1)
        if self.conditional_style:
            mean, log_stddev = (tf.reshape(t, (-1, sum(sizes), self.latents.style_size)) for t in (mean, log_stddev))
        return Posterior(tuple(logits), mean, log_stddev)

    def site_code(self, images: Observed) -> list[tf.Tensor]:
        """For a model with sites, that of observed images [B, S]. The decoder takes it after the class vectors."""
        return self.observer.site_code(self, images)

    def calibrated_probs(self, posterior: Posterior) -> list[tf.Tensor]:
        """Each head's class probabilities [B, C], as users get them."""
        pairs = zip(posterior.class_logits, self.calibration, strict=True)
        return [tf.nn.softmax(logits / temperature) for logits, temperature in pairs]

    def propagated(self, images: Observed) -> list[tf.Tensor] | None:
        """With a backbone, each head's logits [B, C] before training has changed them."""
        return self.observer.propagated(self, images)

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
        return tf.clip_by_value(self.decode(style, classes).mean(), 0, 1)

    def explain(
        self, images: Observed, style: tf.Tensor, classes: Sequence[tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """log p(x | y, z) of all that is observed, [B]; and the mean image, [B, *image_shape]."""
        classes = [*classes, *self.site_code(images)]
        pixels = self.decode(style, classes, training)
        nats = tf.reduce_sum(pixels.log_prob(images.pixels), [1, 2, 3])
        return sum(self.observer.further_nats(self, images, self._codes(style, classes)), nats), pixels.mean()

    def novelty_of(self, images: Observed, posterior: Posterior) -> tf.Tensor:
        """How unlike the training images each is, [B]."""
        classes = posterior.likeliest_classes
        return self.observer.novelty(self, images, lambda: self.draw(posterior.style(classes).loc, classes))

    def _codes(self, style: tf.Tensor, classes: Sequence[tf.Tensor]) -> tf.Tensor:
        if self.sites and len(classes) == len(self.latents.heads):
            classes = [*classes, tf.zeros_like(style[:, :1]) + tf.one_hot(0, len(self.sites))]
        return tf.concat([style, *(self.class_gain * head for head in classes)], -1)
