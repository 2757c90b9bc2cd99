"""DINOv2 (Oquab et al., arXiv:2304.07193), arranged to be quick on a CPU."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.backbones.tokens import FLOAT32_SCOPE, Tokens

# It costs 0.57 of what 224 pixels do. docs/results.md has the errors at both sizes.
SIDE = 182
_LAYERS_A_BLOCK = 6
# A block's layers that add to the tokens. The others read them.
_WRITING_LAYERS = (3, 5)
# Those of the first block. On smooth images, int8 would cost more there than in all the other layers together.
_FLOAT32_LAYERS = _WRITING_LAYERS
_LEAST_WEIGHTS_FOR_INT8 = 1_000_000


@keras.saving.register_keras_serializable("ivvae_tf")
class Dinov2(keras.layers.Layer):
    """A network for `Backbone`. Every norm's and layer's scale is folded into the matrix beside it."""

    has_class_token = True
    can_change_size = True

    def __init__(self, side: int, patch: int, width: int, hidden: int, heads: int, depth: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.side, self.patch, self.width = side, patch, width
        self.hidden, self.heads, self.depth = hidden, heads, depth
        self.length = 1 + (side // patch) ** 2
        self.embedding = self._zeros(patch * patch * 3, width)
        self.positions = self._zeros(self.length, width)
        # A block's query, key, value and output, then its two feed-forward layers.
        shapes = ([(width, width)] * 4 + [(width, hidden), (hidden, width)]) * depth
        self.kernels = [self._zeros(*shape) for shape in shapes]
        self.biases = [self._zeros(shape[1]) for shape in shapes]
        self.final_scale, self.final_shift = self._zeros(width), self._zeros(width)
        self._rotation: np.ndarray | None = None
        self.built = True

    @classmethod
    def from_checkpoint(
        cls, config: Mapping[str, Any], tensors: Mapping[str, np.ndarray], side: int = SIDE
    ) -> "Dinov2":
        """From the `config.json` and the tensors that Hugging Face's transformers saves."""
        stored = {name.removeprefix("dinov2."): np.asarray(value, np.float64) for name, value in tensors.items()}
        width, heads, depth = config["hidden_size"], config["num_attention_heads"], config["num_hidden_layers"]
        patch = config["patch_size"]
        side = min(side, config["image_size"]) // patch * patch
        network = cls(side, patch, width, int(width * config["mlp_ratio"]), heads, depth)
        projection = "embeddings.patch_embeddings.projection"
        network.embedding.assign(stored[f"{projection}.weight"].transpose(2, 3, 1, 0).reshape(-1, width))
        positions = stored["embeddings.position_embeddings"][0]
        first = positions[:1] + stored["embeddings.cls_token"][0]
        others = _resampled_grid(positions[1:], side // patch) + stored[f"{projection}.bias"]
        network.positions.assign(np.concatenate([first, others]))
        layers = [layer for n in range(depth) for layer in _folded(stored, f"encoder.layer.{n}", width // heads)]
        for kernel, bias, (kernel_value, bias_value) in zip(network.kernels, network.biases, layers, strict=True):
            kernel.assign(kernel_value)
            bias.assign(bias_value)
        network.final_scale.assign(stored["layernorm.weight"])
        network.final_shift.assign(stored["layernorm.bias"])
        return network

    @property
    def size(self) -> tuple[int, int]:
        return self.side, self.side

    @property
    def architecture(self) -> str:
        return f"DINOv2 with {self.heads} heads"

    @property
    def suits_int8(self) -> bool:
        return self.count_params() >= _LEAST_WEIGHTS_FOR_INT8

    @property
    def trunk_depth(self) -> int:
        """The first two thirds of the blocks."""
        return max(self.depth - math.ceil(self.depth / 3), 1)

    @property
    def trunk_shape(self) -> tuple[int, ...]:
        return self.length, self.width

    @property
    def trunk_layer(self) -> int:
        return self.trunk_depth - self.depth - 1

    @property
    def tail_weights(self) -> list[keras.Variable]:
        first = _LAYERS_A_BLOCK * self.trunk_depth
        return [*self.kernels[first:], *self.biases[first:]]

    def copy(self, side: int | None = None) -> "Dinov2":
        grid = max((side or self.side) // self.patch, 1)
        copied = Dinov2(grid * self.patch, self.patch, self.width, self.hidden, self.heads, self.depth)
        embedding, positions, *others = self.get_weights()
        positions = np.concatenate([positions[:1], _resampled_grid(positions[1:], grid)])
        copied.set_weights([embedding, positions, *others])
        return copied

    def in_own_basis(self, hidden: tf.Tensor) -> tf.Tensor:
        return hidden if self._rotation is None else tf.matmul(hidden, self._rotation.T)

    def for_int8(self) -> "Dinov2":
        """A copy that holds its tokens in a rotated basis, as in QuaRot (Ashkboos et al., arXiv:2404.00456).

        A few channels are ten times as large as the rest, and would use up the 256 levels. A rotation evens them out.
        """
        rotation = _rotation_about_diagonal(self.width)
        rotated = Dinov2(self.side, self.patch, self.width, self.hidden, self.heads, self.depth)
        rotated.set_weights(self.get_weights())
        for layer, (kernel, bias) in enumerate(zip(rotated.kernels, rotated.biases, strict=True)):
            if layer % _LAYERS_A_BLOCK in _WRITING_LAYERS:
                kernel.assign(kernel.numpy() @ rotation)
                bias.assign(bias.numpy() @ rotation)
            else:
                kernel.assign(rotation.T @ kernel.numpy())
        rotated.embedding.assign(self.embedding.numpy() @ rotation)
        rotated.positions.assign(self.positions.numpy() @ rotation)
        rotated._rotation = rotation
        return rotated

    def trunk(self, images: tf.Tensor, portable: bool = True) -> tf.Tensor:
        """The tokens [B, length, width] after the trunk's blocks, of standardised images [B, side, side, 3].

        Unless it has to be `portable` to LiteRT, it is about a tenth faster.
        """
        patches = tf.reshape(tf.nn.space_to_depth(images, self.patch), [-1, self.embedding.shape[0]])
        with tf.name_scope(FLOAT32_SCOPE):
            embedded = tf.reshape(tf.matmul(patches, self.embedding), [-1, self.length - 1, self.width])
        tokens = tf.pad(embedded, [[0, 0], [1, 0], [0, 0]]) + self.positions
        for block in range(self.trunk_depth):
            tokens = self._block(tokens, block, portable)
        return tokens

    def tail(self, hidden: tf.Tensor, layers: Sequence[int], portable: bool = True) -> dict[int, Tokens]:
        """The outputs of those blocks, each through the final norm. The earliest may be the trunk's last."""
        block_of_layer = {layer: range(self.depth)[layer] for layer in layers}
        outputs = {self.trunk_depth - 1: hidden}
        for block in range(self.trunk_depth, max(block_of_layer.values()) + 1):
            outputs[block] = self._block(outputs[block - 1], block, portable)
        tokens = {}
        for layer, block in block_of_layer.items():
            standardised = self.in_own_basis(_standardised(outputs[block]))
            normed = standardised * self.final_scale + self.final_shift
            tokens[layer] = Tokens(normed[:, 0], normed[:, 1:])
        return tokens

    def blank_tokens(self) -> Tokens:
        """Zeros in the shapes of one image's tokens."""
        return Tokens(tf.zeros((1, self.width)), tf.zeros((1, self.length - 1, self.width)))

    def get_config(self) -> dict[str, Any]:
        sizes = ("side", "patch", "width", "hidden", "heads", "depth")
        return {**super().get_config(), **{name: getattr(self, name) for name in sizes}}

    def _block(self, tokens: tf.Tensor, block: int, portable: bool) -> tf.Tensor:
        first = _LAYERS_A_BLOCK * block
        # Training may have dropped some tokens.
        length = tokens.shape[1]

        def dense(inputs: tf.Tensor, layer: int) -> tf.Tensor:
            kernel = self.kernels[first + layer]
            with tf.name_scope(FLOAT32_SCOPE if first + layer in _FLOAT32_LAYERS else "dense"):
                product = tf.matmul(tf.reshape(inputs, [-1, kernel.shape[0]]), kernel)
                # The reshape keeps oneDNN from fusing the product with what follows, which is slower with AVX2.
                return tf.reshape(product, [-1, length, kernel.shape[1]]) + self.biases[first + layer]

        inputs = _standardised(tokens)
        by_head = [-1, length, self.heads, self.width // self.heads]
        query, key, value = (tf.transpose(tf.reshape(dense(inputs, n), by_head), [0, 2, 1, 3]) for n in range(3))
        mixed = tf.matmul(tf.nn.softmax(tf.matmul(query, key, transpose_b=True)), value)
        tokens += dense(tf.transpose(mixed, [0, 2, 1, 3]), 3)
        hidden = dense(_standardised(tokens), 4)
        # GELU's two constants are in the kernels, but LiteRT knows the error function only as a part of GELU.
        activated = tf.nn.gelu(hidden * 2**0.5) * 2**0.5 if portable else hidden * (tf.math.erf(hidden) + 1)
        return tokens + dense(activated, 5)

    def _zeros(self, *shape: int) -> keras.Variable:
        return self.add_weight(shape=shape, initializer="zeros")


def _standardised(tokens: tf.Tensor) -> tf.Tensor:
    centred = tokens - tf.reduce_mean(tokens, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-6)


def _rotation_about_diagonal(width: int) -> np.ndarray:
    """A fixed random rotation [width, width]. It keeps a token's mean and variance, so it passes through the norms."""
    random = np.random.default_rng(0).normal(size=(2, width, width))
    random[:, :, 0] = 1
    # Two orthonormal bases whose first vector is the same.
    old_basis, new_basis = np.linalg.qr(random).Q
    return (old_basis @ new_basis.T).astype(np.float32)


def _folded(stored: Mapping[str, np.ndarray], block: str, head_size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The kernel and bias of a block's six layers, with the norms before them and the scales after them taken in."""

    def layer(name: str, norm: str | None, scale: Any = 1.0) -> tuple[np.ndarray, np.ndarray]:
        kernel, bias = stored[f"{block}.{name}.weight"].T, stored.get(f"{block}.{name}.bias", 0.0)
        if norm:
            bias = bias + stored[f"{block}.{norm}.bias"] @ kernel
            kernel = stored[f"{block}.{norm}.weight"][:, None] * kernel
        return kernel * scale, bias * scale

    last_kernel, last_bias = layer("mlp.fc2", None, stored[f"{block}.layer_scale2.lambda1"])
    return [
        layer("attention.attention.query", "norm1", head_size**-0.5),
        layer("attention.attention.key", "norm1"),
        layer("attention.attention.value", "norm1"),
        layer("attention.output.dense", None, stored[f"{block}.layer_scale1.lambda1"]),
        layer("mlp.fc1", "norm2", 0.5**0.5),
        (last_kernel * 0.5**0.5, last_bias),
    ]


def _resampled_grid(rows: np.ndarray, count: int) -> np.ndarray:
    """The rows of a square grid, resampled to `count` a side.

    The network was trained with PyTorch's cubic kernel (a = -0.75), which TensorFlow's resize does not offer.
    """
    old = round(len(rows) ** 0.5)
    centres = (np.arange(count) + 0.5) * old / count - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    cubic = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
    weights = np.einsum("nt,nto->no", cubic, np.eye(old)[taps.clip(0, old - 1)])
    return np.einsum("ia,jb,abw->ijw", weights, weights, rows.reshape(old, old, -1), optimize=True).reshape(
        count**2, -1
    )
