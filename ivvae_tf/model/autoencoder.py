"""The model's parts, and the tensors that flow between them. `IVVAE` puts Keras's face on it."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from ivvae_tf import backbones, objectives, presets
from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.resizing import as_floats, preprocess
from ivvae_tf.core.errors import InputError, check_seed
from ivvae_tf.core.latents import Classes, Latents, Style
from ivvae_tf.core.posterior import Posterior
from ivvae_tf.data.images.image_arrays import checked_shape
from ivvae_tf.losses import own_terms
from ivvae_tf.losses.likelihoods import LIKELIHOODS
from ivvae_tf.losses.loss import Loss, Penalty
from ivvae_tf.losses.tracking import Tracker
from ivvae_tf.model.settings import ModelSettings
from ivvae_tf.networks import choice
from ivvae_tf.networks.components import FEATURE_COMPONENTS, Mixed
from ivvae_tf.networks.placement import POSE_SIZE, place
from ivvae_tf.networks.precision import policy

_KERAS_ARGUMENTS = ("name", "trainable", "dtype", "autocast", "activity_regularizer")
# Keeps the novelty of a blank image finite.
_VARIANCE_FLOOR = 1e-4


class Autoencoder(keras.Model):
    """`IVVAE` documents the arguments. Saved weights go by the names of the attributes that hold layers."""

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
        encoder: Any = None,
        decoder: Any = None,
        pixel_range: Sequence[float] | None = None,
        precision: str = "float32",
        seed: int = 0,
        **settings: Any,
    ) -> None:
        for_keras = {name: settings.pop(name) for name in _KERAS_ARGUMENTS if name in settings}
        super().__init__(**for_keras | {"dtype": "float32"})
        self.image_shape, self.latents = checked_shape(image_shape), Latents.parse(classes, style, class_prior)
        self.calibration = (1.0,) * len(self.latents.heads)
        self.precision, self.seed = precision, check_seed(seed)
        self.pixel_range = None if pixel_range is None else tuple(pixel_range)
        self.backbone = _loaded(backbone)

        defaults = presets.with_backbone() if self.backbone else {}
        given = defaults.get("model", {}) | {name: value for name, value in settings.items() if value is not None}
        default_encoder, default_decoder = (given.pop(part, "convolutional") for part in ("encoder", "decoder"))
        self.settings = ModelSettings.parse(given)
        self._check_settings()
        for_loss = self.settings
        if self.backbone:
            self.backbone = self.backbone.augmented(self.settings.augmentation)
            for_loss = self.settings.changed(augmentation={})
        if not callable(objective):
            objective = objectives.get(objective, **defaults.get("objectives", {}).get(objective, {}))
        self.stream_loss = Loss(self.latents, for_loss, objective, tuple(map(own_terms.parse, loss_terms)))
        self.rivals = self.stream_loss.rivals(self.seed)
        self.tracker = Tracker([*self.stream_loss.log_names, "gradient_norm"])
        self._make_networks(
            default_encoder if encoder is None else encoder, default_decoder if decoder is None else decoder
        )
        self.build((None, *self.image_shape))

    def _check_settings(self) -> None:
        if self.settings.placement and self.latents.style_size < POSE_SIZE:
            raise InputError(f"placement takes {POSE_SIZE} style dimensions; received style={self.latents.style_size}.")
        if self.backbone and self.image_shape[2] not in (1, 3):
            raise InputError(f"A backbone takes images of 1 or 3 channels; received image_shape={self.image_shape}.")

    def _make_networks(self, encoder: Any, decoder: Any) -> None:
        plan = choice.Blueprint(
            self.image_shape,
            self.latents,
            self.settings.conditional_style,
            self.backbone.feature_size if self.backbone else None,
            self.settings.network,
            self.settings.class_gain,
            policy(self.precision),
            self.seed,
        )
        encoder = choice.resolved("encoder", encoder, choice.ENCODERS, plan)
        decoder = choice.resolved("decoder", decoder, choice.DECODERS, plan)
        self.encoder, self.decoder = choice.encoder(encoder, plan), choice.decoder(decoder, plan)
        # None stands for a layer of the user's own.
        self.encoder_name, self.decoder_name = (part if isinstance(part, str) else None for part in (encoder, decoder))
        self.feature_decoder = Mixed(plan.code_size, FEATURE_COMPONENTS, self.seed) if self.backbone else None
        drawn = tuple(self.decoder(tf.zeros((1, plan.code_size))).shape[1:])
        if drawn != self.image_shape:
            raise InputError(f"The decoder must return logits of shape {self.image_shape}; it returned {drawn}.")

    @property
    def served_weights(self) -> list[keras.Variable]:
        """Those of the networks, without any that only training needs."""
        parts = (self.backbone, self.encoder, self.decoder)
        return [weight for part in parts if part is not None for weight in part.weights]

    def build(self, input_shape: Any) -> None:
        """Nothing to do: the constructor builds the networks."""

    def call(self, images: tf.Tensor, training: bool = False) -> Any:
        return self.latents.by_head(self.calibrated_probs(self.posterior(images, training)))

    def observe(self, images: Any) -> Observed:
        """B images of any size, with or without their features, as the networks take them."""
        given = Observed.of(images)
        pixels, features = given.pixels, given.features
        if self.backbone and features is None:
            features = self.backbone(as_floats(pixels))
        return Observed(preprocess(pixels, self.image_shape), features if self.backbone else None)

    def shrunk(self, image: tf.Tensor) -> list[tf.Tensor]:
        """One image [H, W, C] of any size at the model's size and, if there is a backbone, at that one's too."""
        pixels = tf.clip_by_value(preprocess(image[None], self.image_shape)[0], 0, 1)
        return [pixels, self.backbone.resized(as_floats(image[None])[0])] if self.backbone else [pixels]

    def posterior(self, images: Any, training: bool = False) -> Posterior:
        """q(y, z | x) of a batch of images."""
        inputs = [tf.convert_to_tensor(part) for part in self.observe(images).parts]
        outputs = tf.cast(self.encoder(*inputs, training=training), tf.float32)
        sizes = self.latents.class_sizes
        half = (outputs.shape[-1] - sum(sizes)) // 2
        *logits, mean, log_stddev = tf.split(outputs, [*sizes, half, half], -1)
        if self.settings.conditional_style:
            mean, log_stddev = (tf.reshape(t, (-1, sum(sizes), self.latents.style_size)) for t in (mean, log_stddev))
        return Posterior(tuple(logits), mean, log_stddev)

    def calibrated_probs(self, posterior: Posterior) -> list[tf.Tensor]:
        """Each head's class probabilities [B, C], as users get them."""
        pairs = zip(posterior.class_logits, self.calibration, strict=True)
        return [tf.nn.softmax(logits / temperature) for logits, temperature in pairs]

    def propagated(self, images: Observed) -> list[tf.Tensor] | None:
        """With a backbone, each head's logits [B, C] before training has changed them."""
        if not self.backbone:
            return None
        return tf.split(self.encoder.spread_labels(images.features), self.latents.class_sizes, -1)

    def decode(self, style: tf.Tensor, classes: Sequence[tf.Tensor], training: bool = False) -> tfd.Distribution:
        """p(x | y, z) of each pixel, [B, *image_shape], from styles [B, J] and each head's class vectors [B, C]."""
        pose, is_placed = style[:, :POSE_SIZE], self.settings.placement
        if is_placed:
            style = tf.concat([tf.zeros_like(pose), style[:, POSE_SIZE:]], -1)
        outputs = tf.cast(self.decoder(self._codes(style, classes), training=training), tf.float32)
        outputs = place(outputs, pose) if is_placed else outputs
        return LIKELIHOODS[self.settings.likelihood](outputs, self.settings.pixel_stddev)

    def draw(self, style: tf.Tensor, classes: Sequence[tf.Tensor]) -> tf.Tensor:
        """The mean image of `decode`, in 0-1."""
        return tf.clip_by_value(self.decode(style, classes).mean(), 0, 1)

    def explain(
        self, images: Observed, style: tf.Tensor, classes: Sequence[tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """log p(x | y, z) of the pixels and any features, [B]; and the mean image, [B, *image_shape]."""
        pixels = self.decode(style, classes, training)
        nats = tf.reduce_sum(pixels.log_prob(images.pixels), [1, 2, 3])
        if self.feature_decoder is not None:
            points = tfd.Normal(self.feature_decoder(self._codes(style, classes)), self.settings.feature_stddev)
            nats += tf.reduce_sum(points.log_prob(self.encoder.points(images.features)), 1)
        return nats, pixels.mean()

    def novelty_of(self, images: Observed, posterior: Posterior) -> tf.Tensor:
        """How unlike the training images each is, [B]."""
        if self.backbone:
            return self.encoder.novelty(images.features)
        classes = posterior.likeliest_classes
        error = tf.reduce_mean(tf.square(self.draw(posterior.style(classes).loc, classes) - images.pixels), [1, 2, 3])
        # A blank image is easy to draw, but it has nothing of its own for the drawing to explain.
        return error / (tf.math.reduce_variance(images.pixels, [1, 2, 3]) + _VARIANCE_FLOOR)

    def _codes(self, style: tf.Tensor, classes: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat([style, *(self.settings.class_gain * head for head in classes)], -1)


def _loaded(backbone: Any) -> backbones.Backbone | None:
    if backbone == "auto":
        raise InputError(
            'Only the images can say which backbone "auto" means. Use IVVAE.from_preset("auto", data=...), or name '
            f'one, such as "{backbones.DEFAULT}".'
        )
    if backbone is None or backbone == "none":
        return None
    return backbone if isinstance(backbone, backbones.Backbone) else backbones.load(backbone)
