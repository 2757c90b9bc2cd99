"""Lets each `tf.distribute` replica see the global batch. With one replica, all of it does nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ivvae_tf.core.lazy import tf


class Share(NamedTuple):
    """One replica's part of a global batch: the positions `rows` [B] among its `count` examples."""

    rows: tf.Tensor
    count: Any

    def of(self, tensors: Any) -> Any:
        """This replica's rows of tensors that cover the global batch."""
        return tensors if count() == 1 else tf.nest.map_structure(lambda part: tf.gather(part, self.rows), tensors)


def count() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def share(batch: tf.Tensor) -> Share:
    """Where this replica's `batch` lies in the global one."""
    size = length(batch)
    if count() == 1:
        return Share(tf.range(size), size)
    context = tf.distribute.get_replica_context()
    sizes = context.all_gather(tf.reshape(size, [1]), 0)
    start = tf.reduce_sum(sizes[: context.replica_id_in_sync_group])
    return Share(start + tf.range(size), tf.reduce_sum(sizes))


def gather(tensors: Any) -> Any:
    """The rows of all replicas, in order. Gradients flow back to the replica that made each row."""
    if count() == 1:
        return tensors
    context, parts = tf.distribute.get_replica_context(), tf.nest.flatten(tensors)
    rows = share(parts[0]).rows

    # TensorFlow's own gradient is right only when all replicas have equally many rows.
    @tf.custom_gradient
    def gathered(*own: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list[tf.Tensor]]]:
        def gradients(*whole: tf.Tensor) -> list[tf.Tensor]:
            return [tf.gather(part, rows) for part in total([tf.convert_to_tensor(part) for part in whole])]

        pairs = zip(context.all_gather(list(own), 0), own, strict=True)
        return [tf.ensure_shape(whole, [None, *part.shape[1:]]) for whole, part in pairs], gradients

    return tf.nest.pack_sequence_as(tensors, tf.nest.flatten(gathered(*parts)))


def total(tensors: Any) -> Any:
    """The sum over replicas."""
    return tensors if count() == 1 else tf.distribute.get_replica_context().all_reduce("sum", tensors)


def distributed(batches: tf.data.Dataset, strategy: tf.distribute.Strategy) -> Iterator[Any]:
    """Deals out the rows of each global batch, a nest of tensors, in order. Every worker makes the same batches.

    A replica passes its part through `received`.
    """
    parts = strategy.num_replicas_in_sync
    if parts == 1:
        return iter(batches)

    def of_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        own = parts // context.num_input_pipelines
        indices = tf.data.Dataset.from_tensor_slices(own * context.input_pipeline_id + tf.range(own))
        return batches.flat_map(lambda batch: indices.map(lambda index: flat(_part(batch, index, parts))))

    # A strategy looks for tensors in tuples and dicts, but not in other nests.
    def flat(part: Any) -> tuple[tf.Tensor, ...]:
        return tuple(tf.nest.flatten(part))

    nest = tf.nest.map_structure(lambda spec: spec if isinstance(spec, tf.TensorSpec) else (), batches.element_spec)
    return (tf.nest.pack_sequence_as(nest, part) for part in strategy.distribute_datasets_from_function(of_worker))


def sharded(batch: Any, strategy: tf.distribute.Strategy) -> Any:
    """As `distributed`, for one batch."""
    parts = strategy.num_replicas_in_sync
    batch = tf.nest.map_structure(lambda array: None if array is None else tf.convert_to_tensor(array), batch)
    if parts == 1:
        return batch

    def placed(*own: tf.Tensor) -> Any:
        return strategy.experimental_distribute_values_from_function(lambda on: own[on.replica_id_in_sync_group])

    return tf.nest.map_structure(placed, *(_part(batch, index, parts) for index in range(parts)))


def _part(batch: Any, index: Any, parts: int) -> Any:
    def rows(tensor: tf.Tensor | None) -> Any:
        if tensor is None:
            return ()  # A `tf.function` cannot take None for each replica.
        if not tensor.shape.rank:
            return tensor
        start, end = length(tensor) * index // parts, length(tensor) * (index + 1) // parts
        # Kernels refuse empty batches, so with fewer rows than replicas some rows count twice.
        return tensor[start : tf.maximum(end, start + 1)]

    return tf.nest.map_structure(rows, batch)


def received(part: Any) -> Any:
    """A replica's part of a `distributed` batch of named tuples, with None where the batch had it."""
    if not isinstance(part, tuple):
        return part
    return type(part)(*map(received, part)) if part else None


def length(batch: tf.Tensor) -> Any:
    """The size of the first axis: a Python number where it is known, so that later shapes stay static."""
    return tf.shape(batch)[0] if batch.shape[0] is None else batch.shape[0]


def read(variable: Any) -> np.ndarray:
    """The value of a variable on this process's first device, without waiting for any other."""
    variable = variable if isinstance(variable, tf.Variable) else variable.value
    return getattr(variable, "values", [variable])[0].numpy()
