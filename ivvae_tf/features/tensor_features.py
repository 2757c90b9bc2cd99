"""A feature extractor as operations of a graph, for gradients and exports."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.features import proportions
from ivvae_tf.features.pooled_backbone import PooledBackbone
from ivvae_tf.features.tuned.classifier import TunedClassifier, blend
from ivvae_tf.probe.pooled import Fusion, Part


class TensorFeatures:
    """It computes in float32, without the cache, and only the parts that the `fusion` uses."""

    def __init__(self, sources: Sequence[PooledBackbone], fusion: Fusion, tuned: Sequence[TunedClassifier]) -> None:
        self._sources = sources
        self._fusion = fusion
        self._tuned = tuned

    @property
    def resizers(self) -> list[Backbone]:
        """Those at whose sizes `observe_resized` takes an image: each backbone, and then each tuned classifier's."""
        return [*(source.backbone for source in self._sources), *(classifier.resizer for classifier in self._tuned)]

    def observe(self, images: tf.Tensor, aspect_ratios: tf.Tensor | None = None) -> ImageBatch:
        """The features and tuned logits of images [B, H, W, 1 or 3] from 0 to 1.

        `aspect_ratios` [B] are those from before any resizing.
        """
        if aspect_ratios is None:
            aspect_ratios = proportions.aspect_ratios(images)
        features, tuned_logits = self.observe_resized(self.resize(images), aspect_ratios)
        return ImageBatch(None, features, tuned_logits=tuned_logits)

    def resize(self, images: tf.Tensor) -> list[tf.Tensor]:
        """As each of the `resizers` does."""
        by_backbone = {id(backbone): backbone for backbone in self.resizers}
        resized = {key: backbone.resize(images) for key, backbone in by_backbone.items()}
        return [resized[id(backbone)] for backbone in self.resizers]

    def observe_resized(self, resized: Sequence[tf.Tensor], aspect_ratios: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """The features and the tuned logits or None, from the images as each of the `resizers` gives them."""
        pooled = self._pool(resized[: len(self._sources)])
        if proportions.PART in self._fusion.weights:
            pooled[proportions.PART] = proportions.encode(aspect_ratios)
        inputs = resized[len(self._sources) :]
        logits = [classifier.call(images) for classifier, images in zip(self._tuned, inputs, strict=True)]
        return self.fuse(pooled), blend(self._tuned, logits) if logits else None

    @functools.cached_property
    def traced_observe_resized(self) -> Callable[[Sequence[tf.Tensor], tf.Tensor], tuple[tf.Tensor, Any]]:
        """`observe_resized` as one function of a graph, which all the signatures of an export share."""
        return tf.function(self.observe_resized, autograph=False)

    def recompute(self, features: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
        """The fused features of resized or augmented images. Their old `features` lend the proportions."""
        widths = [self._sources[part.backbone].widths[part] for part in self._fusion.weights]
        old_parts = dict(zip(self._fusion.weights, tf.split(features, widths, 1), strict=True))
        pooled = self._pool([source.backbone.resize(images) for source in self._sources])
        scales = self._fusion.scales
        new_parts = {part: vectors * scales[part] for part, vectors in pooled.items()}
        return tf.concat(list((old_parts | new_parts).values()), 1)

    def parts_of(self, source: PooledBackbone) -> list[Part]:
        """The parts of one backbone that the fusion uses."""
        return [part for part in self._fusion.weights if part.backbone == source.position]

    def fuse(self, pooled: Mapping[Part, tf.Tensor]) -> tf.Tensor:
        return tf.concat([pooled[part] * scale for part, scale in self._fusion.scales.items()], -1)

    def _pool(self, resized: Sequence[tf.Tensor]) -> dict[Part, tf.Tensor]:
        pooled: dict[Part, tf.Tensor] = {}
        for source, images in zip(self._sources, resized, strict=True):
            pooled |= source.pool(images, self.parts_of(source), portable=True)
        return pooled
