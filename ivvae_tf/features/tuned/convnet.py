"""A small convolutional network that trains from scratch on thumbnails, for classes that differ in fine outlines."""

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.batches import resizing
from ivvae_tf.features.tuned.classifier import PixelClassifier

_SIDE = 32
# Each block's filters, and whether it then halves the image.
_BLOCKS = ((24, True), (48, True), (96, False), (96, True))
_CONTRAST_WINDOW = 7
# Keeps the logarithm from amplifying the noise in black pixels.
_BLACK_LEVEL = 0.03
# Batch normalisation undoes a kernel's scale, so small kernels only make Adam's steps count for more.
_KERNEL_VARIANCE_SCALE = 0.32
_LOGIT_SCALE = 0.25
# A batch moves the running statistics by its size over this.
_AVERAGED_IMAGES = 500
_EPSILON = 1e-5


class SmallConvNet(PixelClassifier):
    """Local contrast normalisation, four convolutions with batch normalisation, and a linear layer."""

    depth = "convnet"

    def __init__(self, pretrained: Backbone, classes: int, side: int | None = None, seed: int = 0) -> None:
        super().__init__(pretrained, classes)
        self.blocks = []
        channels = 3
        grid_side = _SIDE
        block_seeds = np.random.default_rng(seed).integers(2**31 - 1, size=len(_BLOCKS))
        for (filters, halves), block_seed in zip(_BLOCKS, block_seeds, strict=True):
            self.blocks.append(ConvBlock(channels, filters, halves, int(block_seed)))
            channels = filters
            grid_side //= 2 if halves else 1
        self.class_kernel = self.add_weight((grid_side**2 * channels, classes), "zeros", name="class_kernel")
        self.class_bias = self.add_weight((classes,), "zeros", name="class_bias")
        self.built = True

    @property
    def frozen_shape(self) -> tuple[int, ...]:
        return _SIDE, _SIDE, 3

    @property
    def tuned_weights(self) -> list[keras.Variable]:
        of_blocks = [weight for block in self.blocks for weight in (block.kernel, block.scale, block.offset)]
        return [*of_blocks, self.class_kernel, self.class_bias]

    def frozen_part(self, resized: tf.Tensor) -> tf.Tensor:
        return resizing.resized(resized, (_SIDE, _SIDE), "bilinear", portable=True)

    def logits(self, prepared: tf.Tensor, portable: bool = True) -> tf.Tensor:
        return self._logits(prepared, training=False)

    def training_logits(self, prepared: tf.Tensor) -> tf.Tensor:
        return self._logits(prepared, training=True)

    def _logits(self, thumbnails: tf.Tensor, training: bool) -> tf.Tensor:
        hidden = normalise_contrast(thumbnails)
        for block in self.blocks:
            hidden = block.call(hidden, training)
        flat = tf.reshape(hidden, [-1, self.class_kernel.shape[0]])
        return _LOGIT_SCALE * (tf.matmul(flat, self.class_kernel) + self.class_bias)


class ConvBlock(keras.layers.Layer):
    """A 3×3 convolution, batch normalisation and a ReLU. Keras's normalisation is not fused, and slow on a CPU."""

    def __init__(self, channels: int, filters: int, halves: bool, seed: int) -> None:
        super().__init__(dtype="float32")
        self.halves = halves
        initializer = keras.initializers.VarianceScaling(_KERNEL_VARIANCE_SCALE, seed=seed)
        self.kernel = self.add_weight((3, 3, channels, filters), initializer, name="kernel")
        self.scale = self.add_weight((filters,), "ones", name="scale")
        self.offset = self.add_weight((filters,), "zeros", name="offset")
        self.mean = self.add_weight((filters,), "zeros", trainable=False, name="mean")
        self.variance = self.add_weight((filters,), "ones", trainable=False, name="variance")
        self.built = True

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        hidden = tf.nn.conv2d(inputs, self.kernel, 1, "SAME")
        if training:
            hidden, mean, variance = tf.compat.v1.nn.fused_batch_norm(hidden, self.scale, self.offset, epsilon=_EPSILON)
            rate = min(inputs.shape[0] / _AVERAGED_IMAGES, 1)
            self.mean.assign_add(rate * (mean - self.mean))
            self.variance.assign_add(rate * (variance - self.variance))
        else:
            hidden = tf.nn.batch_normalization(hidden, self.mean, self.variance, self.offset, self.scale, _EPSILON)
        if self.halves:
            hidden = tf.nn.max_pool2d(hidden, 2, 2, "VALID")
        return tf.nn.relu(hidden)


def normalise_contrast(images: tf.Tensor) -> tf.Tensor:
    """Images [B, H, W, C] in 0-1 as their local detail, which is about the same in any light."""
    log_levels = tf.math.log(images + _BLACK_LEVEL)
    detail = log_levels - _local_mean(log_levels)
    contrast = tf.sqrt(_local_mean(tf.square(detail)) + 1e-8)
    # Without the image's mean contrast, plain regions would show only their noise.
    floor = 0.5 * tf.reduce_mean(contrast, (1, 2), keepdims=True) + 1e-3
    return detail / (contrast + floor)


def _local_mean(images: tf.Tensor) -> tf.Tensor:
    """Over a window and all channels, [B, H, W, 1]."""
    grey = tf.reduce_mean(images, -1, keepdims=True)
    return tf.nn.avg_pool2d(tf.nn.avg_pool2d(grey, _CONTRAST_WINDOW, 1, "SAME"), 3, 1, "SAME")
