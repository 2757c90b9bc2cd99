"""The vision transformer (Dosovitskiy et al., arXiv:2010.11929) that DINOv2 and SigLIP share."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.backbones import transformer
from ivvae_tf.backbones.tokens import FLOAT32_SCOPE, Tokens
from ivvae_tf.backbones.transformer import LAYERS_A_BLOCK, WRITING_LAYERS, Checkpoint, Dense

_LEAST_WEIGHTS_FOR_INT8 = 1_000_000


class VisionTransformer(keras.layers.Layer):
    """A network for `Backbone`. A family of checkpoints adds its activation, its summary of an image, and a converter.

    Attributes:
        family: its name.
        leading_tokens: how many learnt tokens come before the patches.
    """

    family: ClassVar[str]
    leading_tokens: ClassVar[int]
    has_class_token = True
    can_change_size = True

    def __init__(self, side: int, patch: int, width: int, hidden: int, heads: int, depth: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.side = side
        self.patch = patch
        self.width = width
        self.hidden = hidden
        self.heads = heads
        self.depth = depth
        self.length = self.leading_tokens + (side // patch) ** 2
        self.embedding = self._zeros(patch * patch * 3, width)
        self.positions = self._zeros(self.length, width)
        shapes = ([(width, width)] * 4 + [(width, hidden), (hidden, width)]) * depth
        self.kernels = [self._zeros(*shape) for shape in shapes]
        self.biases = [self._zeros(shape[1]) for shape in shapes]
        self.final_scale = self._zeros(width)
        self.final_shift = self._zeros(width)
        self._rotation: np.ndarray | None = None
        self._add_summary_weights()
        self.built = True

    @property
    def size(self) -> tuple[int, int]:
        return self.side, self.side

    @property
    def architecture(self) -> str:
        return f"{self.family} with {self.heads} heads"

    @property
    def suits_int8(self) -> bool:
        return self.count_params() >= _LEAST_WEIGHTS_FOR_INT8

    @property
    def operations(self) -> int:
        """The floating-point operations of the blocks, for one image."""
        dense = 4 * self.width**2 + 2 * self.width * self.hidden
        attention = 2 * self.length * self.width
        return 2 * self.depth * self.length * (dense + attention)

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
        first = LAYERS_A_BLOCK * self.trunk_depth
        return [*self.kernels[first:], *self.biases[first:]]

    def copy(self, side: int | None = None) -> Self:
        grid = max((side or self.side) // self.patch, 1)
        copied = type(self)(grid * self.patch, self.patch, self.width, self.hidden, self.heads, self.depth)
        embedding, positions, *others = self.get_weights()
        leading, of_patches = np.split(positions, [self.leading_tokens])
        copied.set_weights([embedding, np.concatenate([leading, resample_grid(of_patches, grid)]), *others])
        return copied

    def in_own_basis(self, hidden: tf.Tensor) -> tf.Tensor:
        return hidden if self._rotation is None else tf.matmul(hidden, self._rotation.T)

    def for_int8(self) -> Self:
        """A copy that holds its tokens in a rotated basis, as in QuaRot (Ashkboos et al., arXiv:2404.00456).

        A few channels are ten times as large as the rest, and would use up the 256 levels. A rotation evens them out.
        """
        rotation = _rotation_about_diagonal(self.width)
        rotated = self.copy()
        for layer, (kernel, bias) in enumerate(zip(rotated.kernels, rotated.biases, strict=True)):
            if layer % LAYERS_A_BLOCK in WRITING_LAYERS:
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
            embedded = tf.matmul(patches, self.embedding)
            embedded = tf.reshape(embedded, [-1, self.length - self.leading_tokens, self.width])
        tokens = tf.pad(embedded, [[0, 0], [self.leading_tokens, 0], [0, 0]]) + self.positions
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
            standardised = self.in_own_basis(transformer.standardise(outputs[block]))
            normed = standardised * self.final_scale + self.final_shift
            tokens[layer] = Tokens(self._summary(normed), normed[:, self.leading_tokens :])
        return tokens

    def blank_tokens(self) -> Tokens:
        """Zeros in the shapes of one image's tokens."""
        return Tokens(tf.zeros((1, self.width)), tf.zeros((1, self.length - self.leading_tokens, self.width)))

    def get_config(self) -> dict[str, Any]:
        sizes = ("side", "patch", "width", "hidden", "heads", "depth")
        return {**super().get_config(), **{name: getattr(self, name) for name in sizes}}

    def _add_summary_weights(self) -> None:
        """Any that `_summary` needs."""

    def _activation(self, hidden: tf.Tensor, portable: bool) -> tf.Tensor:
        raise NotImplementedError

    def _summary(self, tokens: tf.Tensor) -> tf.Tensor:
        """The vector [B, width] that stands for the whole image, from a layer's normed tokens [B, length, width]."""
        raise NotImplementedError

    def _assign(self, stored: Checkpoint, projection: str, layers: Iterable[Dense], final_norm: str) -> None:
        """Takes the patches' `projection` and the `final_norm` by their stored names, and all the blocks' `layers`."""
        self.embedding.assign(stored[f"{projection}.weight"].transpose(2, 3, 1, 0).reshape(-1, self.width))
        for kernel, bias, layer in zip(self.kernels, self.biases, layers, strict=True):
            kernel.assign(layer.kernel)
            bias.assign(layer.bias)
        self.final_scale.assign(stored[f"{final_norm}.weight"])
        self.final_shift.assign(stored[f"{final_norm}.bias"])

    def _block(self, tokens: tf.Tensor, block: int, portable: bool) -> tf.Tensor:
        own = slice(LAYERS_A_BLOCK * block, LAYERS_A_BLOCK * (block + 1))
        layers = list(map(Dense, self.kernels[own], self.biases[own]))
        activation = functools.partial(self._activation, portable=portable)
        # On smooth images, int8 would cost more in the first block than in all the other layers together.
        float32_layers = WRITING_LAYERS if block == 0 else ()
        return transformer.block(tokens, layers, self.heads, activation, float32_layers)

    def _zeros(self, *shape: int) -> keras.Variable:
        return self.add_weight(shape=shape, initializer="zeros")


def resample_grid(rows: np.ndarray, count: int) -> np.ndarray:
    """The rows of a square grid, resampled to `count` a side.

    The networks were trained with PyTorch's cubic kernel (a = -0.75), which TensorFlow's resize does not offer.
    """
    old = round(len(rows) ** 0.5)
    centres = (np.arange(count) + 0.5) * old / count - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    cubic = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
    weights = np.einsum("nt,nto->no", cubic, np.eye(old)[taps.clip(0, old - 1)])
    grid = np.einsum("ia,jb,abw->ijw", weights, weights, rows.reshape(old, old, -1), optimize=True)
    return grid.reshape(count**2, -1)


def _rotation_about_diagonal(width: int) -> np.ndarray:
    """A fixed random rotation [width, width]. It keeps a token's mean and variance, so it passes through the norms."""
    random = np.random.default_rng(0).normal(size=(2, width, width))
    random[:, :, 0] = 1
    # Two orthonormal bases whose first vector is the same.
    old_basis, new_basis = np.linalg.qr(random).Q
    return (old_basis @ new_basis.T).astype(np.float32)
