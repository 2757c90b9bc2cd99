"""What an export needs of a model."""

from collections.abc import Sequence
from typing import Protocol

import keras
import tensorflow as tf

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.resizing import as_floats, preprocess
from ivvae_tf.core.decision import Decision
from ivvae_tf.core.latents import Latents
from ivvae_tf.core.posterior import Posterior
from ivvae_tf.features import proportions
from ivvae_tf.features.extractor import FeatureExtractor


class Servable(Protocol):
    """The part of `IVVAE` that an export calls."""

    image_shape: tuple[int, ...]
    latents: Latents
    decision: Decision
    extractor: FeatureExtractor | None
    pixel_range: tuple[float, ...] | None

    @property
    def served_weights(self) -> list[keras.Variable]: ...

    @property
    def classifier_only(self) -> bool: ...

    @property
    def sites(self) -> tuple[str, ...]: ...

    def site_code(self, images: ImageBatch) -> list[tf.Tensor]: ...

    def posterior(self, images: ImageBatch) -> Posterior: ...

    def novelty_of(self, images: ImageBatch, posterior: Posterior) -> tf.Tensor: ...

    def calibrated_probs(self, posterior: Posterior) -> list[tf.Tensor]: ...

    def review_flags(self, posterior: Posterior, novelty: tf.Tensor) -> tf.Tensor: ...

    def draw(self, style: tf.Tensor, classes: Sequence[tf.Tensor]) -> tf.Tensor: ...


def observe_pixels(model: Servable, images: tf.Tensor, aspect_ratios: tf.Tensor | None = None) -> ImageBatch:
    """What `Autoencoder.observe` gives for images [N, H, W, C], in operations that LiteRT has too.

    `aspect_ratios` [N] are for images that the client has resized.
    """
    images = as_floats(images)
    pixels = preprocess(images, model.image_shape, portable=True)
    if model.extractor is None:
        return ImageBatch(pixels)
    if aspect_ratios is None:
        aspect_ratios = proportions.aspect_ratios(images)
    tensors = model.extractor.tensors
    features, tuned_logits = tensors.traced_observe_resized(tensors.resize(images), aspect_ratios)
    return ImageBatch(pixels, features, tuned_logits=tuned_logits)
