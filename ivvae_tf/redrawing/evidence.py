"""Where in an image the classifier sees a class.

The image is faded in from a blurred copy of itself, and each place is credited with what its detail adds to the class's
log-odds on the way (integrated gradients; Sundararajan et al. 2017).
"""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy import ndimage

from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.model import IVVAE

# Both as shares of the image's side. A transformer's gradients mean little below the size of its patches.
_BLUR, _SMOOTHING = 1 / 25, 1 / 16
_STEPS = 3


class Evidence:
    """Explains one head of a model. It traces the gradient once, for any number of images."""

    def __init__(self, model: IVVAE, head: int) -> None:
        self._model, self._head = model, head

    @property
    def size(self) -> tuple[int, ...]:
        """The height and width at which the classifier sees an image."""
        return self._model.backbone.size if self._model.backbone else self._model.image_shape[:2]

    def of(self, photo: np.ndarray, class_id: int) -> np.ndarray:
        """Float32 [*size] for a uint8 photo [H, W, C]. Its mean is about what all the detail adds to the log-odds."""
        model, sides = self._model, np.array(self.size)
        image = np.asarray(
            model.backbone.resized(photo) if model.backbone else preprocess(photo[None], model.image_shape)[0]
        )
        detail = image - ndimage.gaussian_filter(image, [*(_BLUR * sides), 0])
        missing = (np.arange(_STEPS, dtype=np.float32)[:, None, None, None] + 0.5) / _STEPS
        credit = (np.mean(self._slopes(image - missing * detail, tf.constant(class_id, tf.int32)), 0) * detail).sum(-1)
        return ndimage.gaussian_filter(credit * credit.size, _SMOOTHING * sides)

    @functools.cached_property
    def _slopes(self) -> Callable[[np.ndarray, tf.Tensor], tf.Tensor]:
        def slopes(images: tf.Tensor, class_id: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(images)
                logits = self._model.posterior(images).class_logits[self._head]
                odds = log_odds(logits / self._model.calibration[self._head], class_id)
            return tape.gradient(odds, images, unconnected_gradients="zero")

        return tf.function(slopes, autograph=False)


def log_odds(logits: tf.Tensor, class_id: tf.Tensor | int) -> tf.Tensor:
    """Of one class against all the others, [B], from logits [B, C]. Unlike a probability, they do not saturate."""
    return logits[:, class_id] - tf.reduce_logsumexp(logits - 1e9 * tf.one_hot(class_id, logits.shape[1]), 1)
