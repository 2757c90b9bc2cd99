"""Runs the encoder over any number of images."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.batching import in_batches
from ivvae_tf.core.predictions import Predictions
from ivvae_tf.data.table import ImageTable
from ivvae_tf.vae.autoencoder import Autoencoder


def predict(model: Autoencoder, images: ImageBatch, *, with_novelty: bool = True) -> Predictions:
    """For images whose pixels need not fit in memory. Novelty can cost a pass of the decoder."""

    def predict_batch(batch: ImageBatch) -> dict[str, Any]:
        inputs = model.observe(batch)
        posterior = model.posterior(inputs)
        style = posterior.style(posterior.likeliest_classes)
        # A style has unit variance in each dimension. Scaled so, it counts about as much as the class.
        scaled_style = style.loc / (2 * model.latents.style_size) ** 0.5
        columns = {
            "logits": list(posterior.class_logits),
            "style_mean": style.loc,
            "style_stddev": style.scale,
            "novelty": np.full(len(batch), np.nan, np.float32),
            "embeddings": tf.concat([*posterior.class_probs, scaled_style], 1),
            "sites": np.full(len(batch), -1),
        }
        if with_novelty:
            columns["novelty"] = model.novelty_of(inputs, posterior)
        for site_code in model.site_code(inputs):
            columns["sites"] = np.argmax(site_code, 1)
        return columns

    predictions = Predictions(model.calibration, model.decision, **in_batches(predict_batch, images))
    if images.features is None:
        return predictions
    return dataclasses.replace(predictions, embeddings=classifier_features(model, images))


def with_predictions(model: Autoencoder, table: ImageTable) -> ImageTable:
    return table.replace(predictions=predict(model, ImageBatch.from_table(table)))


def classifier_features(model: Autoencoder, images: ImageBatch) -> np.ndarray:
    """The features [N, F] as the classifier reads them. Where that is as they are, they are not copied."""
    if not model.sites:
        return images.features
    without_pixels = dataclasses.replace(images, pixels=np.arange(len(images)))
    return in_batches(model.corrected_features, without_pixels)
