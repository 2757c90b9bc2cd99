"""A pretrained network, with the resizing and the normalisation that it expects."""

import hashlib
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

# Keras must know the networks to load a model that holds one.
from ivvae_tf.backbones import dinov2, keras_networks, siglip  # noqa: F401
from ivvae_tf.backbones.tokens import LAST_LAYER, Network, Tokens
from ivvae_tf.batches import resizing


@keras.saving.register_keras_serializable("ivvae_tf")
class Backbone(keras.layers.Layer):
    """Maps images [B, H, W, 1 or 3] of any size, from 0 to 1, to the last layer's patch tokens [B, P, width].

    It is frozen until `trainable` is set, and computes in float32 under any policy. `load` makes one.

    Args:
        network: gives the tokens of standardised images.
        source: the name that `load` was given.
        mean: the network takes images less this,
        stddev: and over this.
    """

    def __init__(
        self, network: Network, source: str, mean: npt.ArrayLike, stddev: npt.ArrayLike, **kwargs: Any
    ) -> None:
        # TensorFlow skips a setting that is unchanged, and only the setter reaches the network.
        trainable = kwargs.pop("trainable", False)
        super().__init__(**{**kwargs, "dtype": "float32"})
        self._digest: str | None = None
        self.network = network
        self.source = source
        self.mean = np.array(mean, np.float32)
        self.stddev = np.array(stddev, np.float32)
        self.trainable = trainable
        self.built = True

    @keras.layers.Layer.trainable.setter
    def trainable(self, value: bool) -> None:
        keras.layers.Layer.trainable.fset(self, value)
        self._digest = None

    def load_own_variables(self, store: Any) -> None:
        self._digest = None

    @property
    def size(self) -> tuple[int, int]:
        """The height and width at which the network sees an image."""
        return self.network.size

    @property
    def detailed_side(self) -> int:
        """A large JPEG is decoded at a fraction of its size, with sides of at least this."""
        return 2 * max(self.size)

    @property
    def learnable_weights(self) -> list[keras.Variable]:
        """Those that would train if it were trainable. A batch normalisation's statistics are not among them."""
        return [weight for layer in self._flatten_layers() for weight in layer._trainable_variables]

    def digest(self) -> str:
        """A hash of everything that decides the tokens. It is not kept up to date while the backbone is trainable."""
        self._digest = self._digest or self._compute_digest()
        return self._digest

    def _compute_digest(self) -> str:
        digest = hashlib.sha256(repr((self.network.architecture, self.size)).encode())
        for values in (self.mean, self.stddev, *self.weights):
            digest.update(np.asarray(values).tobytes())
        return digest.hexdigest()[:24]

    def for_int8(self) -> "Backbone":
        """The same function, arranged to lose as little as it can when its layers become int8."""
        return Backbone(self.network.for_int8(), self.source, self.mean, self.stddev)

    def copy(self, side: int | None = None) -> "Backbone":
        """A frozen one with weights of its own. If the network allows it, the copy sees images at that `side`."""
        return Backbone(self.network.copy(side), self.source, self.mean, self.stddev)

    def resize(self, images: tf.Tensor, portable: bool = True) -> tf.Tensor:
        """Images [B, H, W, 1 or 3], uint8 or from 0 to 1, as [B, *size, 3] from 0 to 1.

        `portable` keeps to operations that LiteRT has, which are slower.
        """
        images = tf.convert_to_tensor(images)
        white = 255 if images.dtype.is_integer else 1
        levels = resizing.resized(images, self.size, "bicubic", portable=portable) / white
        coloured = tf.clip_by_value(levels, 0.0, 1.0) + tf.zeros(3)
        return tf.ensure_shape(coloured, [None, *self.size, 3])

    def resize_one(self, image: tf.Tensor) -> tf.Tensor:
        """As `resize`, for one image [H, W, 1 or 3]."""
        return self.resize(tf.convert_to_tensor(image)[None], portable=False)[0]

    def trunk(self, resized: tf.Tensor, portable: bool = True) -> tf.Tensor:
        """The output of the network's early layers, for images that `resize` gave."""
        return self.network.trunk((resized - self.mean) / self.stddev, portable)

    def tokens(
        self, resized: tf.Tensor, layers: Sequence[int] = (LAST_LAYER,), portable: bool = True
    ) -> dict[int, Tokens]:
        """The tokens at each of the `layers`, from one pass over images that `resize` gave."""
        return self.network.tail(self.trunk(resized, portable), layers, portable)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self.tokens(self.resize(images))[LAST_LAYER].patches

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape[0], *self.network.blank_tokens().patches.shape[1:]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "network": keras.saving.serialize_keras_object(self.network),
            "source": self.source,
            "mean": self.mean.tolist(),
            "stddev": self.stddev.tolist(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Backbone":
        return cls(**{**config, "network": keras.saving.deserialize_keras_object(config["network"])})
