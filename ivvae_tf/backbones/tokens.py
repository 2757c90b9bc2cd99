"""What a network gives at a layer, and what every network offers to a `Backbone`."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import keras
import tensorflow as tf

LAST_LAYER = -1
# A layer that is made within `tf.name_scope(FLOAT32_SCOPE)` stays in float32 when the others become int8.
FLOAT32_SCOPE = "kept_in_float32"


class Tokens(NamedTuple):
    """One layer's outputs for B images.

    Attributes:
        class_token: [B, width], or None if the network has none.
        patches: [B, P, width], a grid over the image, row by row.
    """

    class_token: tf.Tensor | None
    patches: tf.Tensor


class Network(Protocol):
    """A pretrained network in two parts. Only the trunk's output and the layers of the tail are ever pooled."""

    @property
    def depth(self) -> int:
        """How many layers give tokens."""

    @property
    def has_class_token(self) -> bool: ...

    @property
    def can_change_size(self) -> bool:
        """Whether a `copy` can take another side."""

    @property
    def suits_int8(self) -> bool:
        """Whether int8 is known to cost it no accuracy, and saves more time than the conversion takes."""

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of its input."""

    @property
    def architecture(self) -> str:
        """Whatever decides its outputs besides the weights and the size."""

    @property
    def trunk_shape(self) -> tuple[int, ...]:
        """That of the trunk's output for one image."""

    @property
    def trunk_layer(self) -> int:
        """The layer whose tokens `tail` gives without further work. It counts from the end."""

    @property
    def tail_weights(self) -> list[keras.Variable]:
        """Those that the trunk's output goes through."""

    def copy(self, side: int | None = None) -> "Network":
        """With weights of its own, and with an input of that `side` if the network can change it."""

    def in_own_basis(self, hidden: tf.Tensor) -> tf.Tensor:
        """The trunk's output as it would be without `for_int8`."""

    def for_int8(self) -> "Network":
        """A network with the same tokens, arranged to lose as little as it can when its layers become int8."""

    def trunk(self, images: tf.Tensor, portable: bool = True) -> tf.Tensor:
        """The early layers' output for standardised images [B, *size, 3]."""

    def tail(self, hidden: tf.Tensor, layers: Sequence[int], portable: bool = True) -> dict[int, Tokens]:
        """The tokens at those layers, which are indexed as a list is, from the trunk's output."""

    def blank_tokens(self) -> Tokens:
        """Zeros in the shapes of one image's tokens."""
