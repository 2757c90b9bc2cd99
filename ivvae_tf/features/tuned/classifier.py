"""What all fine-tuned classifiers share: a frozen part whose output can be kept, and a trained part after it."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.core.batching import in_batches
from ivvae_tf.data.images.originals import Originals
from ivvae_tf.features.cache import ReadOnDemand, cached_features
from ivvae_tf.features.trunk_output import TrunkOutput

# Larger batches fall out of a processor's cache.
_BATCH_SIZE = 16
_IMAGES_AT_ONCE = 256


class TunedClassifier(keras.layers.Layer):
    """Gives the logits [B, C] of all heads side by side. By default its frozen part is the backbone's trunk.

    Args:
        pretrained: the model's frozen backbone, which stays as it is.
        classes: C.
        side: at which a classifier that trains from pixels sees them. By default the backbone's.
        seed: of the initial weights.

    Attributes:
        share: of each logit in the blend, [C]. The linear probe has what the tuned classifiers leave.
    """

    depth: ClassVar[str]

    def __init__(self, pretrained: Backbone, classes: int, side: int | None = None, seed: int = 0) -> None:
        super().__init__(dtype="float32", name=f"tuned_{self.depth}")
        # Behind a function, so that Keras takes the model's backbone for no part of this layer.
        self._pretrained = lambda: pretrained
        self.share = self.add_weight((classes,), "zeros", trainable=False, name="share")

    @property
    def pretrained(self) -> Backbone:
        return self._pretrained()

    @property
    def resizer(self) -> Backbone:
        """The backbone at whose size it sees images."""
        return self.pretrained

    @property
    def frozen_shape(self) -> tuple[int, ...]:
        """That of one image's `frozen_part`."""
        return self.pretrained.network.trunk_shape

    @property
    def tuned_weights(self) -> list[keras.Variable]:
        """Those that fine-tuning changes."""
        raise NotImplementedError

    def frozen_part(self, resized: tf.Tensor) -> tf.Tensor:
        """Of images [B, *size, 3] from the `resizer`."""
        return self.pretrained.trunk(resized)

    def prepare(self, frozen_output: tf.Tensor) -> tf.Tensor:
        """What `logits` takes. It owes nothing to the labels, so training computes it once."""
        return frozen_output

    def logits(self, prepared: tf.Tensor, portable: bool = True) -> tf.Tensor:
        raise NotImplementedError

    def training_logits(self, prepared: tf.Tensor) -> tf.Tensor:
        return self.logits(prepared, portable=False)

    def call(self, resized: tf.Tensor) -> tf.Tensor:
        return self.logits(self.prepare(self.frozen_part(resized)))

    def frozen_outputs(
        self, originals: Originals, trunk: TrunkOutput, cache_dir: str | Path | None, stores: bool
    ) -> np.ndarray:
        """`frozen_part` of N images, in float16, through the cache. If it `stores`, the cache keeps new ones."""
        return cached_features(trunk, originals, cache_dir, stores=stores).reshape(len(originals), *trunk.shape)

    def predict(self, frozen_outputs: np.ndarray) -> np.ndarray:
        """The logits [N, C]."""
        return in_batches(lambda batch: self._traced_logits(batch.astype(np.float32)), frozen_outputs, size=_BATCH_SIZE)

    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.depth, self.pretrained.digest())).encode())
        for weight in self.weights:
            digest.update(weight.numpy().tobytes())
        return digest.hexdigest()[:24]

    def get_config(self) -> dict[str, object]:
        return {"depth": self.depth, "classes": self.share.shape[0], "side": self.resizer.size[0]}

    @functools.cached_property
    def _traced_logits(self) -> Callable[[np.ndarray], tf.Tensor]:
        def logits(frozen_output: tf.Tensor) -> tf.Tensor:
            return self.logits(self.prepare(frozen_output), portable=False)

        return tf.function(logits, [tf.TensorSpec([None, *self.frozen_shape])], autograph=False)


class PixelClassifier(TunedClassifier):
    """Its frozen part only resizes."""

    def frozen_outputs(
        self, originals: Originals, trunk: TrunkOutput, cache_dir: str | Path | None, stores: bool
    ) -> np.ndarray:
        """The resized images, in float16. Reading them again is quicker than any cache."""
        resized = np.empty((len(originals), *self.frozen_shape), np.float16)
        for row, image in enumerate(ReadOnDemand(originals, trunk.detailed_side)):
            resized[row] = self._traced_resize(np.broadcast_to(image, (*image.shape[:2], 3)))
        return resized

    @functools.cached_property
    def _traced_resize(self) -> Callable[[np.ndarray], tf.Tensor]:
        def resize(image: tf.Tensor) -> tf.Tensor:
            return self.frozen_part(self.resizer.resize_one(image)[None])[0]

        return tf.function(resize, [tf.TensorSpec([None, None, 3], tf.uint8)], autograph=False)


@dataclasses.dataclass(frozen=True, eq=False)
class TunedLogits:
    """A classifier's logits as a `FeatureSource`. It reads the `trunk`'s outputs from the cache where they are."""

    dtype = np.float32

    classifier: TunedClassifier
    trunk: TrunkOutput

    @property
    def width(self) -> int:
        return self.classifier.share.shape[0]

    @property
    def detailed_side(self) -> int:
        return self.trunk.detailed_side

    @functools.cached_property
    def cache_key(self) -> str:
        return hashlib.sha256(repr((self.classifier.digest(), self.trunk.cache_key)).encode()).hexdigest()[:24]

    def compute(self, images: ReadOnDemand, cache_dir: str | Path | None) -> np.ndarray:
        logits = np.empty((len(images), self.width), np.float32)
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            rows = np.arange(start, min(start + _IMAGES_AT_ONCE, len(images)))
            # The tokens of every predicted photo would soon push all else out of the cache.
            tokens = self.classifier.frozen_outputs(images.originals.take(rows), self.trunk, cache_dir, stores=False)
            logits[rows] = self.classifier.predict(tokens)
        return logits


def blend(classifiers: Sequence[TunedClassifier], logits: Sequence[tf.Tensor | np.ndarray]) -> tf.Tensor:
    """The sum [B, C] of each classifier's logits at its share."""
    return tf.add_n([classifier.share * own for classifier, own in zip(classifiers, logits, strict=True)])
