"""Trains a model's encoder on the labels alone, to show what the unlabelled images bought."""

import tensorflow as tf

from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.core import replicas
from ivvae_tf.losses.term import cross_entropy
from ivvae_tf.vae import IVVAE


def train(model: IVVAE, batches: tf.data.Dataset) -> None:
    """Fits a new, compiled model's class outputs to the labelled stream of `batches`, with its own augmentation."""
    settings = model.settings
    weights = model.encoder.trainable_weights

    @tf.function(autograph=False)
    def step(images: tf.Tensor, labels: tf.Tensor) -> None:
        images = preprocess(images, model.image_shape)
        if settings.augmentation:
            seed = tf.stack([model.seed, tf.cast(model.optimizer.iterations, tf.int32)])
            images = settings.augmentation(images, replicas.share(images), seed, settings.labelled_augmentation_scale)
        targets = [tf.one_hot(labels[:, index], size) for index, size in enumerate(model.latents.class_sizes)]
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(cross_entropy(targets, model.posterior(images, training=True)))
        model.optimizer.apply(tape.gradient(loss, weights), weights)

    for batch in batches:
        step(batch.labelled.images.pixels, batch.labelled.labels)
