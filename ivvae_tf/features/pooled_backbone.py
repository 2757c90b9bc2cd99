"""One backbone with all the poolings that it offers."""

import dataclasses
import functools
import hashlib
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.backbones.tokens import Tokens
from ivvae_tf.features import hog, pooling
from ivvae_tf.features.graph import FeatureGraph
from ivvae_tf.features.pooling import LayerTokens
from ivvae_tf.features.runtimes import RUNTIMES, Runtime
from ivvae_tf.features.views import offered_views
from ivvae_tf.probe.pooled import Part, View

FLIPPED_AXES = {"flip_vertical": 1, "flip_horizontal": 2}
# A change to reading, resizing or pooling needs a new number, which starts new caches of features.
_VERSION = 4
# Several threads ask for a runtime at once, and only one should start it.
_STARTING = threading.Lock()


@dataclasses.dataclass(frozen=True, eq=False)
class PooledBackbone:
    """Its `position` among a model's backbones is that of its parts. They are averaged over the `flips`.

    Its `precision` names the runtime of `compute`. The operations of `tokens` and `pool` are always float32.
    """

    backbone: Backbone
    position: int = 0
    flips: tuple[str, ...] = ()
    precision: str = "float32"
    _runtimes: dict[str | Path | None, Runtime] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def views(self) -> dict[str, View]:
        return offered_views(self.backbone.network, self.position)

    @functools.cached_property
    def widths(self) -> dict[Part, int]:
        """Of every part, in the order in which `compute` gives them."""
        blank_hog = Tokens(None, tf.zeros((1, hog.CELLS**2, hog.DIRECTIONS)))
        blank_tokens = self.backbone.network.blank_tokens()
        widths = {}
        for view in self.views.values():
            for part in view.lengths:
                blank = blank_hog if part.layer is None else blank_tokens
                widths[part] = int(pooling.POOLINGS[part.pooling](blank).shape[1])
        return widths

    @property
    def width(self) -> int:
        return sum(self.widths.values())

    @property
    def detailed_side(self) -> int:
        return self.backbone.detailed_side

    @functools.cached_property
    def cache_key(self) -> str:
        """Differs whenever the features would."""
        poolings = [(part.pooling, part.layer) for part in self.widths]
        identity: tuple[object, ...] = (_VERSION, self.backbone.digest(), poolings, self.flips)
        if self.precision != "float32":
            identity += (self.precision,)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]

    def compute(self, images: Sequence[np.ndarray], cache_dir: str | Path | None = None) -> np.ndarray:
        """Every part, float32 [N, width], of uint8 images [H, W, 1 or 3] of any sizes. They may be read on demand.

        A runtime keeps its converted network in the cache.
        """
        with _STARTING:
            if cache_dir not in self._runtimes:
                graph = FeatureGraph(self.backbone, self._every_part, self.width, self.cache_key)
                self._runtimes[cache_dir] = RUNTIMES[self.precision](graph, cache_dir)
        return self._runtimes[cache_dir](images)

    def tokens(self, resized: tf.Tensor, parts: Collection[Part], portable: bool) -> LayerTokens:
        """What those parts are pooled from, for images [B, *size, 3] that the backbone has resized."""
        layers = sorted({part.layer for part in parts if part.layer is not None})
        tokens: dict[int | None, Tokens] = {}
        if layers:
            tokens.update(self.backbone.tokens(resized, layers, portable).items())
        if any(part.layer is None for part in parts):
            tokens[None] = Tokens(None, hog.histograms(resized))
        return tokens

    def pool(self, resized: tf.Tensor, parts: Collection[Part], portable: bool) -> dict[Part, tf.Tensor]:
        """Those parts, each [B, width] at unit length, as operations of a graph."""
        mirror_images = [resized]
        for flip in self.flips:
            mirror_images += [tf.reverse(images, [FLIPPED_AXES[flip]]) for images in mirror_images]
        passes = [self.tokens(images, parts, portable) for images in mirror_images]
        return {part: pooling.pool(passes, part) for part in parts}

    def _every_part(self, backbone: Backbone, resized: tf.Tensor, portable: bool) -> tf.Tensor:
        pooled = dataclasses.replace(self, backbone=backbone).pool(resized, self.widths, portable)
        return tf.concat(list(pooled.values()), -1)
