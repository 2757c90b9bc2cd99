"""Converts a backbone's graph to an int8 model for LiteRT, keeps that in the cache, and runs it."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow.lite.python.convert_phase import ConverterError

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.progress import log
from ivvae_tf.data.images import cache
from ivvae_tf.features.graph import FeatureGraph

_MODEL_KEY = b"model"
_STDERR = 2
# In a smaller network it pays to let the converter fold the factors around a kernel into it.
_LEAST_WEIGHTS_TO_WITHHOLD = 50_000_000


class Stream:
    """Runs a model on the calling thread alone, from one resized image [H, W, 3] to its features [width]."""

    def __init__(self, model: bytes) -> None:
        self._interpreter = Interpreter(model_content=model, num_threads=1)
        self._interpreter.allocate_tensors()
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._output = self._interpreter.get_output_details()[0]["index"]

    def __call__(self, resized: np.ndarray) -> np.ndarray:
        self._interpreter.set_tensor(self._input, resized[None])
        self._interpreter.invoke()
        return self._interpreter.get_tensor(self._output)[0]


def first_stream(model: bytes, backbone_name: str) -> Stream:
    """A stream that shows that the model runs. LiteRT announces its first one on stderr, whatever the log level."""
    try:
        with _silenced_stderr():
            return Stream(model)
    except (RuntimeError, ValueError) as error:
        raise _refusal(backbone_name, str(error)) from error


def int8_model(graph: FeatureGraph, cache_dir: str | Path | None) -> bytes:
    """The content of a `.tflite` file. The conversion takes seconds, so only the first use pays for it."""
    convert = functools.cache(lambda: _convert(graph))
    # The feature cache lies in the same folder, and warns if that cannot be written.
    with contextlib.suppress(cache.CacheError):
        table = cache.Table(cache.place(cache_dir, "int8 model", graph.cache_key).with_suffix(".network"))
        stored = table.get([_MODEL_KEY])
        if stored:
            return stored[_MODEL_KEY]
        table.put({_MODEL_KEY: convert()})
    return convert()


def _convert(graph: FeatureGraph) -> bytes:
    from ivvae_tf.features.quantisation import quantise  # LiteRT's schema is slow to import.

    log.info(f"Converting {graph.backbone.source} to int8. This is done once.")
    backbone = graph.backbone.for_int8()
    kernels = _withheld_kernels(backbone)

    def features(resized: tf.Tensor, *transposed: tf.Tensor) -> tf.Tensor:
        with keras.StatelessScope(list(zip(kernels.values(), map(tf.transpose, transposed), strict=True))):
            return graph.features(backbone, resized, True)

    inputs = [tf.TensorSpec([1, *backbone.size, 3], name="image")]
    inputs += [tf.TensorSpec(kernel.shape[::-1], name=name) for name, kernel in kernels.items()]
    traced = tf.function(features, inputs, autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced.get_concrete_function()], tf.Module())
    try:
        return quantise(converter.convert(), {name: kernel.numpy().T for name, kernel in kernels.items()})
    except ConverterError as error:
        # The converter's message goes on to list the whole graph.
        causes = [line.partition("error:")[2] for line in str(error).splitlines() if "error:" in line]
        raise _refusal(backbone.source, causes[0] if causes else str(error)) from error


def _withheld_kernels(backbone: Backbone) -> dict[str, keras.Variable]:
    """Those that the converter sees as inputs, by name. It would copy them as constants twenty times over."""
    if backbone.count_params() < _LEAST_WEIGHTS_TO_WITHHOLD:
        return {}
    return {f"kernel_{index}": weight for index, weight in enumerate(backbone.weights) if len(weight.shape) == 2}


def _refusal(backbone_name: str, cause: str) -> InputError:
    first_line = cause.strip().partition("\n")[0]
    return InputError(f"LiteRT cannot run {backbone_name} in int8 ({first_line}). Set backbone_precision to float32.")


@contextlib.contextmanager
def _silenced_stderr() -> Iterator[None]:
    with Path(os.devnull).open("wb") as nowhere:
        stderr = os.dup(_STDERR)
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr, _STDERR)
            os.close(stderr)
