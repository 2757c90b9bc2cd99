"""Classifiers that train a copy of the backbone, or of its tail, under a linear layer."""

import keras
import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.backbones.tokens import LAST_LAYER
from ivvae_tf.core.errors import InputError
from ivvae_tf.features.pooling import POOLINGS
from ivvae_tf.features.tuned.classifier import PixelClassifier, TunedClassifier
from ivvae_tf.features.views import default_weights


class _CopiedBackbone(TunedClassifier):
    def __init__(self, pretrained: Backbone, classes: int, side: int | None = None, seed: int = 0) -> None:
        super().__init__(pretrained, classes)
        self.backbone = pretrained.copy(side)
        token_width = pretrained.network.blank_tokens().patches.shape[2]
        width = token_width * len(default_weights(pretrained.network))
        self.class_kernel = self.add_weight((width, classes), "zeros", name="class_kernel")
        self.class_bias = self.add_weight((classes,), "zeros", name="class_bias")
        self.built = True

    def embed(self, prepared: tf.Tensor, portable: bool = True) -> tf.Tensor:
        """The last layer's pooled tokens [B, F], which the linear layer reads."""
        network = self.backbone.network
        tokens = network.tail(self._trunk_output(prepared, portable), [LAST_LAYER], portable)[LAST_LAYER]
        return tf.concat(
            [weight * POOLINGS[part.pooling](tokens) for part, weight in default_weights(network).items()], 1
        )

    def logits(self, prepared: tf.Tensor, portable: bool = True) -> tf.Tensor:
        return tf.matmul(self.embed(prepared, portable), self.class_kernel) + self.class_bias

    def _trunk_output(self, prepared: tf.Tensor, portable: bool) -> tf.Tensor:
        raise NotImplementedError


class TunedTail(_CopiedBackbone):
    """Trains the blocks after the trunk."""

    depth = "tail"

    def __init__(self, pretrained: Backbone, classes: int, side: int | None = None, seed: int = 0) -> None:
        super().__init__(pretrained, classes)

    @staticmethod
    def check_suits(pretrained: Backbone) -> None:
        if not pretrained.network.tail_weights:
            raise InputError(
                f"--finetune=tail trains the last blocks of a DINOv2, and {pretrained.source} has no such blocks. "
                "Choose head or all."
            )

    @property
    def tuned_weights(self) -> list[keras.Variable]:
        return [*self.backbone.network.tail_weights, self.class_kernel, self.class_bias]

    def _trunk_output(self, prepared: tf.Tensor, portable: bool) -> tf.Tensor:
        return prepared


class TunedBackbone(_CopiedBackbone, PixelClassifier):
    """Trains the whole backbone. Nothing is frozen but the resizing."""

    depth = "all"

    @property
    def resizer(self) -> Backbone:
        return self.backbone

    @property
    def tuned_weights(self) -> list[keras.Variable]:
        return [*self.backbone.learnable_weights, self.class_kernel, self.class_bias]

    @property
    def frozen_shape(self) -> tuple[int, ...]:
        return *self.backbone.size, 3

    def frozen_part(self, resized: tf.Tensor) -> tf.Tensor:
        return resized

    def _trunk_output(self, prepared: tf.Tensor, portable: bool) -> tf.Tensor:
        return self.backbone.trunk(prepared, portable)
