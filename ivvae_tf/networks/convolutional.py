"""The paper's encoder and decoder (Figure S3), extended to any image shape."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.backbones import input_ranges
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.networks.convolutions import Down, Level, Up
from ivvae_tf.networks.names import NETWORKS

HIDDEN_UNITS = 256


@keras.saving.register_keras_serializable("ivvae_tf")
class Encoder(keras.Model):
    """Maps images [B, H, W, C] in 0-1 to the posterior's parameters, [B, outputs].

    Args:
        image_shape: (H, W, C).
        outputs: the size of the linear output layer.
        backbone: a Keras model or layer from images to features, to use in place of the paper's layers.
        network: "paper", or "deep" for wider layers with a 3×3 convolution among them.
        seed: of the initial weights.
        input_range: what the `backbone` takes: (black, white), "imagenet", "caffe", or "auto" to find that out.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        outputs: int,
        backbone: keras.Layer | None = None,
        network: str = "paper",
        seed: int = 0,
        input_range: str | Sequence[float] = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.image_shape, self.output_size, self.seed = tuple(image_shape), outputs, seed
        self.backbone, self.network = backbone, network
        layers = _Layers(network, np.random.default_rng([seed, 0]), self.dtype_policy.name)
        probe = tf.zeros((1, *image_shape))
        if backbone is None:
            self.convolutions = layers.encoding(image_shape)
            grid = _pyramid(image_shape)[1]
            self.hidden = layers.dense(grid[0] * grid[1] * self.convolutions[-1].filters, HIDDEN_UNITS, "relu")
            features = HIDDEN_UNITS
        else:
            features = math.prod(one_tensor("encoder", backbone(probe)).shape[1:])
            if input_range == "auto":
                input_range = input_ranges.encoder_range(backbone, image_shape)
            input_ranges.parse(input_range)  # A mistake in it is refused here, where Keras does not reword the error.
        self.input_range = input_range if isinstance(input_range, str) else tuple(input_range)
        self.linear = layers.dense(features, outputs, None)
        self(probe)

    def build(self, input_shape: Any) -> None:
        """Nothing to do: the constructor's trial call builds the layers."""

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self.backbone is not None:
            return self.linear(_flatten(self.backbone(self._in_input_range(images), training=training)))
        for convolution in self.convolutions:
            images = convolution(images, training=training)
        return self.linear(self.hidden(_flatten(images)))

    def _in_input_range(self, images: tf.Tensor) -> tf.Tensor:
        mean, stddev, bgr = input_ranges.parse(self.input_range)
        if self.image_shape[2] != 3:
            return (images - float(np.mean(mean))) / float(np.mean(stddev))
        images = (images - tf.cast(mean, images.dtype)) / tf.cast(stddev, images.dtype)
        return tf.reverse(images, [3]) if bgr else images

    def get_config(self) -> dict[str, Any]:
        return {
            **keras.Layer.get_config(self),
            "image_shape": self.image_shape,
            "outputs": self.output_size,
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "input_range": self.input_range,
            "network": self.network,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        backbone = keras.saving.deserialize_keras_object(config["backbone"])
        # An encoder that was stored without a range was trained on 0-1.
        input_range = keras.saving.deserialize_keras_object(config.get("input_range", [0, 1]))
        return cls(**{**config, "backbone": backbone, "input_range": input_range})


@keras.saving.register_keras_serializable("ivvae_tf")
class Decoder(keras.Model):
    """Maps latent codes [z; y] of shape [B, inputs] to pixel logits [B, H, W, C].

    Args:
        image_shape: (H, W, C).
        inputs: the style dimensions plus the classes of all heads.
        network: "paper", or "deep" for the same layers with He's initial weights.
        seed: of the initial weights.
    """

    def __init__(
        self, image_shape: Sequence[int], inputs: int, network: str = "paper", seed: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.image_shape, self.input_size, self.network, self.seed = tuple(image_shape), inputs, network, seed
        layers = _Layers(network, np.random.default_rng([seed, 1]), self.dtype_policy.name)
        self.grid = _pyramid(image_shape)[1]
        self.hidden = layers.dense(inputs, HIDDEN_UNITS, "relu")
        self.expand = layers.dense(HIDDEN_UNITS, math.prod(self.grid), "relu")
        self.convolutions = layers.decoding(image_shape)
        self(tf.zeros((1, inputs)))

    def build(self, input_shape: Any) -> None:
        """Nothing to do: the constructor's trial call builds the layers."""

    def call(self, codes: tf.Tensor) -> tf.Tensor:
        features = tf.reshape(self.expand(self.hidden(codes)), (-1, *self.grid))
        for convolution in self.convolutions:
            features = convolution(features)
        # Repeated doubling overshoots most sizes.
        height, width, _ = self.image_shape
        if features.shape[1:3] == (height, width):
            return features
        top, left = (features.shape[1] - height) // 2, (features.shape[2] - width) // 2
        return features[:, top : top + height, left : left + width]

    def get_config(self) -> dict[str, Any]:
        return {
            **keras.Layer.get_config(self),
            "image_shape": self.image_shape,
            "inputs": self.input_size,
            "network": self.network,
            "seed": self.seed,
        }


def one_tensor(kind: str, outputs: Any) -> tf.Tensor:
    """What a user's own network returned, checked."""
    if not tf.is_tensor(outputs):
        raise InputError(
            f"The {kind} must return one tensor; it returned a {type(outputs).__name__}. The model makes the "
            "distributions itself, from the encoder's features and the decoder's pixel logits."
        )
    return outputs


def _pyramid(image_shape: Sequence[int]) -> tuple[list[int], tuple[int, int, int]]:
    """The filters of as many halvings as bring the image to 4×4 or less, and the shape that they leave."""
    height, width, _ = image_shape
    depth = max(2, math.ceil(math.log2(max(height, width) / 4)))
    filters = [32, 32] + [64] * (depth - 2)
    return filters, (math.ceil(height / 2**depth), math.ceil(width / 2**depth), filters[-1])


@dataclasses.dataclass(frozen=True)
class _Layers:
    """Makes the layers of a network, with its initial weights."""

    network: str
    generator: np.random.Generator
    dtype: str

    def __post_init__(self) -> None:
        check_choice("network", self.network, NETWORKS)

    def encoding(self, image_shape: Sequence[int]) -> list[keras.Layer]:
        plan: list[tuple[type, int]] = [(Down, filters) for filters in _pyramid(image_shape)[0]]
        if self.network == "deep":
            plan[-2:] = [(Down, 48), (Level, 48), (Down, 64)]
        inputs = [image_shape[2], *(filters for _, filters in plan)]
        return [
            kind(filters, kernel_initializer=self._kernel(channels * (16 if kind is Down else 9)), dtype=self.dtype)
            for (kind, filters), channels in zip(plan, inputs, strict=False)
        ]

    def decoding(self, image_shape: Sequence[int]) -> list[keras.Layer]:
        *channels, _ = reversed([image_shape[2], *_pyramid(image_shape)[0]])
        # Each output pixel sees a quarter of the 4×4 kernel.
        plan = [*((a, b, "relu") for a, b in itertools.pairwise(channels)), (channels[-1], image_shape[2], None)]
        return [
            Up(b, activation, kernel_initializer=self._kernel(4 * a), dtype=self.dtype) for a, b, activation in plan
        ]

    def dense(self, inputs: int, units: int, activation: str | None) -> keras.Layer:
        kernel, bias = (keras.initializers.RandomUniform(-(inputs**-0.5), inputs**-0.5, self._seed()) for _ in range(2))
        if self.network != "paper" and activation:
            kernel = self._kernel(inputs)
        return keras.layers.Dense(units, activation, kernel_initializer=kernel, bias_initializer=bias, dtype=self.dtype)

    def _kernel(self, inputs: int) -> keras.Initializer:
        stddev = 0.02 if self.network == "paper" else math.sqrt(2 / inputs)
        return keras.initializers.RandomNormal(stddev=stddev, seed=self._seed())

    def _seed(self) -> int:
        return int(self.generator.integers(2**31 - 1))


def _flatten(features: tf.Tensor) -> tf.Tensor:
    return tf.reshape(features, (-1, math.prod(features.shape[1:])))
