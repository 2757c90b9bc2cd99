"""Chooses the `tf.distribute` strategy, and lets the workers of a cluster agree."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ivvae_tf.core import replicas
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.lazy import keras, tf

STRATEGIES = ("auto", "one_device", "mirrored", "multi_worker")


@dataclasses.dataclass(frozen=True)
class Devices:
    """Where a run trains.

    Attributes:
        is_chief: whether this process is the one that reads and writes the run's folder.
        is_cluster: whether there are other processes.
    """

    strategy: tf.distribute.Strategy = dataclasses.field(default_factory=lambda: tf.distribute.get_strategy())
    is_chief: bool = True
    is_cluster: bool = False

    @classmethod
    def start(cls, name: str) -> Self:
        """It has to come before TensorFlow's first operation, and waits for all the workers of a cluster."""
        check_choice("strategy", name, STRATEGIES)
        if name == "multi_worker" or (name == "auto" and os.environ.get("TF_CONFIG")):
            _check_cluster()
            strategy = tf.distribute.MultiWorkerMirroredStrategy()
            return cls(strategy, strategy.extended.should_checkpoint, is_cluster=True)
        gpus = tf.config.list_logical_devices("GPU")
        if name == "mirrored" or (name == "auto" and gpus[1:]):
            return cls(tf.distribute.MirroredStrategy([d.name for d in gpus or tf.config.list_logical_devices("CPU")]))
        return cls()

    def suits_xla(self, model: keras.Model) -> bool:
        """Whether XLA should compile the whole step. On a CPU its convolutions are slow, and it cannot span devices."""
        is_one_gpu = bool(tf.config.get_visible_devices("GPU")) and self.strategy.num_replicas_in_sync == 1
        return is_one_gpu and all(layer.supports_jit for layer in model._flatten_layers())

    def from_chief(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The chief's arrays, on every worker. All have to call this, with the same shapes and types."""
        return self._total([array if self.is_chief else np.zeros_like(array) for array in arrays])

    def any(self, flag: bool) -> bool:
        """Whether any worker's flag is set. All have to call this."""
        return bool(self._total([np.array(flag, np.int64)])[0])

    def barrier(self) -> None:
        """Waits for all workers."""
        self.any(False)

    def _total(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        if not self.is_cluster:
            return arrays
        # One message. Float64 holds float32 and every count exactly.
        packed = np.concatenate([array.ravel() for array in arrays], dtype=np.float64)
        total = self.strategy.experimental_local_results(self._sum_over_workers(tf.constant(packed)))[0].numpy()
        parts = np.split(total, np.cumsum([array.size for array in arrays])[:-1])
        return [part.reshape(array.shape).astype(array.dtype) for part, array in zip(parts, arrays, strict=True)]

    @functools.cached_property
    def _sum_over_workers(self) -> Any:
        def from_first_devices(values: tf.Tensor) -> tf.Tensor:
            position = tf.distribute.get_replica_context().replica_id_in_sync_group
            is_first = position % len(self.strategy.extended.worker_devices) == 0
            return replicas.total(tf.where(is_first, values, tf.zeros_like(values)))

        return tf.function(lambda values: self.strategy.run(from_first_devices, (values,)), autograph=False)


def _check_cluster() -> None:
    example = '{"cluster": {"worker": ["node0:2222", "node1:2222"]}, "task": {"type": "worker", "index": 0}}'
    try:
        settings = json.loads(os.environ["TF_CONFIG"])
        settings["cluster"][settings["task"]["type"]][int(settings["task"]["index"])]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"Several workers need the variable TF_CONFIG, such as {example}; it is {os.environ.get('TF_CONFIG')!r}."
        ) from error
