"""The runtimes that run a frozen backbone over many images, by the precision of their features."""

import concurrent.futures
import math
import queue
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import joblib
import numpy as np
import tensorflow as tf
from PIL import Image

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.features import litert
from ivvae_tf.features.graph import FeatureGraph

_LARGE_IMAGES_AT_ONCE = 8
_GPU_BATCH = 64
# Larger batches fall out of a processor's cache, and are slower.
_CPU_BATCH = 4
# Several threads ask for a runtime at once, and only one should start it.
_STARTING = threading.Lock()


class Runtime(Protocol):
    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Float32 [N, width]. Only a few images are held at their own size at once.

        Several threads may call it, and it then goes from one call's images to the next without a pause.
        """


class TensorFlowRuntime:
    """In float32, on every GPU of this machine, or else on its processor."""

    def __init__(self, graph: FeatureGraph, cache_dir: str | Path | None) -> None:
        backbone = graph.backbone
        self._width = graph.width
        any_image = tf.TensorSpec([None, None, None], tf.uint8)
        self._resize = tf.function(backbone.resize_one, [any_image], autograph=False).get_concrete_function()
        first, *others = devices()
        self._replicas = [_trace_on(first, backbone, graph)]
        for device in others:
            with tf.device(device):
                copy = Backbone.from_config(backbone.get_config())
                copy.set_weights(backbone.get_weights())
            self._replicas.append(_trace_on(device, copy, graph))

        self._batch_size = math.ceil(_GPU_BATCH / len(self._replicas)) if has_gpu() else _CPU_BATCH
        # One batch is read while each device works on another. A GPU also has its next one on the way.
        batches_a_device = 2 if has_gpu() else 1
        self._batches = concurrent.futures.ThreadPoolExecutor(batches_a_device * len(self._replicas) + 1)
        self._readers = concurrent.futures.ThreadPoolExecutor(min(_core_count(), _LARGE_IMAGES_AT_ONCE))

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        features = np.empty((len(images), self._width), np.float32)

        def fill(start: int) -> None:
            rows = range(start, min(start + self._batch_size, len(images)))
            resized = tf.stack(list(self._readers.map(lambda row: self._resize(images[row]), rows)))
            replica = self._replicas[start // self._batch_size % len(self._replicas)]
            features[start : rows.stop] = replica(resized)

        list(self._batches.map(fill, range(0, len(images), self._batch_size)))
        return features


class LiteRtRuntime:
    """In int8, on the processor. Each core reads and computes one image at a time, so no image affects another."""

    def __init__(self, graph: FeatureGraph, cache_dir: str | Path | None) -> None:
        self._width = graph.width
        self._size = graph.backbone.size
        self._model = litert.int8_model(graph, cache_dir)
        self._cores = concurrent.futures.ThreadPoolExecutor(_core_count())
        self._reading = threading.Semaphore(_LARGE_IMAGES_AT_ONCE)
        self._idle_streams: queue.SimpleQueue[litert.Stream] = queue.SimpleQueue()
        self._idle_streams.put(litert.first_stream(self._model, graph.backbone.source))

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        features = np.empty((len(images), self._width), np.float32)

        def fill(row: int) -> None:
            with self._reading:
                resized = self._resize(images[row])
            stream = self._take_stream()
            features[row] = stream(resized)
            self._idle_streams.put(stream)

        list(self._cores.map(fill, range(len(images))))
        return features

    def _take_stream(self) -> litert.Stream:
        """Each stream holds a copy of the weights, so one is made only when all the others are busy."""
        try:
            return self._idle_streams.get_nowait()
        except queue.Empty:
            return litert.Stream(self._model)

    def _resize(self, image: np.ndarray) -> np.ndarray:
        """`Backbone.resize_one` in Pillow, which takes half the time and keeps to its own thread."""
        height, width = self._size
        resized = np.empty((height, width, image.shape[2]), np.float32)
        for channel in range(image.shape[2]):
            # As floats, because rounding to bytes would double the error of the features.
            levels = Image.fromarray(image[..., channel].astype(np.float32))
            resized[..., channel] = np.asarray(levels.resize((width, height), Image.Resampling.BICUBIC))
        return np.clip(resized / 255, 0, 1).repeat(3 // image.shape[2], 2)


RUNTIMES: dict[str, Callable[[FeatureGraph, str | Path | None], Runtime]] = {
    "float32": TensorFlowRuntime,
    "int8": LiteRtRuntime,
}


class LazyRuntime:
    """Starts a runtime when it is first needed, and again when the graph's weights or the cache folder have changed."""

    def __init__(self) -> None:
        self._started: dict[tuple[object, ...], Runtime] = {}

    def start(self, graph: FeatureGraph, precision: str, cache_dir: str | Path | None) -> Runtime:
        # TensorFlow reads the variables as they stand, and LiteRT has a copy.
        precision = "float32" if graph.backbone.trainable else precision
        key = (precision, graph.cache_key, cache_dir)
        with _STARTING:
            if key not in self._started:
                self._started = {key: RUNTIMES[precision](graph, cache_dir)}
            return self._started[key]


def fastest_precision(backbones: Sequence[Backbone]) -> str:
    """That of the fastest runtime on this machine which costs these networks no accuracy."""
    all_suit_int8 = all(backbone.network.suits_int8 for backbone in backbones)
    return "int8" if all_suit_int8 and not has_gpu() else "float32"


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def devices() -> list[str]:
    gpus = tf.config.get_visible_devices("GPU")
    return [f"/GPU:{number}" for number in range(len(gpus))] or ["/CPU:0"]


def _core_count() -> int:
    """Any limit on TensorFlow's threads, or else the cores that this process may use."""
    return tf.config.threading.get_intra_op_parallelism_threads() or joblib.cpu_count()


def _trace_on(device: str, backbone: Backbone, graph: FeatureGraph) -> Callable[[tf.Tensor], tf.Tensor]:
    def placed(resized: tf.Tensor) -> tf.Tensor:
        with tf.device(device):
            return graph.features(backbone, resized, False)

    traced = tf.function(placed, [tf.TensorSpec([None, *backbone.size, 3])], autograph=False)
    traced.get_concrete_function()
    return traced
