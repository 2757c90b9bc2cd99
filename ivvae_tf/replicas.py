"""Lets each `tf.distribute` replica see the global batch. With one replica, all of it does nothing."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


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
    sizes = gather(tf.reshape(size, [1]))
    start = tf.reduce_sum(sizes[: tf.distribute.get_replica_context().replica_id_in_sync_group])
    return Share(start + tf.range(size), tf.reduce_sum(sizes))


def gather(tensors: Any) -> Any:
    """The rows of all replicas, in order. Gradients flow back to the replica that made each row."""
    if count() == 1:
        return tensors
    context = tf.distribute.get_replica_context()
    return tf.nest.map_structure(lambda part: context.all_gather(part, 0), tensors)


def total(tensors: Any) -> Any:
    """The sum over replicas."""
    return tensors if count() == 1 else tf.distribute.get_replica_context().all_reduce("sum", tensors)


def length(batch: tf.Tensor) -> Any:
    """The size of the first axis: a Python number where it is known, so that later shapes stay static."""
    return tf.shape(batch)[0] if batch.shape[0] is None else batch.shape[0]


def read(variable: Any) -> np.ndarray:
    """The value of a Keras variable on this process's first device, without waiting for any other."""
    return getattr(variable.value, "values", [variable.value])[0].numpy()
