"""Gives each metric of `compile` the labels in the encoding that it expects: class ids, or one-hot rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from ivvae_tf.batches.streams import Labelled
from ivvae_tf.core.latents import ClassHead
from ivvae_tf.core.posterior import Posterior
from ivvae_tf.vae.autoencoder import Autoencoder

# Users' own metrics derive from these, so they say nothing of the encoding.
_BASE_CLASSES = ("Metric", "Mean", "Sum", "MeanMetricWrapper", "Loss", "LossFunctionWrapper", "KerasSaveable")


class _HeadMetric(NamedTuple):
    metric: keras.Metric
    head: ClassHead
    is_weighted: bool


def build(model: Autoencoder) -> None:
    """Makes the metrics' variables. Under a strategy, a replica may not make them."""
    container = _container(model)
    if container is None or container.built:
        return
    latents = model.latents
    ids = tf.zeros(1, tf.int32)
    probs = {head.name: tf.ones((1, head.size)) for head in latents.heads}
    with model.distribute_strategy.scope():
        container.build(latents.by_head([ids] * len(probs)), latents.by_head(list(probs.values())))
        # Some, such as `F1Score`, make their variables in their first update. This one leaves no count behind.
        with keras.StatelessScope():
            for metric, head, _ in _head_metrics(model):
                if _keras_name(metric):
                    metric.update_state(*_encoded(metric, ids, probs[head.name], was_one_hot=False))


def update(model: Autoencoder, labelled: Labelled, posterior: Posterior) -> None:
    """Adds a batch's labelled rows to every metric."""
    if _container(model) is None:
        return
    with tf.init_scope():
        build(model)
    probs_by_head = model.calibrated_probs(posterior)
    for metric, head, is_weighted in _head_metrics(model):
        index = model.latents.heads.index(head)
        # Keras's metrics would count the label -1 as a mistake.
        is_known = labelled.labels[:, index] >= 0
        ids = tf.boolean_mask(labelled.labels[:, index], is_known)
        probs = tf.boolean_mask(probs_by_head[index], is_known)
        weights = None
        if is_weighted and labelled.weights is not None:
            weights = tf.boolean_mask(labelled.weights[:, index], is_known)
        was_one_hot = head.name in model.one_hot_heads
        metric.update_state(*_encoded(metric, ids, probs, was_one_hot), sample_weight=weights)


def over_all_replicas(model: Autoencoder, logs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """A step's logs, with each metric read from the counts of all replicas. Within the step each sees only its own."""
    container = _container(model)
    if container is None or model.distribute_strategy.num_replicas_in_sync == 1:
        return logs
    return logs | container.result()


def _encoded(metric: keras.Metric, ids: tf.Tensor, probs: tf.Tensor, was_one_hot: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """The metric's `y_true` and `y_pred`, from class ids [B] and class probabilities [B, C]."""
    name = _keras_name(metric)
    one_hot = tf.one_hot(ids, probs.shape[-1])
    predicted_ids = tf.argmax(probs, -1, tf.int32)
    if name is None:
        # As in Keras, the user's own metric gets the encoding that the user gave.
        return one_hot if was_one_hot else ids, probs
    if name == "Accuracy":
        return ids, predicted_ids
    if isinstance(metric, keras.metrics.IoU) and name != "BinaryIoU":
        return ids if metric.sparse_y_true else one_hot, predicted_ids if metric.sparse_y_pred else probs
    return ids if name.lower().startswith("sparse") else one_hot, probs


def _keras_name(metric: keras.Metric) -> str | None:
    """That of the Keras class or function which computes the metric, or None if the user's own code does."""
    origins: list[Any] = list(type(metric).__mro__)
    if isinstance(metric, keras.metrics.MeanMetricWrapper):
        # It wraps a function, a `functools.partial` of one, or a loss.
        wrapped = getattr(metric._fn, "func", metric._fn)
        origins += [wrapped, *type(wrapped).__mro__]
    for origin in origins:
        name = getattr(origin, "__name__", None)
        if name and name not in _BASE_CLASSES and str(getattr(origin, "__module__", "")).startswith("keras."):
            return name
    return None


def _container(model: Autoencoder) -> Any:
    """What Keras keeps the metrics in, or None if `compile` was given none."""
    return getattr(model, "_compile_metrics", None)


def _head_metrics(model: Autoencoder) -> Iterator[_HeadMetric]:
    container = _container(model)
    heads = model.latents.heads
    # Keras holds the heads in an order of its own.
    order = container._flatten_y(model.latents.by_head(range(len(heads))))
    for is_weighted, groups in ((False, container._flat_metrics), (True, container._flat_weighted_metrics)):
        for index, group in zip(order, groups, strict=True):
            for metric in group.metrics if group else ():
                yield _HeadMetric(metric, heads[index], is_weighted)
