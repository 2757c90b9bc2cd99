"""What a model sees of an image: its pixels, or also a backbone's features. A model chooses its observer once."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from ivvae_tf import backbones, presets
from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.resizing import as_floats, preprocess
from ivvae_tf.core.errors import InputError
from ivvae_tf.model.settings import ModelSettings
from ivvae_tf.networks.choice import Blueprint
from ivvae_tf.networks.components import FEATURE_COMPONENTS, Mixed
from ivvae_tf.networks.sites import SiteLayer

# Keeps the novelty of a blank image finite.
_VARIANCE_FLOOR = 1e-4


@dataclasses.dataclass
class PixelObserver:
    """Sees the pixels alone. The methods that take the `model` are those whose answer depends on its networks."""

    image_shape: tuple[int, ...]
    backbone: Any = None
    sites: tuple[str, ...] = ()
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

    def site_layer(self) -> Any:
        """A `SiteLayer`, if the model has sites."""
        return None

    def observe(self, images: Observed) -> Observed:
        return Observed(preprocess(images.pixels, self.image_shape))

    def features(self, model: Any, images: Observed) -> list[tf.Tensor]:
        """The features [B, F] that the classifier reads, if it reads any."""
        return []

    def site_code(self, model: Any, images: Observed) -> list[tf.Tensor]:
        """The site code [B, S], if the model has one."""
        return []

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
        return Observed(super().observe(images).pixels, features, images.sites)

    def features(self, model: Any, images: Observed) -> list[tf.Tensor]:
        return [tf.convert_to_tensor(images.features)]

    def further_nats(self, model: Any, images: Observed, codes: tf.Tensor) -> list[tf.Tensor]:
        points = tfd.Normal(model.feature_decoder(codes), model.feature_stddev)
        return [tf.reduce_sum(points.log_prob(model.encoder.points(*self.features(model, images))), 1)]

    def propagated(self, model: Any, images: Observed) -> list[tf.Tensor]:
        return tf.split(model.encoder.spread_labels(*self.features(model, images)), model.latents.class_sizes, -1)

    def novelty(self, model: Any, images: Observed, redraw: Callable[[], tf.Tensor]) -> tf.Tensor:
        return model.encoder.novelty(*self.features(model, images))

    def keep_frozen(self, model: Any) -> None:
        if self.backbone.trainable or any(weight.trainable for weight in self.backbone.weights):
            raise InputError(
                "A backbone cannot be trained, since its features are computed once. Set model.backbone.trainable = "
                "False. To fine-tune a network, pass it as the encoder instead."
            )
        # Unfreezing the encoder reaches this layer too, but only `adapt` may set it.
        model.encoder.spread_labels.trainable = False


class SiteObserver(BackboneObserver):
    """Also sees where a photo was taken, or infers it, and reads the features with that taken out."""

    def site_layer(self) -> SiteLayer:
        return SiteLayer(self.feature_size, len(self.sites))

    def features(self, model: Any, images: Observed) -> list[tf.Tensor]:
        return [model.site_layer.removed(images.features, *self.site_code(model, images))]

    def site_code(self, model: Any, images: Observed) -> list[tf.Tensor]:
        return [model.site_layer.shares(images.features, images.sites)]


def choose(backbone: Any, image_shape: tuple[int, ...], decoder: Any, sites: Sequence[str]) -> PixelObserver:
    """The observer for those arguments of the constructor."""
    names = tuple(map(str, sites)) if np.ndim(sites) == 1 else ("",)
    if len(names) == 1 or len(set(names)) < len(names) or "" in names:
        raise InputError(f"sites needs two or more names among the training images, all different; received {sites!r}.")
    if backbone == "auto":
        raise InputError(
            'Only the images can say which backbone "auto" means. Use IVVAE.from_preset("auto", data=...), or name '
            f'one, such as "{backbones.DEFAULT}".'
        )
    if backbone is None or backbone == "none":
        if names:
            raise InputError(
                "Sites are taken out of a backbone's features, and this model has none. Name one, as with "
                f"--backbone={backbones.DEFAULT}, or leave the sites out."
            )
        return PixelObserver(image_shape)
    if image_shape[2] not in (1, 3):
        raise InputError(f"A backbone takes images of 1 or 3 channels; received image_shape={image_shape}.")
    kind = SiteObserver if names else BackboneObserver
    return kind(image_shape, backbones.load(backbone), names, presets.with_backbone(decoder))
