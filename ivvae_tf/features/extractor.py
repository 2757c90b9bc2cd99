"""The feature extractor: a model's frozen backbones, and the fusion of their pooled features."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf import backbones
from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.batches.augment import Augmentation
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.progress import progress_bar
from ivvae_tf.data.images.originals import Originals
from ivvae_tf.features.cache import cached_features
from ivvae_tf.features.pooled_backbone import FLIPPED_AXES, PooledBackbone
from ivvae_tf.features.runtimes import RUNTIMES, fastest_precision
from ivvae_tf.features.views import default_weights
from ivvae_tf.probe.pooled import Fusion, Part, PooledFeatures, Transform, View

_CHUNK_ROWS = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Calling it on images gives all their pooled features, through the cache. The `fusion` makes one vector of them.

    Attributes:
        sources: each backbone with its poolings.
        fusion: which parts the classifier reads, and their weights.
        cache_dir: where the cache lies, if not in the user's cache folder.
    """

    sources: tuple[PooledBackbone, ...]
    fusion: Fusion
    cache_dir: str | Path | None = None

    @classmethod
    def load(cls, backbone: Any, size: int | None = None) -> "FeatureExtractor":
        """From whatever `backbones.load` takes, with the last layer's features. An extractor stays as it is."""
        if isinstance(backbone, FeatureExtractor):
            return backbone
        return cls.from_backbones([backbones.load(backbone, size=size)])

    @classmethod
    def from_backbones(cls, loaded: Sequence[Backbone]) -> Self:
        weights: dict[Part, float] = {}
        for position, backbone in enumerate(loaded):
            weights |= default_weights(backbone.network, position)
        sources = tuple(PooledBackbone(backbone, position) for position, backbone in enumerate(loaded))
        return cls(sources, Fusion(weights))

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def with_augmentation(self, augmentation: Any) -> Self:
        """For a model with that augmentation: the features become the same for the mirror images that it allows."""
        asked = tuple(name for name, amount in Augmentation.parse(dict(augmentation)) if amount)
        impossible = [name for name in asked if name not in FLIPPED_AXES]
        if impossible:
            raise InputError(
                f"A backbone's features are computed once, so of model.augmentation it takes only flip_horizontal and "
                f"flip_vertical; received {', '.join(impossible)}. Leave that out, or train without a backbone "
                "(--backbone=none), which makes far more errors on photographs."
            )
        if asked == self.flips:
            return self
        return self.replace(sources=tuple(dataclasses.replace(source, flips=asked) for source in self.sources))

    def with_precision(self, precision: str | None) -> Self:
        """Whose arrays are computed in "float32" or "int8". None takes the fastest that costs no accuracy here."""
        precision = precision or fastest_precision(self.backbones)
        check_choice("backbone_precision", precision, RUNTIMES)
        if precision == self.precision:
            return self
        return self.replace(sources=tuple(dataclasses.replace(source, precision=precision) for source in self.sources))

    # What it is.

    @property
    def backbones(self) -> list[Backbone]:
        return [source.backbone for source in self.sources]

    @property
    def name(self) -> str:
        return "+".join(backbone.source for backbone in self.backbones)

    @property
    def flips(self) -> tuple[str, ...]:
        return self.sources[0].flips

    @property
    def precision(self) -> str:
        return self.sources[0].precision

    @property
    def largest_backbone(self) -> Backbone:
        """The one that sees images at the largest size."""
        return max(self.backbones, key=lambda backbone: backbone.size)

    @property
    def size(self) -> tuple[int, int]:
        return self.largest_backbone.size

    @property
    def views(self) -> dict[str, View]:
        return {name: view for source in self.sources for name, view in source.views.items()}

    @property
    def feature_size(self) -> int:
        """The length of the fused features."""
        return sum(self.sources[part.backbone].widths[part] for part in self.fusion.weights)

    @functools.cached_property
    def _columns(self) -> dict[Part, slice]:
        columns = {}
        start = 0
        for source in self.sources:
            for part, width in source.widths.items():
                columns[part] = slice(start, start + width)
                start += width
        return columns

    # Arrays.

    def __call__(self, originals: Originals, *, hide_progress: bool = False) -> PooledFeatures:
        """The pooled features of N images. Each is computed when it is first read, and then comes from the cache."""
        read = functools.partial(self._read, originals, hide_progress)
        return PooledFeatures(read, np.arange(len(originals)), self._columns, self.views)

    def embed(self, originals: Originals, *, hide_progress: bool = False) -> np.ndarray:
        """The fused features, float32 [N, feature_size]."""
        return self(originals, hide_progress=hide_progress).fuse(self.fusion)

    def embed_drawings(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """As `embed`, for uint8 pictures [H, W, 1 or 3] that will not be seen again, and so stay out of the cache."""
        pooled = [source.compute(images, self.cache_dir) for source in self.sources]
        return self.fusion.apply(np.hstack(pooled), self._columns)

    def _read(self, originals: Originals, hide_progress: bool, rows: np.ndarray, transform: Transform) -> np.ndarray:
        blank = np.zeros((1, sum(source.width for source in self.sources)), np.float32)
        result = np.empty((len(rows), *transform(blank).shape[1:]), np.float32)
        total = len(rows) * len(self.sources)
        with progress_bar(total=total, desc="Computing features", unit="image", delay=1, hidden=hide_progress) as bar:
            for start in range(0, len(rows), _CHUNK_ROWS):
                chunk = originals.take(rows[start : start + _CHUNK_ROWS])
                pooled = [cached_features(source, chunk, self.cache_dir, bar.update) for source in self.sources]
                result[start : start + _CHUNK_ROWS] = transform(np.hstack(pooled))
        return result

    # Tensors, for gradients and exports. These are float32, and compute only the parts that the fusion uses.

    def embed_tensor(self, images: tf.Tensor) -> tf.Tensor:
        """The fused features [B, feature_size] of images [B, H, W, 1 or 3] from 0 to 1."""
        return self.embed_resized([backbone.resize(images) for backbone in self.backbones])

    def embed_resized(self, resized: Sequence[tf.Tensor]) -> tf.Tensor:
        """The same, from the images as each backbone has resized them."""
        pooled: dict[Part, tf.Tensor] = {}
        for source, images in zip(self.sources, resized, strict=True):
            pooled |= source.pool(images, self.parts_of(source), portable=True)
        return self.fuse_tensors(pooled)

    @functools.cached_property
    def traced_embed_resized(self) -> Callable[[Sequence[tf.Tensor]], tf.Tensor]:
        """`embed_resized` as one function of a graph, which all the signatures of an export share."""
        return tf.function(self.embed_resized, autograph=False)

    def parts_of(self, source: PooledBackbone) -> list[Part]:
        """The parts of one backbone that the fusion uses."""
        return [part for part in self.fusion.weights if part.backbone == source.position]

    def fuse_tensors(self, pooled: Mapping[Part, tf.Tensor]) -> tf.Tensor:
        return tf.concat([pooled[part] * scale for part, scale in self.fusion.scales.items()], -1)

    # Storage.

    def get_config(self) -> dict[str, Any]:
        """The flips are left to the model's augmentation."""
        return {
            "backbones": [keras.saving.serialize_keras_object(backbone) for backbone in self.backbones],
            "weights": [[*part, weight] for part, weight in self.fusion.weights.items()],
            "view_shares": dict(self.fusion.view_shares),
            "precision": self.precision,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        extractor = cls.from_backbones([keras.saving.deserialize_keras_object(own) for own in config["backbones"]])
        weights = {Part(*part): weight for *part, weight in config["weights"]}
        extractor = extractor.with_precision(config.get("precision", "float32"))
        return extractor.replace(fusion=Fusion(weights or extractor.fusion.weights, config["view_shares"]))
