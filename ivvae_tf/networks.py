"""The paper's encoder and decoder (Figure S3), extended to any image shape."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.convolutions import Down, Up

HIDDEN_UNITS = 256


@keras.saving.register_keras_serializable("ivvae_tf")
class Encoder(keras.Model):
    """Maps images [B, H, W, C] in 0-1 to the posterior's parameters, [B, outputs].

    Args:
        image_shape: (H, W, C).
        outputs: the size of the linear output layer.
        backbone: a Keras model or layer from images to features, to use in place of the paper's layers.
        seed: of the initial weights.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        outputs: int,
        backbone: keras.Layer | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.image_shape, self.output_size, self.seed = tuple(image_shape), outputs, seed
        self.backbone = backbone
        seeds, dtype = _seeds(seed, 0), self.dtype_policy.name
        probe = tf.zeros((1, *image_shape))
        if backbone is None:
            filters, grid = _pyramid(image_shape)
            self.convolutions = [Down(count, next(seeds), dtype) for count in filters]
            self.hidden = _dense(math.prod(grid), HIDDEN_UNITS, "relu", seeds, dtype)
            features = HIDDEN_UNITS
        else:
            features = math.prod(backbone(probe).shape[1:])
        self.linear = _dense(features, outputs, None, seeds, dtype)
        self(probe)

    def build(self, input_shape: Any) -> None:
        """Nothing to do: the constructor's trial call builds the layers."""

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self.backbone is not None:
            return self.linear(_flatten(self.backbone(images, training=training)))
        for convolution in self.convolutions:
            images = convolution(images, training=training)
        return self.linear(self.hidden(_flatten(images)))

    def get_config(self) -> dict[str, Any]:
        return {
            **keras.Layer.get_config(self),
            "image_shape": self.image_shape,
            "outputs": self.output_size,
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "backbone": keras.saving.deserialize_keras_object(config["backbone"])})


@keras.saving.register_keras_serializable("ivvae_tf")
class Decoder(keras.Model):
    """Maps latent codes [z; y] of shape [B, inputs] to pixel logits [B, H, W, C].

    Args:
        image_shape: (H, W, C).
        inputs: the style dimensions plus the classes of all heads.
        seed: of the initial weights.
    """

    def __init__(self, image_shape: Sequence[int], inputs: int, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.image_shape, self.input_size, self.seed = tuple(image_shape), inputs, seed
        seeds, dtype = _seeds(seed, 1), self.dtype_policy.name
        filters, self.grid = _pyramid(image_shape)
        self.hidden = _dense(inputs, HIDDEN_UNITS, "relu", seeds, dtype)
        self.expand = _dense(HIDDEN_UNITS, math.prod(self.grid), "relu", seeds, dtype)
        self.convolutions = [
            *(Up(count, "relu", next(seeds), dtype) for count in reversed(filters[:-1])),
            Up(image_shape[2], None, next(seeds), dtype),
        ]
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
            "seed": self.seed,
        }


def _pyramid(image_shape: Sequence[int]) -> tuple[list[int], tuple[int, int, int]]:
    """The filters of as many halvings as bring the image to 4×4 or less, and the shape that they leave."""
    height, width, _ = image_shape
    depth = max(2, math.ceil(math.log2(max(height, width) / 4)))
    filters = [32, 32] + [64] * (depth - 2)
    return filters, (math.ceil(height / 2**depth), math.ceil(width / 2**depth), filters[-1])


def _dense(inputs: int, units: int, activation: str | None, seeds: Iterator[int], dtype: str) -> keras.Layer:
    limit = 1 / math.sqrt(inputs)
    return keras.layers.Dense(
        units,
        activation,
        kernel_initializer=keras.initializers.RandomUniform(-limit, limit, next(seeds)),
        bias_initializer=keras.initializers.RandomUniform(-limit, limit, next(seeds)),
        dtype=dtype,
    )


def _flatten(features: tf.Tensor) -> tf.Tensor:
    return tf.reshape(features, (-1, math.prod(features.shape[1:])))


def _seeds(seed: int, network: int) -> Iterator[int]:
    generator = np.random.default_rng([seed, network])
    return (int(generator.integers(2**31 - 1)) for _ in itertools.count())
