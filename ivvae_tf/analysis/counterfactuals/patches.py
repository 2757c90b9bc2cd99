"""A backbone's patch tokens for one photo, and the gradients of a class's log-odds with respect to them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ivvae_tf.analysis.saliency import PatchVotes, log_odds
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.features import pooling, proportions
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.features.views import default_weights

_PART_COMPONENTS = 8


class Patches(NamedTuple):
    """The patches of one photo.

    Attributes:
        tokens: of each layer that the classifier reads, the highest first; [rows, columns, width].
        gradients: in the same shapes, how the log-odds of the target class change with each token.
        votes: a patch head's for that class, [rows, columns]; or None.
    """

    tokens: Sequence[np.ndarray]
    gradients: Sequence[np.ndarray]
    votes: np.ndarray | None = None


class PatchExtractor:
    """Runs an `extractor`, and a classifier from what that makes of B images to `logits` [B, C]."""

    def __init__(
        self, extractor: FeatureExtractor, logits: Callable[[ImageBatch], tf.Tensor], votes: PatchVotes | None = None
    ) -> None:
        self._votes = votes
        self._extractor = extractor
        self._logits = logits
        self._traced = tf.function(self._tokens_and_gradients, autograph=False)

    def extract(self, photo: np.ndarray, class_id: int) -> Patches:
        """From a uint8 photo [H, W, 3]."""
        resized = [backbone.resize_one(photo)[None] for backbone in self._extractor.backbones]
        tokens, gradients = self._traced(
            resized, proportions.aspect_ratios(photo[None]), tf.constant(class_id, tf.int32)
        )
        votes = self._votes.grid(photo, class_id) if self._votes else None
        return Patches(list(map(_as_grid, tokens)), list(map(_as_grid, gradients)), votes)

    def _tokens_and_gradients(
        self, resized: list[tf.Tensor], aspect_ratios: tf.Tensor, class_id: tf.Tensor
    ) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        tokens_of_backbones = []
        layers = []
        for source, images in zip(self._extractor.sources, resized, strict=True):
            # Photos are aligned by their tokens, even where the classifier reads nothing but their proportions.
            parts = set(self._extractor.tensors.parts_of(source)) - {proportions.PART}
            if not parts:
                parts = set(default_weights(source.backbone.network))
            by_layer = source.tokens(images, parts, portable=False)
            tokens_of_backbones.append(by_layer)
            # The key None holds the HOG features, which come last.
            layers += [by_layer[key] for key in sorted(by_layer, key=lambda key: math.inf if key is None else -key)]
        watched = []
        for layer in layers:
            watched.append([tokens for tokens in layer if tokens is not None])
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(watched)
            pooled = {proportions.PART: proportions.encode(aspect_ratios)}
            for part in self._extractor.fusion.weights.keys() - pooled.keys():
                pooled[part] = pooling.pool([tokens_of_backbones[part.backbone]], part)
            # The gradients are the linear classifier's alone.
            images = ImageBatch(None, self._extractor.tensors.fuse(pooled), tuned_logits=0.0)
            odds = log_odds(self._logits(images), class_id)

        gradients = []
        for *class_token_gradients, patch_gradients in tape.gradient(odds, watched, unconnected_gradients="zero"):
            # A class token is near a weighted mean of the patches, so its gradient is shared out among them.
            shared_out = sum(gradient[:, None] for gradient in class_token_gradients)
            gradients.append(shared_out + patch_gradients * patch_gradients.shape[1])
        return [layer.patches for layer in layers], gradients


def part_maps(photo_tokens: np.ndarray, exemplar_tokens: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The principal components [h, w, K] of the tokens [h, w, width] of a photo and then of each exemplar.

    Similar parts have similar values in them.
    """
    grids = np.stack([grid - grid.mean((0, 1)) for grid in (photo_tokens, *exemplar_tokens)])
    flat = grids.reshape(len(grids), -1, grids.shape[-1])
    # The photo weighs as much as all the exemplars together.
    balanced = np.vstack([flat[0], *(flat[1:] / len(exemplar_tokens) ** 0.5)])
    _, directions = np.linalg.eigh(balanced.T @ balanced)
    maps = grids @ directions[:, -_PART_COMPONENTS:]
    # A direction that varies on one side alone tells of the class and not of the layout, so it is turned down.
    spreads = np.stack([maps[0].std((0, 1)), maps[1:].std((0, 1, 2))]) + 1e-6
    maps *= spreads.min(0) / spreads.max(0)
    mean_length = np.sqrt(np.mean(np.sum(maps**2, -1))) + 1e-6
    return list(maps / mean_length)


def _as_grid(batch: tf.Tensor) -> np.ndarray:
    """Patches [1, P, width] as a square. Where they make none, their mean stands for every place."""
    patches = batch.numpy()[0]
    side = math.isqrt(len(patches))
    if side**2 == len(patches):
        return patches.reshape(side, side, -1)
    return patches.mean(0)[None, None]
