"""One step of training or validation. `model.fit` and the commands' loop both take it."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Mapping

import keras
import tensorflow as tf

from ivvae_tf.batches.streams import Batch
from ivvae_tf.core import replicas
from ivvae_tf.losses.tracking import Tally
from ivvae_tf.vae import compiled_metrics
from ivvae_tf.vae.autoencoder import Autoencoder


def train(model: Autoencoder, batch: Batch) -> dict[str, tf.Tensor]:
    """Updates the weights, and returns the running means of the loss and its terms."""
    step = model.steps_taken()
    with tf.GradientTape() as tape:
        loss, tallies = _loss(model, batch, step, training=True)
        loss = model.optimizer.scale_loss(loss)
    model.weighting.steps.assign(tf.cast(step + 1, tf.int64))
    if not model.trainable_weights:
        warnings.warn("The model does not have any trainable weights.", stacklevel=2)
        return _logs(model, tallies, step + 1)
    gradients = tape.gradient(loss, model.trainable_weights, unconnected_gradients="zero")
    # One kernel instead of hundreds of small ones. An XLA cluster may not span devices, and an eager step
    # would compile it every time.
    is_compiled = model.optimizer.built and not tf.distribute.has_strategy() and not tf.executing_eagerly()

    def update(gradients: list[tf.Tensor]) -> Tally:
        return _update(model, gradients)

    apply = tf.function(update, jit_compile=True, autograph=False) if is_compiled else update
    norm = apply([tf.convert_to_tensor(gradient) for gradient in gradients])
    return _logs(model, tallies | {"gradient_norm": norm}, step + 1)


def test(model: Autoencoder, batch: Batch) -> dict[str, tf.Tensor]:
    step = model.steps_taken()
    return _logs(model, _loss(model, batch, step, training=False)[1], tf.maximum(step, 1))


def build_optimizer(model: Autoencoder) -> None:
    """Builds it beforehand, so that its state can be restored and its update compiled."""
    optimizer = getattr(model, "optimizer", None)
    if optimizer is not None and not optimizer.built:
        with model.distribute_strategy.scope():
            optimizer.build(model.trainable_weights)


def _update(model: Autoencoder, gradients: list[tf.Tensor]) -> Tally:
    """Applies this replica's gradients, and returns the tally of their norm."""
    optimizer = model.optimizer
    is_scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    inner = optimizer.inner_optimizer if is_scaled else optimizer
    if any(getattr(inner, kind, None) for kind in ("clipnorm", "global_clipnorm", "clipvalue")):
        # Keras clips before it sums over replicas, which would make the update depend on their number.
        gradients = [gradient / replicas.count() for gradient in replicas.total(gradients)]
    norm = replicas.total(tf.linalg.global_norm(gradients)) / optimizer.scale_loss(1.0)
    is_finite = tf.math.is_finite(norm)
    # A broken step must not reach the weights. A loss scaler skips it, if every replica shows it a NaN.
    gradients = [tf.where(is_finite, gradient, math.nan if is_scaled else 0.0) for gradient in gradients]
    optimizer.apply(gradients, model.trainable_weights)
    # Such overflows are how a scaler finds its scale. Any other is reported through the logs.
    return (tf.where(is_finite, norm, 0.0), tf.cast(is_finite, tf.float32)) if is_scaled else (norm, tf.constant(1.0))


def _logs(model: Autoencoder, tallies: Mapping[str, Tally], step: tf.Tensor) -> dict[str, tf.Tensor]:
    """Adds a step's tallies, and returns the running means of the terms that this kind of step has."""
    model.tracker.update_state(tallies, step)
    absent = set(model.tracker.names) - set(tallies)
    return {name: value for name, value in model.get_metrics_result().items() if name not in absent}


def _augment_backbone_inputs(model: Autoencoder, batch: Batch, seed: tf.Tensor) -> Batch:
    # Each stream draws its own amounts. The loss folds smaller numbers into the same seed.
    streams = itertools.count(10)
    return batch.map_images(
        lambda images: model.augment_backbone_inputs(images, tf.random.fold_in(seed, next(streams)))
    )


def _only_labels_reach_backbone(batch: Batch) -> Batch:
    """The pixels' many nats would teach it colours instead of classes. This also spares most of its backward pass."""
    if batch.labelled and not batch.labelled.images:
        batch = batch._replace(labelled=batch.labelled._replace(images=batch.images))
    return batch._replace(images=dataclasses.replace(batch.images, features=tf.stop_gradient(batch.images.features)))


def _loss(model: Autoencoder, batch: Batch, step: tf.Tensor, training: bool) -> tuple[tf.Tensor, dict[str, Tally]]:
    """Eq. 21, negated, and its logs."""
    if training and batch.images.backbone_inputs is not None:
        batch = _augment_backbone_inputs(model, batch, tf.stack([model.seed, step]))
    batch = batch.map_images(model.observe)
    if training and model.extractor and model.extractor.is_trainable:
        batch = _only_labels_reach_backbone(batch)
    labelled = batch.labelled
    # Noise is a function of the step, so that training resumes exactly. Validation draws from its
    # pixels instead, so that every epoch is judged on the same noise.
    counter = step if training else replicas.total(tf.reduce_sum(tf.cast(255 * batch.images.pixels, tf.int32)))
    seed = tf.stack([model.seed, counter])
    loss, tallies, labelled_posterior = model.stream_loss(model, batch, tf.cast(step, tf.float32), seed, training)
    if labelled and labelled_posterior:
        compiled_metrics.update(model, labelled, labelled_posterior)
    # Regularisers in a user's own networks. Every step has the unlabelled stream, so they count as part of its loss.
    for extra in model.losses:
        penalty, (total, count) = tf.reduce_sum(tf.cast(extra, tf.float32)), tallies["unlabelled_loss"]
        loss, tallies["unlabelled_loss"] = loss + penalty / replicas.count(), (total + penalty * count, count)
    return loss, tallies
