"""How each depth of fine-tuning starts, augments and steps."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf.batches.augment import Augmentation
from ivvae_tf.core import replicas
from ivvae_tf.core.batching import in_batches
from ivvae_tf.features.pooled_backbone import FLIPPED_AXES
from ivvae_tf.probe import propagation
from ivvae_tf.probe.space import FeatureSpace

_WHITENING_IMAGES = 200
_MAX_STARTING_LABELS = 1000
_FORWARD_BATCH = 16
_DEFAULT_AUGMENTATION = Augmentation(shift=0.05, rotation=8.0, zoom=0.1, shear=0.06, tone=0.3)
_HEAD_STEP_SIZE = 3e-3
_CONVNET_STEP_SIZE = 2e-3
_LINEAR_LAYER_STEP_SIZE = 3e-4
# A pretrained weight steps by this share of its size, within these limits.
_RELATIVE_STEP_SIZE = 3e-3
_STEP_SIZE_LIMITS = (1e-7, 1e-4)


@dataclasses.dataclass
class Recipe:
    """Trains one `classifier`. `augmentation` is the user's, and `unlabelled_share` is that of its images."""

    classifier: Any
    augmentation: Augmentation
    unlabelled_share: float = 0.0

    labelled_size = 12
    unlabelled_size = 4
    # A fold's training takes this share of the final one's steps.
    fold_share = 1 / 3
    # Cross-validation then ends with the first fold that shows no gain.
    is_costly = True
    has_small_inputs = False
    pseudo_label_factor = 1.0

    def steps(self, label_count: int) -> int:
        return int(np.clip(100 + label_count / 5, 120, 200))

    def step_sizes(self) -> list[np.ndarray | float]:
        """The peak learning rate of each of the classifier's `tuned_weights`."""
        raise NotImplementedError

    def prepare(self, frozen_outputs: np.ndarray) -> np.ndarray:
        """What the steps read of N images. It sees no label."""
        return frozen_outputs

    def start(self, prepared: np.ndarray, labels: np.ndarray, class_sizes: Sequence[int]) -> None:
        """Sets whatever need not wait for the steps, from N images with labels [N, heads]."""

    def augment(self, prepared: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return prepared


class HeadRecipe(Recipe):
    labelled_size = 24
    unlabelled_size = 8
    fold_share = 2 / 3
    is_costly = False

    def steps(self, label_count: int) -> int:
        return int(np.clip(80 + 0.7 * label_count, 120, 600))

    def step_sizes(self) -> list[np.ndarray | float]:
        return [_HEAD_STEP_SIZE] * len(self.classifier.tuned_weights)

    def prepare(self, frozen_outputs: np.ndarray) -> np.ndarray:
        sample = np.random.default_rng(0).permutation(len(frozen_outputs))[:_WHITENING_IMAGES]
        self.classifier.adapt(frozen_outputs[sample])

        def whiten(batch: np.ndarray) -> np.ndarray:
            return np.asarray(self.classifier.prepare(np.float32(batch)), np.float16)

        return in_batches(whiten, frozen_outputs, size=_FORWARD_BATCH)


@dataclasses.dataclass
class ConvNetRecipe(Recipe):
    fold_share = 1 / 2
    has_small_inputs = True

    def __post_init__(self) -> None:
        # From scratch it needs the pseudo-labels where labels are few. Among many, they only teach the probe's errors.
        self.pseudo_label_factor = 4 * self.unlabelled_share
        self.unlabelled_size = 4 + round(10 * self.unlabelled_share)
        self.labelled_size = 32 - self.unlabelled_size

    def steps(self, label_count: int) -> int:
        return int(np.clip(1000 + label_count / 2, 1200, 2000))

    def step_sizes(self) -> list[np.ndarray | float]:
        return [_CONVNET_STEP_SIZE] * len(self.classifier.tuned_weights)

    def augment(self, prepared: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return _augment_pixels(self.augmentation, prepared, seed)


class _BackboneRecipe(Recipe):
    """It starts from a linear probe, since a random last layer would spoil the features (Kumar et al. 2022)."""

    def step_sizes(self) -> list[np.ndarray | float]:
        *backbone_weights, _, _ = self.classifier.tuned_weights
        return [*map(_step_size, backbone_weights), _LINEAR_LAYER_STEP_SIZE, _LINEAR_LAYER_STEP_SIZE]

    def prepare(self, frozen_outputs: np.ndarray) -> np.ndarray:
        self._pretrained_features: dict[int, np.ndarray] = {}
        return frozen_outputs

    def start(self, prepared: np.ndarray, labels: np.ndarray, class_sizes: Sequence[int]) -> None:
        rows = np.flatnonzero((labels >= 0).any(1))[:_MAX_STARTING_LABELS]
        space = FeatureSpace.build(self._features(prepared, rows))
        heads = [
            propagation.fit_classifier(space, ids, size) for ids, size in zip(labels[rows].T, class_sizes, strict=True)
        ]
        self.classifier.class_kernel.assign(np.hstack([head.weights for head in heads]))
        self.classifier.class_bias.assign(np.hstack([head.bias for head in heads]))

    def _features(self, prepared: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Every fold starts from the pretrained weights, so no image's are computed twice."""

        def embed(some_rows: np.ndarray) -> tf.Tensor:
            return self.classifier.embed(np.float32(prepared[some_rows]), portable=False)

        new_rows = np.setdiff1d(rows, list(self._pretrained_features))
        if len(new_rows):
            self._pretrained_features.update(
                zip(new_rows, in_batches(embed, new_rows, size=_FORWARD_BATCH), strict=True)
            )
        return np.stack([self._pretrained_features[row] for row in rows])


class TailRecipe(_BackboneRecipe):
    def augment(self, prepared: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Keeps the class token and a random half of the patches, which also halves the work."""
        patch_count = prepared.shape[1] - 1
        shuffled = tf.argsort(tf.random.stateless_uniform([patch_count], seed))
        kept = tf.concat([[0], 1 + shuffled[: -(-patch_count // 2)]], 0)
        return tf.gather(prepared, kept, axis=1)


class WholeBackboneRecipe(_BackboneRecipe):
    def augment(self, prepared: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return _augment_pixels(self.augmentation, prepared, seed)


RECIPES: dict[str, type[Recipe]] = {
    "convnet": ConvNetRecipe,
    "head": HeadRecipe,
    "tail": TailRecipe,
    "all": WholeBackboneRecipe,
}


def _augment_pixels(given: Augmentation, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A user's flips add to the default distortions. Any other amount of theirs replaces those."""
    augmentation = given
    if not given.does_more_than_flip:
        augmentation = _DEFAULT_AUGMENTATION.changed(**{name: getattr(given, name) for name in FLIPPED_AXES})
    return augmentation(images, replicas.share(images), seed)


def _step_size(weight: tf.Variable) -> np.ndarray:
    """For each output channel, since the scales that are folded into a kernel differ by orders of magnitude."""
    values = weight.numpy()
    axes = tuple(range(values.ndim - 1)) or None
    return np.clip(_RELATIVE_STEP_SIZE * np.sqrt(np.mean(values**2, axes)), *_STEP_SIZE_LIMITS)
