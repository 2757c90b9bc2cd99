"""One backbone with all the poolings that it offers."""

import dataclasses
import functools
import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.backbones.tokens import Tokens
from ivvae_tf.features import hog, pooling, proportions
from ivvae_tf.features.graph import FeatureGraph
from ivvae_tf.features.pooling import LayerTokens
from ivvae_tf.features.runtimes import LazyRuntime
from ivvae_tf.features.views import offered_views
from ivvae_tf.probe.pooled import Part, View

FLIPPED_AXES = {"flip_vertical": 1, "flip_horizontal": 2}
# A change to reading, resizing or pooling needs a new number, which starts new caches of features.
_VERSION = 4


@dataclasses.dataclass(frozen=True, eq=False)
class PooledBackbone:
    """Its `position` among a model's backbones is that of its parts. They are averaged over the `flips`.

    Its `precision` names the runtime of `compute`. The operations of `tokens` and `pool` are always float32.
    """

    dtype = np.float32

    backbone: Backbone
    position: int = 0
    flips: tuple[str, ...] = ()
    precision: str = "float32"
    _runtime: LazyRuntime = dataclasses.field(default_factory=LazyRuntime, init=False, repr=False)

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
            for part in _from_tokens(view.lengths):
                blank = blank_hog if part.layer is None else blank_tokens
                widths[part] = int(pooling.POOLINGS[part.pooling](blank).shape[1])
        if "proportions" in self.views:
            widths[proportions.PART] = proportions.WIDTH
        return widths

    @property
    def width(self) -> int:
        return sum(self.widths.values())

    @property
    def detailed_side(self) -> int:
        return self.backbone.detailed_side

    @property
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
        network_width = sum(self.widths[part] for part in _from_tokens(self.widths))
        graph = FeatureGraph(self.backbone, self._every_part, network_width, self.cache_key)
        measured = _MeasuredImages(images)
        features = self._runtime.start(graph, self.precision, cache_dir)(measured)
        if proportions.PART not in self.widths:
            return features
        return np.hstack([features, proportions.encode(measured.aspect_ratios)])

    def tokens(self, resized: tf.Tensor, parts: Collection[Part], portable: bool) -> LayerTokens:
        """What those parts are pooled from, for images [B, *size, 3] that the backbone has resized."""
        layers = sorted({part.layer for part in parts if part.layer is not None})
        tokens: dict[int | None, Tokens] = {}
        if layers:
            tokens.update(self.backbone.tokens(resized, layers, portable).items())
        if any(part.layer is None for part in _from_tokens(parts)):
            tokens[None] = Tokens(None, hog.histograms(resized))
        return tokens

    def pool(self, resized: tf.Tensor, parts: Collection[Part], portable: bool) -> dict[Part, tf.Tensor]:
        """Those parts, each [B, width] at unit length, as operations of a graph. Resized images have no proportions."""
        mirror_images = [resized]
        for flip in self.flips:
            mirror_images += [tf.reverse(images, [FLIPPED_AXES[flip]]) for images in mirror_images]
        passes = [self.tokens(images, parts, portable) for images in mirror_images]
        return {part: pooling.pool(passes, part) for part in _from_tokens(parts)}

    def _every_part(self, backbone: Backbone, resized: tf.Tensor, portable: bool) -> tf.Tensor:
        pooled = dataclasses.replace(self, backbone=backbone).pool(resized, self.widths, portable)
        return tf.concat(list(pooled.values()), -1)


class _MeasuredImages(Sequence[np.ndarray]):
    """Notes each image's width over its height as it is read, so that none is decoded twice."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self._images = images
        self.aspect_ratios = np.ones(len(images), np.float32)

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        image = self._images[index]
        self.aspect_ratios[index] = image.shape[1] / image.shape[0]
        return image


def _from_tokens(parts: Collection[Part]) -> list[Part]:
    return [part for part in parts if part != proportions.PART]
