"""Saliency maps: where in an image the classifier sees a class."""

import dataclasses
import math
from typing import Protocol

import numpy as np
import tensorflow as tf
from scipy import ndimage

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.features.tuned import PatchHead
from ivvae_tf.vae import IVVAE

# Both are shares of the image's side. A transformer's gradients mean little below the size of its patches.
_BASELINE_BLUR = 1 / 25
_SMOOTHING = 1 / 16
_INTEGRATION_STEPS = 3
# In patches. A defect seldom keeps to the one that votes for it.
_PATCH_SMOOTHING = 0.7


class Explainer(Protocol):
    def saliency_map(self, photo: np.ndarray, class_id: int) -> np.ndarray:
        """Float32 [h, w], at the `map_shape`, for a uint8 photo [H, W, C]. Its mean is in units of log-odds."""


def explainer_for(model: IVVAE, head: int) -> Explainer:
    """For one of the model's heads."""
    return PatchVotes.from_model(model, head) or IntegratedGradients(model, head)


class PatchVotes:
    """What each patch adds to a patch head's log-odds. That takes one pass, and is sharper than gradients."""

    def __init__(self, patch_head: PatchHead, columns: slice, shape: tuple[int, ...]) -> None:
        self._patch_head = patch_head
        self._columns = columns
        self._shape = shape
        self._patch_logits = tf.function(self._logits_of_patches, autograph=False)

    @classmethod
    def from_model(cls, model: IVVAE, head: int) -> "PatchVotes | None":
        """None unless a patch head on a square grid has a say in that head."""
        start = sum(model.latents.class_sizes[:head])
        for classifier in model.tuned_classifiers:
            if isinstance(classifier, PatchHead) and classifier.share[start] > 0:
                patch_count = classifier.pretrained.network.blank_tokens().patches.shape[1]
                if patch_count > 1 and math.isqrt(patch_count) ** 2 == patch_count:
                    return cls(classifier, slice(start, start + model.latents.class_sizes[head]), map_shape(model))
        return None

    def grid(self, photo: np.ndarray, class_id: int) -> np.ndarray:
        """Each patch's vote for the class over the mean of the others, [rows, columns]."""
        patch_logits = self._patch_logits(self._patch_head.resizer.resize_one(photo)[None]).numpy()
        votes = patch_logits[:, class_id] - np.delete(patch_logits, class_id, 1).mean(1)
        return votes.reshape(math.isqrt(len(votes)), -1)

    def saliency_map(self, photo: np.ndarray, class_id: int) -> np.ndarray:
        # As in Grad-CAM, only votes in favour count. A defect's patches vote both ways, and would cancel out.
        in_favour = np.maximum(self.grid(photo, class_id), 0)
        enlarged = tf.image.resize(in_favour[..., None] * in_favour.size, self._shape)[..., 0].numpy()
        return ndimage.gaussian_filter(enlarged, _PATCH_SMOOTHING * np.divide(self._shape, in_favour.shape))

    def _logits_of_patches(self, resized: tf.Tensor) -> tf.Tensor:
        head = self._patch_head
        return head.patch_logits(head.prepare(head.frozen_part(resized)))[0, :, self._columns]


class IntegratedGradients:
    """Credits each pixel with what its detail adds to the log-odds, over a blurred copy (Sundararajan et al. 2017).

    It traces the gradient once, for any number of images.
    """

    def __init__(self, model: IVVAE, head: int) -> None:
        self._model = model
        self._head = head
        self._gradients = tf.function(self._log_odds_gradients, autograph=False)

    def saliency_map(self, photo: np.ndarray, class_id: int) -> np.ndarray:
        if self._model.extractor:
            image = np.asarray(self._model.extractor.largest_backbone.resize_one(photo))
        else:
            image = np.asarray(preprocess(photo[None], self._model.image_shape)[0])
        sides = np.array(map_shape(self._model))
        baseline = ndimage.gaussian_filter(image, [*(_BASELINE_BLUR * sides), 0])
        detail = image - baseline

        midpoints = (np.arange(_INTEGRATION_STEPS, dtype=np.float32) + 0.5) / _INTEGRATION_STEPS
        path = image - midpoints[:, None, None, None] * detail
        aspect_ratios = np.full(len(path), photo.shape[1] / photo.shape[0], np.float32)
        mean_gradient = np.mean(self._gradients(path, aspect_ratios, tf.constant(class_id, tf.int32)), 0)
        attribution = (mean_gradient * detail).sum(-1)
        return ndimage.gaussian_filter(attribution * attribution.size, _SMOOTHING * sides)

    def _log_odds_gradients(self, images: tf.Tensor, aspect_ratios: tf.Tensor, class_id: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            seen = ImageBatch(images)
            if self._model.extractor:
                seen = dataclasses.replace(self._model.extractor.tensors.observe(images, aspect_ratios), pixels=images)
            logits = self._model.posterior(seen).class_logits[self._head]
            odds = log_odds(logits / self._model.calibration[self._head], class_id)
        return tape.gradient(odds, images, unconnected_gradients="zero")


def map_shape(model: IVVAE) -> tuple[int, ...]:
    """The height and width at which the classifier sees an image."""
    return tuple(model.extractor.size if model.extractor else model.image_shape[:2])


def log_odds(logits: tf.Tensor, class_id: tf.Tensor | int) -> tf.Tensor:
    """Of one class against all the others, [B], from logits [B, C]. Unlike a probability, they do not saturate."""
    other_logits = logits - 1e9 * tf.one_hot(class_id, logits.shape[1])
    return logits[:, class_id] - tf.reduce_logsumexp(other_logits, 1)
