"""What a runtime is given to run."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone


class FeatureGraph(NamedTuple):
    """A backbone and its poolings, as TensorFlow operations.

    Attributes:
        features: [B, width], from the `backbone` or a copy of it, images [B, *size, 3] that it has resized, and
            whether the operations must be portable to LiteRT.
        cache_key: differs whenever the features would.
    """

    backbone: Backbone
    features: Callable[[Backbone, tf.Tensor, bool], tf.Tensor]
    width: int
    cache_key: str
