"""Runs a frozen backbone over many images, with reading and resizing overlapped."""

import concurrent.futures
import math
import os
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone

# From a backbone, images [B, *size, 3] that it has resized, and whether the graph must be portable, to [B, width].
Graph = Callable[[Backbone, tf.Tensor, bool], tf.Tensor]

_LARGE_IMAGES_AT_ONCE = 4
_GPU_BATCH = 64
# Larger batches fall out of a processor's cache, and are slower.
_CPU_BATCH = 4


class TensorFlowRuntime:
    """In float32, on every GPU of this machine, or else on its processor."""

    def __init__(self, backbone: Backbone, graph: Graph, width: int) -> None:
        self._width = width
        any_image = tf.TensorSpec([None, None, None], tf.uint8)
        self._resize = tf.function(backbone.resize_one, [any_image], autograph=False).get_concrete_function()
        first, *others = devices()
        self._replicas = [_trace_on(first, backbone, graph)]
        for device in others:
            with tf.device(device):
                copy = Backbone.from_config(backbone.get_config())
                copy.set_weights(backbone.get_weights())
            self._replicas.append(_trace_on(device, copy, graph))

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Float32 [N, width]. Only a few images are held at their own size at once."""
        has_gpu = bool(tf.config.get_visible_devices("GPU"))
        batch_size = math.ceil(_GPU_BATCH / len(self._replicas)) if has_gpu else _CPU_BATCH
        features = np.empty((len(images), self._width), np.float32)
        readers = concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _LARGE_IMAGES_AT_ONCE))

        def fill(start: int) -> None:
            rows = range(start, min(start + batch_size, len(images)))
            resized = tf.stack(list(readers.map(lambda row: self._resize(images[row]), rows)))
            replica = self._replicas[start // batch_size % len(self._replicas)]
            features[start : rows.stop] = replica(resized)

        # One batch is read while each device works on another.
        with readers, concurrent.futures.ThreadPoolExecutor(len(self._replicas) + 1) as batches:
            list(batches.map(fill, range(0, len(images), batch_size)))
        return features


def devices() -> list[str]:
    gpus = tf.config.get_visible_devices("GPU")
    return [f"/GPU:{number}" for number in range(len(gpus))] or ["/CPU:0"]


def _trace_on(device: str, backbone: Backbone, graph: Graph) -> Callable[[tf.Tensor], tf.Tensor]:
    def placed(resized: tf.Tensor) -> tf.Tensor:
        with tf.device(device):
            return graph(backbone, resized, False)

    traced = tf.function(placed, [tf.TensorSpec([None, *backbone.size, 3])], autograph=False)
    traced.get_concrete_function()
    return traced
