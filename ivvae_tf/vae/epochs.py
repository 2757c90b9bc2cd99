"""The loops of `fit`, `evaluate` and `predict`, around Keras's step functions and callbacks.

Keras's own loops pull each batch inside the graph. These hand it over from Python, so that a batch can be checked and
its labels kept as it goes by, and so that an epoch ends at its last step whatever `steps_per_execution` is.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.callbacks import CallbackList

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.streams import Batch
from ivvae_tf.core import replicas
from ivvae_tf.core.errors import InputError, check_integer
from ivvae_tf.networks.keras_version import refuse_keras_2
from ivvae_tf.vae import compiled_metrics
from ivvae_tf.vae.autoencoder import Autoencoder
from ivvae_tf.vae.fit_input import Feed

Logs = dict[str, float | np.ndarray]


def listed(callbacks: Any) -> list[keras.callbacks.Callback]:
    return callbacks.callbacks if isinstance(callbacks, CallbackList) else tf.nest.flatten(callbacks or [])


def callback_list(
    model: Autoencoder, callbacks: Any, verbose: int | str, feed: Feed, epochs: int | None = None
) -> CallbackList:
    """With Keras's progress bar and, if there are `epochs`, its history."""
    if isinstance(callbacks, CallbackList):
        return callbacks
    for callback in listed(callbacks):
        refuse_keras_2("callback", callback)
    parameters = {"verbose": verbose, "epochs": 1 if epochs is None else epochs, "steps": feed.steps}
    return CallbackList(
        listed(callbacks), add_history=epochs is not None, add_progbar=verbose != 0, model=model, **parameters
    )


def validated_epochs(frequency: int | Sequence[int], epochs: int) -> Sequence[int]:
    """Those that Keras's `validation_freq` stands for, counted from 1."""
    if isinstance(frequency, list | tuple | range):
        return frequency
    return range(0, epochs + 1, check_integer("validation_freq", frequency, 1))


def fit(
    model: Autoencoder,
    training: Feed,
    validation: Feed | None,
    validated: Sequence[int],
    epochs: range,
    callbacks: CallbackList,
    logs_every_weight: bool,
) -> None:
    model.stop_training = False
    logs = None
    callbacks.on_train_begin()
    # That is where `BackupAndRestore` leaves its epoch, which holds for this call alone.
    first_epoch = model._initial_epoch or epochs.start
    model._initial_epoch = None
    for epoch in range(first_epoch, epochs.stop):
        model.reset_metrics()
        callbacks.on_epoch_begin(epoch)
        epoch_logs = train(model, training.epoch(), callbacks, logs_every_weight)
        if not epoch_logs:
            break
        logs = epoch_logs
        if validation and epoch + 1 in validated:
            batches = validation.epoch()
            for name, value in test(model, batches, callbacks).items():
                logs[f"val_{name}"] = value
            # A callback may have stopped validation early, and the next must start at the first batch.
            for _ in batches:
                pass
        callbacks.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    if logs:
        model.optimizer.finalize_variable_values(model.trainable_weights)
    callbacks.on_train_end(logs)


def train(
    model: Autoencoder, batches: Iterator[Batch], callbacks: CallbackList, logs_every_weight: bool = False
) -> Logs:
    """Takes a step on each batch. The logs are the running means and the last step's weights, or none at all."""
    logs: Logs = {}
    for first, last, group in _executions(model, batches):
        callbacks.on_train_batch_begin(first)
        # A callback may have made a new trace necessary.
        model.make_train_function()
        step_logs = compiled_metrics.over_all_replicas(model, model.train_function(_sharded(model, group)))
        logs = model.tracker.measured(step_logs)
        last_step = int(replicas.read(model.weighting.steps)) - 1
        logs |= model.weighting.logs(last_step, fixed_too=logs_every_weight)
        callbacks.on_train_batch_end(last, logs)
        if model.stop_training:
            break
    return logs


def test(model: Autoencoder, batches: Iterator[Batch], callbacks: CallbackList) -> Logs:
    compiled_metrics.build(model)
    model.stop_evaluating = False
    callbacks.on_test_begin()
    model.reset_metrics()
    logs: Logs = {}
    for first, last, group in _executions(model, batches):
        callbacks.on_test_batch_begin(first)
        model.make_test_function()
        step_logs = compiled_metrics.over_all_replicas(model, model.test_function(_sharded(model, group)))
        # A batch with no label leaves the labelled means as they were.
        logs = logs | model.tracker.measured(step_logs, must_be_finite=False)
        callbacks.on_test_batch_end(last, logs)
        if model.stop_evaluating:
            break
    callbacks.on_test_end(logs)
    return logs


def predict(model: Autoencoder, batches: Iterator[ImageBatch], callbacks: CallbackList) -> Any:
    def concatenate(parts: Sequence[Any]) -> Any:
        return tf.nest.map_structure(lambda *arrays: np.concatenate(arrays), *parts)

    def predict_batch(images: ImageBatch) -> Any:
        # Every replica needs a row, so the batch is padded to a multiple of their number.
        count = len(images)
        replica_count = model.distribute_strategy.num_replicas_in_sync
        padded_count = math.ceil(count / replica_count) * replica_count
        padded = tf.nest.map_structure(lambda part: np.resize(part, (padded_count, *part.shape[1:])), images)
        probs = model.predict_function(list(_sharded(model, [padded])))
        return tf.nest.map_structure(lambda part: part.numpy()[:count], probs)

    model.make_predict_function()
    model.stop_predicting = False
    outputs = []
    callbacks.on_predict_begin()
    for first, last, group in _executions(model, batches):
        callbacks.on_predict_batch_begin(first)
        outputs.append(concatenate([predict_batch(images) for images in group]))
        callbacks.on_predict_batch_end(last, {"outputs": outputs[-1]})
        if model.stop_predicting:
            break
    callbacks.on_predict_end()
    return concatenate(outputs)


def check_compiled(model: Autoencoder, method: str) -> None:
    if not model.compiled:
        raise InputError(f'You must call `compile()` before `{method}()`, as in model.compile(optimizer="adam").')


def _executions(model: Autoencoder, batches: Iterator[Any]) -> Iterator[tuple[int, int, list[Any]]]:
    """The batches in groups of `steps_per_execution`, each with the numbers of its first and last."""
    first = 0
    while True:
        group = list(itertools.islice(batches, model.steps_per_execution))
        if not group:
            return
        yield first, first + len(group) - 1, group
        first += len(group)


def _sharded(model: Autoencoder, batches: Sequence[Any]) -> Iterator[Any]:
    return (replicas.sharded(batch, model.distribute_strategy) for batch in batches)
