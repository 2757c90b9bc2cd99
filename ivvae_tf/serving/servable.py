"""What an export needs of a model."""

from collections.abc import Sequence
from typing import Protocol

import keras
import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.resizing import as_floats, preprocess
from ivvae_tf.core.latents import Latents
from ivvae_tf.core.posterior import Posterior


class Servable(Protocol):
    """The part of `IVVAE` that an export calls."""

    image_shape: tuple[int, ...]
    latents: Latents
    backbone: Backbone | None
    pixel_range: tuple[float, ...] | None

    @property
    def served_weights(self) -> list[keras.Variable]: ...

    @property
    def sites(self) -> tuple[str, ...]: ...

    def site_code(self, images: Observed) -> list[tf.Tensor]: ...

    def posterior(self, images: Observed) -> Posterior: ...

    def novelty_of(self, images: Observed, posterior: Posterior) -> tf.Tensor: ...

    def calibrated_probs(self, posterior: Posterior) -> list[tf.Tensor]: ...

    def draw(self, style: tf.Tensor, classes: Sequence[tf.Tensor]) -> tf.Tensor: ...


def observe_pixels(model: Servable, images: tf.Tensor) -> Observed:
    """What `Autoencoder.observe` gives for images [N, H, W, C], in operations that LiteRT has too."""
    images = as_floats(images)
    pixels = preprocess(images, model.image_shape, portable=True)
    if model.backbone is None:
        return Observed(pixels)
    return Observed(pixels, model.backbone(images))
