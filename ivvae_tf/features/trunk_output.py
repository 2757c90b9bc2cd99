"""The output of a backbone's frozen trunk, which the cache keeps so that fine-tuning need not compute it again."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.features.graph import FeatureGraph
from ivvae_tf.features.runtimes import LazyRuntime

# A change to reading or resizing needs a new number, which starts new caches.
_VERSION = 1
_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)


@dataclasses.dataclass(frozen=True, eq=False)
class TrunkOutput:
    """A `FeatureSource`. Its `precision` names the runtime."""

    dtype = np.float16

    backbone: Backbone
    precision: str
    _runtime: LazyRuntime = dataclasses.field(default_factory=LazyRuntime, init=False, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.backbone.network.trunk_shape

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def detailed_side(self) -> int:
        return self.backbone.detailed_side

    @property
    def cache_key(self) -> str:
        identity = ("trunk", _VERSION, self.backbone.digest(), self.precision)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]

    def compute(self, images: Sequence[np.ndarray], cache_dir: str | Path | None = None) -> np.ndarray:
        """Float16 [N, width], of uint8 images [H, W, 1 or 3] of any sizes."""
        graph = FeatureGraph(self.backbone, self._flat_output, self.width, self.cache_key)
        output = self._runtime.start(graph, self.precision, cache_dir)(images)
        return output.clip(-_LARGEST_FLOAT16, _LARGEST_FLOAT16).astype(np.float16)

    def _flat_output(self, backbone: Backbone, resized: tf.Tensor, portable: bool) -> tf.Tensor:
        hidden = backbone.network.in_own_basis(backbone.trunk(resized, portable))
        return tf.reshape(hidden, [-1, self.width])
