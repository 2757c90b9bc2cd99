"""A decoder for photos, which draws an object of the class and lays it over a background that ignores the class.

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

_FILTERS = (96, 64, 32, 16)
_HIDDEN = 256
_EMBEDDING = 64
# The background is a grid of colours with this side, enlarged.
_BACKGROUND_SIDE = 6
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
        self.image_shape = tuple(image_shape)
        self.style_size = style_size
        self.class_end = style_size + classes
        height, width, channels = image_shape
        doublings = int(np.clip(math.ceil(math.log2(max(height, width) / 4)), 2, 4))
        filters = _FILTERS[-doublings:]
        self.grid = (math.ceil(height / 2**doublings), math.ceil(width / 2**doublings), filters[0])
        seeds = iter(np.random.default_rng([seed, 1]).integers(2**31 - 1, size=16).tolist())

        def initializer(stddev: float) -> keras.Initializer:
            return keras.initializers.RandomNormal(stddev=stddev, seed=next(seeds))

        def dense(units: int, stddev: float, activation: str | None = None) -> keras.Layer:
            return keras.layers.Dense(units, activation, dtype="float32", kernel_initializer=initializer(stddev))

        # Saved weights go by these names and this order.
        self.embedding = dense(_EMBEDDING, 1)
        self.tuning = dense(2 * sum(filters[:-1]), 0)
        self.hidden = dense(_HIDDEN, 0.08, "silu")
        self.expand = dense(math.prod(self.grid), 0.05)
        convolutions = []
        for inputs, outputs in itertools.pairwise([*filters, channels + 1]):
            kernel_initializer = initializer((4 * inputs) ** -0.5)
            convolutions.append(Up(outputs, None, dtype=self.dtype_policy.name, kernel_initializer=kernel_initializer))
        self.convolutions = convolutions
        self.scene_hidden = dense(_HIDDEN // 2, style_size**-0.5, "silu")
        self.scene = dense(POSE_SIZE + channels + _LIGHTS + _BACKGROUND_SIDE**2 * channels, 0)
        self.built = True
        self.call(tf.zeros((1, style_size + classes + sites)))

    def call(self, codes: tf.Tensor) -> tf.Tensor:
        channels = self.image_shape[2]
        codes = tf.cast(codes, tf.float32)
        style = codes[:, : self.style_size]
        classes_and_sites = codes[:, self.style_size :]
        sites = codes[:, self.class_end :]

        scene = self.scene(self.scene_hidden(tf.concat([style, _SITE_GAIN * sites], 1)))
        pose, lights, background = tf.split(scene, [POSE_SIZE, channels + _LIGHTS, -1], 1)
        placed = place(self._draw_object(style, classes_and_sites), pose)
        colours, opacity_logits = tf.split(placed, [channels, 1], -1)
        tint, brightness, black = tf.split(lights[:, None, None], [channels, 1, 1], -1)
        # Black is -2 among the outputs.
        lit = tf.exp(0.3 * tint + 0.5 * brightness) * (colours + 2) + (0.4 * black - 2)

        background = tf.reshape(2 * background, (-1, _BACKGROUND_SIDE, _BACKGROUND_SIDE, channels))
        background = resizing.resized(background, self.image_shape[:2], "bilinear", portable=True)
        return background + tf.sigmoid(opacity_logits) * (lit - background)

    def _draw_object(self, style: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
        """Its colours and the logits of its opacity, [B, H, W, C + 1]."""
        joined = tf.concat([style[:, -_SHAPE_SIZE:], self.embedding(classes)], 1)
        features = tf.reshape(self.expand(self.hidden(joined)), (-1, *self.grid))
        # The class scales and shifts every channel (FiLM; Perez et al. 2018).
        modulation = self.tuning(classes)
        start = 0
        for convolution in self.convolutions[:-1]:
            end = start + 2 * features.shape[3]
            scale, shift = tf.split(tf.cast(4 * modulation[:, None, None, start:end], features.dtype), 2, -1)
            features = convolution(tf.nn.relu(features * (1 + scale) + shift))
            start = end
        drawn = tf.cast(self.convolutions[-1](tf.nn.relu(features)), tf.float32)
        # Repeated doubling overshoots some sizes.
        return drawn[:, : self.image_shape[0], : self.image_shape[1]]
