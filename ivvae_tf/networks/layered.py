"""A decoder for photos, which draws an object of the class and lays it over a ground that knows nothing of the class.

A few thousand photos cannot teach convolutions every pose in every light for every class. So the style places, lights
and surrounds the object by fixed rules that all classes share, and the convolutions learn only what it looks like.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.batches import resizing
from ivvae_tf.networks.convolutions import Up
from ivvae_tf.networks.placement import POSE_SIZE, place

_FILTERS, _HIDDEN, _EMBEDDING, _GROUND = (96, 64, 32, 16), 256, 64, 6
# So many style dimensions reach the convolutions. With more, a class with few photos is drawn poorly in most styles.
_SHAPE_SIZE = 8
# Besides a gain for each channel there is one for all, and a shift of the black.
_LIGHTS = 2
# A one-hot vector would otherwise count for little beside a whole style.
_SITE_GAIN = 4


class LayeredDecoder(keras.Model):
    """Maps latent codes [z; y] to [B, H, W, C], the outputs that `detailed_laplace` takes.

    Args:
        image_shape: (H, W, C).
        style_size: J.
        classes: those of all heads together.
        sites: the length of the site code that follows them, or 0.
        seed: of the initial weights.
    """

    def __init__(
        self, image_shape: Sequence[int], style_size: int, classes: int, sites: int, seed: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.image_shape, self.style_size, self.class_end = tuple(image_shape), style_size, style_size + classes
        seeds = iter(np.random.default_rng([seed, 1]).integers(2**31 - 1, size=16).tolist())
        channels, doublings = image_shape[2], int(np.clip(math.ceil(math.log2(max(image_shape[:2]) / 4)), 2, 4))
        filters = _FILTERS[-doublings:]
        self.grid = (*(math.ceil(side / 2**doublings) for side in image_shape[:2]), filters[0])

        def start(stddev: float) -> dict[str, Any]:
            return {"kernel_initializer": keras.initializers.RandomNormal(stddev=stddev, seed=next(seeds))}

        def dense(units: int, stddev: float, activation: str | None = None) -> keras.Layer:
            return keras.layers.Dense(units, activation, dtype="float32", **start(stddev))

        self.embedding, self.tuning = dense(_EMBEDDING, 1), dense(2 * sum(filters[:-1]), 0)
        self.hidden, self.expand = dense(_HIDDEN, 0.08, "silu"), dense(math.prod(self.grid), 0.05)
        self.convolutions = [
            Up(outputs, None, dtype=self.dtype_policy.name, **start((4 * given) ** -0.5))
            for given, outputs in itertools.pairwise([*filters, channels + 1])
        ]
        self.scene_hidden = dense(_HIDDEN // 2, style_size**-0.5, "silu")
        self.scene = dense(POSE_SIZE + channels + _LIGHTS + _GROUND**2 * channels, 0)
        self.built = True
        self.call(tf.zeros((1, style_size + classes + sites)))

    def call(self, codes: tf.Tensor) -> tf.Tensor:
        channels, codes = self.image_shape[2], tf.cast(codes, tf.float32)
        style, classes = codes[:, : self.style_size], codes[:, self.style_size :]
        scene = self.scene(self.scene_hidden(tf.concat([style, _SITE_GAIN * codes[:, self.class_end :]], 1)))
        pose, lights, ground = tf.split(scene, [POSE_SIZE, channels + _LIGHTS, -1], 1)
        colours, opacity = tf.split(place(self._object(style, classes), pose), [channels, 1], -1)
        tint, brightness, black = tf.split(lights[:, None, None], [channels, 1, 1], -1)
        lit = tf.exp(0.3 * tint + 0.5 * brightness) * (colours + 2) + (0.4 * black - 2)
        ground = tf.reshape(2 * ground, (-1, _GROUND, _GROUND, channels))
        ground = resizing.resized(ground, self.image_shape[:2], "bilinear", portable=True)
        return ground + tf.sigmoid(opacity) * (lit - ground)

    def _object(self, style: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
        """Its colours and the logits of its opacity, [B, H, W, C + 1]. The class scales and shifts every channel."""
        joined = tf.concat([style[:, -_SHAPE_SIZE:], self.embedding(classes)], 1)
        features, tuning, start = (
            tf.reshape(self.expand(self.hidden(joined)), (-1, *self.grid)),
            self.tuning(classes),
            0,
        )
        for convolution in self.convolutions[:-1]:
            end = start + 2 * features.shape[3]
            scale, shift = tf.split(tf.cast(4 * tuning[:, None, None, start:end], features.dtype), 2, -1)
            features, start = convolution(tf.nn.relu(features * (1 + scale) + shift)), end
        drawn = tf.cast(self.convolutions[-1](tf.nn.relu(features)), tf.float32)
        # Repeated doubling overshoots some sizes.
        return drawn[:, : self.image_shape[0], : self.image_shape[1]]
