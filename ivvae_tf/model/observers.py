"""What a model sees of an image: its pixels, or also a backbone's features. A model chooses its observer once."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from ivvae_tf import backbones, presets
from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.resizing import as_floats, preprocess
from ivvae_tf.core.errors import InputError
from ivvae_tf.model.settings import ModelSettings
from ivvae_tf.networks.choice import Blueprint
from ivvae_tf.networks.components import FEATURE_COMPONENTS, Mixed

# Keeps the novelty of a blank image finite.
_VARIANCE_FLOOR = 1e-4


@dataclasses.dataclass
class PixelObserver:
    """Sees the pixels alone. The methods that take the `model` are those whose answer depends on its networks."""

    image_shape: tuple[int, ...]
    backbone: Any = None
    # A preset's tables, for what the user leaves unsaid.
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def feature_size(self) -> int | None:
        return None

    def left_to_the_loss(self, settings: ModelSettings) -> ModelSettings:
        """The settings, without any that the observer takes upon itself."""
        return settings

    def feature_decoder(self, plan: Blueprint) -> keras.Layer | None:
        return None

    def observe(self, images: Observed) -> Observed:
        return Observed(preprocess(images.pixels, self.image_shape))

    def further_nats(self, model: Any, images: Observed, codes: tf.Tensor) -> list[tf.Tensor]:
        """log p(· | y, z) of whatever it sees besides the pixels, each [B], from codes [B, J + C]."""
        return []

    def propagated(self, model: Any, images: Observed) -> list[tf.Tensor] | None:
        return None

    def novelty(self, model: Any, images: Observed, redraw: Callable[[], tf.Tensor]) -> tf.Tensor:
        error = tf.reduce_mean(tf.square(redraw() - images.pixels), [1, 2, 3])
        # A blank image is easy to draw, but it has nothing of its own for the drawing to explain.
        return error / (tf.math.reduce_variance(images.pixels, [1, 2, 3]) + _VARIANCE_FLOOR)

    def keep_frozen(self, model: Any) -> None:
        """Sees to it that gradients reach nothing that they must not."""


class BackboneObserver(PixelObserver):
    """Sees the pixels, and the features that a frozen `backbone` finds in the image at its own size."""

    @property
    def feature_size(self) -> int:
        return self.backbone.feature_size

    def left_to_the_loss(self, settings: ModelSettings) -> ModelSettings:
        self.backbone = self.backbone.augmented(settings.augmentation)
        return settings.changed(augmentation={})

    def feature_decoder(self, plan: Blueprint) -> keras.Layer:
        return Mixed(plan.code_size, FEATURE_COMPONENTS, plan.seed)

    def observe(self, images: Observed) -> Observed:
        features = self.backbone(as_floats(images.pixels)) if images.features is None else images.features
        return Observed(super().observe(images).pixels, features)

    def further_nats(self, model: Any, images: Observed, codes: tf.Tensor) -> list[tf.Tensor]:
        points = tfd.Normal(model.feature_decoder(codes), model.feature_stddev)
        return [tf.reduce_sum(points.log_prob(model.encoder.points(images.features)), 1)]

    def propagated(self, model: Any, images: Observed) -> list[tf.Tensor]:
        return tf.split(model.encoder.spread_labels(images.features), model.latents.class_sizes, -1)

    def novelty(self, model: Any, images: Observed, redraw: Callable[[], tf.Tensor]) -> tf.Tensor:
        return model.encoder.novelty(images.features)

    def keep_frozen(self, model: Any) -> None:
        if self.backbone.trainable or any(weight.trainable for weight in self.backbone.weights):
            raise InputError(
                "A backbone cannot be trained, since its features are computed once. Set model.backbone.trainable = "
                "False. To fine-tune a network, pass it as the encoder instead."
            )
        # Unfreezing the encoder reaches this layer too, but only `adapt` may set it.
        model.encoder.spread_labels.trainable = False


def choose(backbone: Any, image_shape: tuple[int, ...], decoder: Any) -> PixelObserver:
    """The observer for the constructor's `backbone` and `decoder`."""
    if backbone == "auto":
        raise InputError(
            'Only the images can say which backbone "auto" means. Use IVVAE.from_preset("auto", data=...), or name '
            f'one, such as "{backbones.DEFAULT}".'
        )
    if backbone is None or backbone == "none":
        return PixelObserver(image_shape)
    if image_shape[2] not in (1, 3):
        raise InputError(f"A backbone takes images of 1 or 3 channels; received image_shape={image_shape}.")
    return BackboneObserver(image_shape, backbones.load(backbone), presets.with_backbone(decoder))
