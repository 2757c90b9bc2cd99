"""The feature extractor: a model's backbones, the fusion of their pooled features, and any fine-tuned classifiers."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from ivvae_tf import backbones
from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.backbones.pretrained_files import split_names
from ivvae_tf.backbones.tokens import LAST_LAYER
from ivvae_tf.batches.augment import Augmentation
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.errors import check_choice
from ivvae_tf.core.progress import progress_bar
from ivvae_tf.data.images.originals import ArrayOriginals, Originals
from ivvae_tf.data.named_classes import class_descriptions
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features import class_texts, proportions
from ivvae_tf.features.cache import FeatureSource, ReadOnDemand, cached_features
from ivvae_tf.features.pooled_backbone import FLIPPED_AXES, PooledBackbone
from ivvae_tf.features.runtimes import RUNTIMES, fastest_precision
from ivvae_tf.features.tensor_features import TensorFeatures
from ivvae_tf.features.trunk_output import TrunkOutput
from ivvae_tf.features.tuned import CLASSIFIERS, TunedClassifier
from ivvae_tf.features.tuned.classifier import PixelClassifier, TunedLogits, blend
from ivvae_tf.features.views import default_weights
from ivvae_tf.probe.pooled import ClassEmbeddings, Fusion, Part, PooledFeatures, Transform, View, side_by_side

_CHUNK_ROWS = 1024
_TOKEN_CHUNK_ROWS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Calling it on images gives all their pooled features, through the cache. The `fusion` makes one vector of them.

    Attributes:
        sources: each backbone with its poolings.
        fusion: which parts the classifier reads, and their weights.
        cache_dir: where the cache lies, if not in the user's cache folder.
        tuned: classifiers that were fine-tuned from the first backbone. The pooled features owe them nothing.
        class_embeddings: what a backbone's text tower has made of the class names, which are the probe's prior.
    """

    sources: tuple[PooledBackbone, ...]
    fusion: Fusion
    cache_dir: str | Path | None = None
    tuned: tuple[TunedClassifier, ...] = ()
    class_embeddings: ClassEmbeddings | None = None

    @classmethod
    def load(cls, backbone: Any, size: int | None = None) -> "FeatureExtractor":
        """From whatever `backbones.load` takes, or `A+B`, with the last layer's features. An extractor stays as it is.

        `size` is that of the first backbone.
        """
        if isinstance(backbone, FeatureExtractor):
            return backbone
        first, *further = split_names(backbone) if isinstance(backbone, str) else [backbone]
        return cls.from_backbones([backbones.load(first, size=size), *map(backbones.load, further)])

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
        asked = tuple(
            name for name, amount in Augmentation.parse(dict(augmentation)) if amount and name in FLIPPED_AXES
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

    def with_classes(self, class_names: Iterable[Sequence[str]], descriptions: Mapping[str, str]) -> Self:
        """Which has read each head's `class_names`, if a backbone can. With the user's `descriptions`, one must."""
        names = [name for of_head in class_names for name in of_head]
        if not names or self.knows_classes(names):
            return self
        texts = class_descriptions(names, descriptions)
        for source in self.sources:
            vectors = class_texts.embed_descriptions(source.backbone, texts, self.cache_dir)
            if vectors is not None:
                part = Part(source.position, "class_token", LAST_LAYER)
                return self.replace(class_embeddings=ClassEmbeddings(names, vectors, part))
        if descriptions:
            raise class_texts.cannot_read_names(self.name)
        return self.replace(class_embeddings=None)

    def with_classes_of(self, table: ImageTable) -> Self:
        """As `with_classes`. Clusters have no names to read."""
        if not table.is_taught.any():
            return self
        return self.with_classes(table.class_names.values(), table.info.named_classes)

    def first_backbone_only(self) -> Self:
        """Without further backbones, class names and fine-tuned classifiers."""
        weights = {part: weight for part, weight in self.fusion.weights.items() if not part.backbone}
        fusion = Fusion(weights or default_weights(self.backbones[0].network))
        return type(self)(self.sources[:1], fusion, self.cache_dir)

    # What it is.

    def knows_classes(self, names: Sequence[str]) -> bool:
        """Whether its `class_embeddings` are of those classes of all heads."""
        return self.class_embeddings is not None and list(self.class_embeddings.class_names) == list(names)

    @property
    def backbones(self) -> list[Backbone]:
        return [source.backbone for source in self.sources]

    @functools.cached_property
    def tensors(self) -> TensorFeatures:
        """The same features as operations of a graph."""
        return TensorFeatures(self.sources, self.fusion, self.tuned)

    @property
    def is_trainable(self) -> bool:
        return any(backbone.trainable_weights for backbone in self.backbones)

    @property
    def uses_proportions(self) -> bool:
        return proportions.PART in self.fusion.weights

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
    def view_of_class_names(self) -> str:
        """The name of the view that `class_embeddings` are compared with."""
        assert self.class_embeddings is not None
        return next(name for name, view in self.views.items() if self.class_embeddings.part in view.lengths)

    @property
    def feature_size(self) -> int:
        """The length of the fused features."""
        return sum(self.sources[part.backbone].widths[part] for part in self.fusion.weights)

    @functools.cached_property
    def _columns(self) -> dict[Part, slice]:
        return side_by_side({part: width for source in self.sources for part, width in source.widths.items()})

    # Arrays.

    def __call__(self, originals: Originals, *, hide_progress: bool = False) -> PooledFeatures:
        """The pooled features of N images. Each is computed when it is first read, and then comes from the cache."""
        read = functools.partial(self._read, originals, hide_progress)
        return PooledFeatures(read, np.arange(len(originals)), self._columns, self.views, self.class_embeddings)

    def embed(self, originals: Originals, *, hide_progress: bool = False) -> np.ndarray:
        """The fused features, float32 [N, feature_size]."""
        return self(originals, hide_progress=hide_progress).fuse(self.fusion)

    def name_scores(self, fused: np.ndarray) -> np.ndarray | None:
        """The cosines [N, C] of fused features [N, feature_size] with the class names, if it has read those."""
        return self.fusion.name_scores(fused, self._columns, self.class_embeddings)

    def first_backbone_features(self, fused: np.ndarray) -> np.ndarray:
        """Those columns of fused features [N, feature_size] that the first backbone gives; all, if it gives none."""
        own = [fused[:, columns] for part, columns in self.fusion.columns(self._columns).items() if not part.backbone]
        return np.hstack(own) if own else fused

    def embed_drawings(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """As `embed`, for uint8 pictures [H, W, 1 or 3] that will not be seen again, and so stay out of the cache."""
        pooled = [source.compute(images, self.cache_dir) for source in self.sources]
        return self.fusion.apply(np.hstack(pooled), self._columns)

    def tuned_logits(self, originals: Originals, *, hide_progress: bool = False) -> np.ndarray | None:
        """The sum of the tuned classifiers' logits at their shares, float32 [N, C]; or None if there are none."""
        if not self.tuned:
            return None
        total = len(originals) * len(self.tuned)
        with progress_bar(total=total, desc="Classifying", unit="image", delay=1, hidden=hide_progress) as bar:
            logits = [self._features(source, originals, bar.update) for source in self._tuned_sources]
        return blend(self.tuned, logits).numpy()

    def observe_drawings(self, images: Sequence[np.ndarray]) -> ImageBatch:
        """The features and tuned logits of uint8 pictures, which stay out of the cache. The batch has no pixels."""
        pictures = ReadOnDemand(ArrayOriginals.from_arrays(images), self.largest_backbone.detailed_side)
        logits = [source.compute(pictures, self.cache_dir) for source in self._tuned_sources]
        return ImageBatch(None, self.embed_drawings(images), tuned_logits=blend(self.tuned, logits) if logits else None)

    def frozen_outputs(self, classifier: TunedClassifier, originals: Originals) -> np.ndarray:
        """What a classifier's trained part starts from, for N images that fit in memory. The cache keeps any tokens."""
        return np.concatenate(list(self._frozen_output_chunks(classifier, originals)))

    def cache_tokens(self, originals: Originals) -> None:
        """Has the cache keep the trunk's outputs, if a tuned classifier reads them."""
        readers = [classifier for classifier in self.tuned if not isinstance(classifier, PixelClassifier)]
        if readers:
            for _ in self._frozen_output_chunks(readers[0], originals):
                pass

    @functools.cached_property
    def trunk(self) -> TrunkOutput:
        return TrunkOutput(self.backbones[0], self.precision)

    @functools.cached_property
    def _tuned_sources(self) -> list[TunedLogits]:
        return [TunedLogits(classifier, self.trunk) for classifier in self.tuned]

    def _frozen_output_chunks(self, classifier: TunedClassifier, originals: Originals) -> Iterator[np.ndarray]:
        with progress_bar(total=len(originals), desc="Computing tokens", unit="image", delay=1) as bar:
            for start in range(0, len(originals), _TOKEN_CHUNK_ROWS):
                chunk = originals.take(np.arange(start, min(start + _TOKEN_CHUNK_ROWS, len(originals))))
                yield classifier.frozen_outputs(chunk, self.trunk, self.cache_dir, stores=True)
                bar.update(len(chunk))

    def _features(
        self, source: FeatureSource, originals: Originals, on_progress: Callable[[int], object]
    ) -> np.ndarray:
        if not self.is_trainable:
            return cached_features(source, originals, self.cache_dir, on_progress)
        # Any step may have changed the weights.
        features = source.compute(ReadOnDemand(originals, source.detailed_side), self.cache_dir)
        on_progress(len(originals))
        return features

    def _read(self, originals: Originals, hide_progress: bool, rows: np.ndarray, transform: Transform) -> np.ndarray:
        blank = np.zeros((1, sum(source.width for source in self.sources)), np.float32)
        result = np.empty((len(rows), *transform(blank).shape[1:]), np.float32)
        total = len(rows) * len(self.sources)
        with progress_bar(total=total, desc="Computing features", unit="image", delay=1, hidden=hide_progress) as bar:
            for start in range(0, len(rows), _CHUNK_ROWS):
                chunk = originals.take(rows[start : start + _CHUNK_ROWS])
                pooled = [self._features(source, chunk, bar.update) for source in self.sources]
                result[start : start + _CHUNK_ROWS] = transform(np.hstack(pooled))
        return result

    # Storage.

    def get_config(self) -> dict[str, Any]:
        """The flips are left to the model's augmentation."""
        return {
            "backbones": [keras.saving.serialize_keras_object(backbone) for backbone in self.backbones],
            "weights": [[*part, weight] for part, weight in self.fusion.weights.items()],
            "view_shares": dict(self.fusion.view_shares),
            "precision": self.precision,
            "tuned": [classifier.get_config() for classifier in self.tuned],
            "class_embeddings": self.class_embeddings and self.class_embeddings.get_config(),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        extractor = cls.from_backbones([keras.saving.deserialize_keras_object(own) for own in config["backbones"]])
        weights = {Part(*part): weight for *part, weight in config["weights"]}
        extractor = extractor.with_precision(config.get("precision", "float32"))
        tuned = []
        for own in config.get("tuned", ()):
            tuned.append(CLASSIFIERS[own["depth"]](extractor.backbones[0], own["classes"], own["side"]))
        fusion = Fusion(weights or extractor.fusion.weights, config["view_shares"])
        embeddings = config.get("class_embeddings") and ClassEmbeddings.from_config(config["class_embeddings"])
        return extractor.replace(fusion=fusion, tuned=tuple(tuned), class_embeddings=embeddings)
