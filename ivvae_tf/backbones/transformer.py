"""The pre-norm transformer block that every built-in network is made of, arranged to be quick on a CPU.

A block has six dense layers: query, key, value and output, and then two feed-forward ones. The scales and shifts of
its norms are folded into them.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import tensorflow as tf

from ivvae_tf.backbones.tokens import FLOAT32_SCOPE

LAYERS_A_BLOCK = 6
# The layers that add to the tokens. The others read them.
WRITING_LAYERS = (3, 5)


class Dense(NamedTuple):
    """A `kernel` [inputs, outputs] and a `bias` [outputs], as arrays or as variables."""

    kernel: tf.Tensor
    bias: tf.Tensor

    def scaled(self, scale: float | np.ndarray) -> "Dense":
        return Dense(self.kernel * scale, self.bias * scale)


class Checkpoint(Mapping[str, np.ndarray]):
    """The tensors that transformers has saved, without a `prefix` of their names. Each is read when it is asked for."""

    def __init__(self, files: Sequence[Path], prefix: str = "", dtype: type = np.float32) -> None:
        self._dtype = dtype
        self._places: dict[str, tuple[safetensors.safe_open, str]] = {}
        for file in files:
            opened = safetensors.safe_open(file, "numpy")
            stored_names = opened.keys()
            self._places |= {name.removeprefix(prefix): (opened, name) for name in stored_names}

    def __getitem__(self, name: str) -> np.ndarray:
        opened, stored_name = self._places[name]
        return opened.get_tensor(stored_name).astype(self._dtype, copy=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def dense(self, name: str, norm: str | None = None) -> Dense:
        """A linear layer, with the scale and the shift of any `norm` before it taken in."""
        kernel = self[f"{name}.weight"].T
        bias = self.get(f"{name}.bias", np.zeros(kernel.shape[1], self._dtype))
        if norm is None:
            return Dense(kernel, bias)
        return Dense(self[f"{norm}.weight"][:, None] * kernel, bias + self[f"{norm}.bias"] @ kernel)


def block(
    tokens: tf.Tensor,
    layers: Sequence[Dense],
    heads: int,
    activation: Callable[[tf.Tensor], tf.Tensor],
    float32_layers: Collection[int] = (),
) -> tf.Tensor:
    """The tokens [B, length, width] after one block. Its `float32_layers` stay so when the others become int8."""
    length, width = tokens.shape[1:]

    def dense(inputs: tf.Tensor, layer: int) -> tf.Tensor:
        kernel, bias = layers[layer]
        with tf.name_scope(FLOAT32_SCOPE if layer in float32_layers else "dense"):
            product = tf.matmul(tf.reshape(inputs, [-1, kernel.shape[0]]), kernel)
            # The reshape keeps oneDNN from fusing the product with what follows, which is slower with AVX2.
            return tf.reshape(product, [-1, length, kernel.shape[1]]) + bias

    def by_head(projected: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(projected, [-1, length, heads, width // heads]), [0, 2, 1, 3])

    inputs = standardise(tokens)
    query, key, value = (by_head(dense(inputs, layer)) for layer in range(3))
    mixed = tf.matmul(tf.nn.softmax(tf.matmul(query, key, transpose_b=True)), value)
    tokens += dense(tf.transpose(mixed, [0, 2, 1, 3]), 3)
    hidden = activation(dense(standardise(tokens), 4))
    return tokens + dense(hidden, 5)


def standardise(tokens: tf.Tensor) -> tf.Tensor:
    """Layer normalisation without its scale and shift."""
    centred = tokens - tf.reduce_mean(tokens, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-6)
