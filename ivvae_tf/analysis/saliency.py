"""Saliency maps by integrated gradients (Sundararajan et al. 2017): where in an image the classifier sees a class.

The baseline is a blurred copy of the image, so each pixel is credited with what its detail adds to the log-odds.
"""

import numpy as np
import tensorflow as tf
from scipy import ndimage

from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.vae import IVVAE

# Both are shares of the image's side. A transformer's gradients mean little below the size of its patches.
_BASELINE_BLUR = 1 / 25
_SMOOTHING = 1 / 16
_INTEGRATION_STEPS = 3


class IntegratedGradients:
    """Explains one head of a model. It traces the gradient once, for any number of images."""

    def __init__(self, model: IVVAE, head: int) -> None:
        self._model = model
        self._head = head
        self._gradients = tf.function(self._log_odds_gradients, autograph=False)

    def saliency_map(self, photo: np.ndarray, class_id: int) -> np.ndarray:
        """Float32 [h, w], at the `map_shape`, for a uint8 photo [H, W, C].

        Its mean is about what all the detail adds to the log-odds.
        """
        if self._model.extractor:
            image = np.asarray(self._model.extractor.largest_backbone.resize_one(photo))
        else:
            image = np.asarray(preprocess(photo[None], self._model.image_shape)[0])
        sides = np.array(map_shape(self._model))
        baseline = ndimage.gaussian_filter(image, [*(_BASELINE_BLUR * sides), 0])
        detail = image - baseline

        midpoints = (np.arange(_INTEGRATION_STEPS, dtype=np.float32) + 0.5) / _INTEGRATION_STEPS
        path = image - midpoints[:, None, None, None] * detail
        mean_gradient = np.mean(self._gradients(path, tf.constant(class_id, tf.int32)), 0)
        attribution = (mean_gradient * detail).sum(-1)
        return ndimage.gaussian_filter(attribution * attribution.size, _SMOOTHING * sides)

    def _log_odds_gradients(self, images: tf.Tensor, class_id: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            logits = self._model.posterior(images).class_logits[self._head]
            odds = log_odds(logits / self._model.calibration[self._head], class_id)
        return tape.gradient(odds, images, unconnected_gradients="zero")


def map_shape(model: IVVAE) -> tuple[int, ...]:
    """The height and width at which the classifier sees an image."""
    return tuple(model.extractor.size if model.extractor else model.image_shape[:2])


def log_odds(logits: tf.Tensor, class_id: tf.Tensor | int) -> tf.Tensor:
    """Of one class against all the others, [B], from logits [B, C]. Unlike a probability, they do not saturate."""
    other_logits = logits - 1e9 * tf.one_hot(class_id, logits.shape[1])
    return logits[:, class_id] - tf.reduce_logsumexp(other_logits, 1)
