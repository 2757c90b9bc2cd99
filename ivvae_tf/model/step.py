"""One step of training or validation. `model.fit` and the commands' loop both take it."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from ivvae_tf.batches.streams import Batch
from ivvae_tf.core import replicas
from ivvae_tf.core.posterior import Posterior
from ivvae_tf.losses.tracking import Tally
from ivvae_tf.model.autoencoder import Autoencoder


def train(model: Autoencoder, batch: Batch) -> dict[str, tf.Tensor]:
    """Updates the weights, and returns the running means of the loss and its terms."""
    step = taken(model)
    with tf.GradientTape() as tape:
        loss, tallies = _loss(model, batch, step, training=True)
        loss = model.optimizer.scale_loss(loss)
    gradients = tape.gradient(loss, model.trainable_weights, unconnected_gradients="zero")
    # One kernel instead of hundreds of small ones. An XLA cluster may not span devices, and an eager step
    # would compile it every time.
    is_compiled = model.optimizer.built and not tf.distribute.has_strategy() and not tf.executing_eagerly()

    def update(gradients: list[tf.Tensor]) -> tf.Tensor:
        return _update(model, gradients)

    apply = tf.function(update, jit_compile=True, autograph=False) if is_compiled else update
    norm = apply([tf.convert_to_tensor(gradient) for gradient in gradients])
    return _logs(model, tallies | {"gradient_norm": (norm, 1.0)}, step + 1)


def test(model: Autoencoder, batch: Batch) -> dict[str, tf.Tensor]:
    step = taken(model)
    return _logs(model, _loss(model, batch, step, training=False)[1], tf.maximum(step, 1))


def taken(model: Autoencoder) -> tf.Tensor:
    """The number of steps so far, an int32 scalar."""
    optimizer = getattr(model, "optimizer", None)
    return tf.constant(0) if optimizer is None else tf.cast(optimizer.iterations, tf.int32)


def build_optimizer(model: Autoencoder) -> None:
    """Builds it beforehand. Built inside the first step, plain SGD makes `fit` skip a batch."""
    optimizer = getattr(model, "optimizer", None)
    if optimizer is not None and not optimizer.built:
        with model.distribute_strategy.scope():
            optimizer.build(model.trainable_weights)


def build_compiled_metrics(model: Autoencoder) -> None:
    """Makes the variables of the metrics given to `compile`. Under a strategy, a replica may not make them."""
    ids = model.latents.by_head([tf.zeros(1, tf.int32) for _ in model.latents.heads])
    probs = model.latents.by_head([tf.ones((1, size)) for size in model.latents.class_sizes])
    for metrics in _compiled_metrics(model):
        if not metrics.built:
            with model.distribute_strategy.scope():
                metrics.build(ids, probs)


def _compiled_metrics(model: Autoencoder) -> list[Any]:
    return [metric for metric in model.metrics if metric.name == "compile_metrics"]


def _update(model: Autoencoder, gradients: list[tf.Tensor]) -> tf.Tensor:
    """Applies this replica's gradients, and returns their norm."""
    if any(getattr(model.optimizer, kind, None) for kind in ("clipnorm", "global_clipnorm", "clipvalue")):
        # Keras clips before it sums over replicas, which would make the update depend on their number.
        gradients = [gradient / replicas.count() for gradient in replicas.total(gradients)]
    norm = replicas.total(tf.linalg.global_norm(gradients))
    # A broken step is reported through the logs, and must not reach the weights.
    gradients = [tf.where(tf.math.is_finite(norm), gradient, 0.0) for gradient in gradients]
    model.optimizer.apply(gradients, model.trainable_weights)
    return norm


def _logs(model: Autoencoder, tallies: Mapping[str, Tally], step: tf.Tensor) -> dict[str, tf.Tensor]:
    """Adds a step's tallies, and returns the running means of the terms that this kind of step has."""
    model.tracker.update_state(tallies, step)
    absent = set(model.tracker.names) - set(tallies)
    return {name: value for name, value in model.get_metrics_result().items() if name not in absent}


def _loss(model: Autoencoder, batch: Batch, step: tf.Tensor, training: bool) -> tuple[tf.Tensor, dict[str, Tally]]:
    """Eq. 21, negated, and its logs."""
    batch = batch.map_images(model.observe)
    labelled = batch.labelled
    # Noise is a function of the step, so that training resumes exactly. Validation draws from its
    # pixels instead, so that every epoch is judged on the same noise.
    counter = step if training else replicas.total(tf.reduce_sum(tf.cast(255 * batch.images.pixels, tf.int32)))
    seed = tf.stack([model.seed, counter])
    loss, tallies, judged = model.stream_loss(model, batch, tf.cast(step, tf.float32), seed, training)
    if labelled and judged and _compiled_metrics(model):
        _update_compiled_metrics(model, labelled.labels, judged)
    # Regularisers in a user's own networks.
    return loss + sum(tf.cast(extra, tf.float32) for extra in model.losses) / replicas.count(), tallies


def _update_compiled_metrics(model: Autoencoder, labels: Any, posterior: Posterior) -> None:
    # Keras's metrics would count the label -1 as a mistake.
    ids = tf.unstack(labels, axis=1)
    probs = [tf.boolean_mask(p, i >= 0) for p, i in zip(posterior.class_probs, ids, strict=True)]
    known = [tf.boolean_mask(i, i >= 0) for i in ids]
    model.compute_metrics(None, model.latents.by_head(known), model.latents.by_head(probs))
