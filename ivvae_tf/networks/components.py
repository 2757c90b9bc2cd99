"""The networks of a model with a backbone. They work on principal components, which a few thousand photos can teach.

They start as the linear IV-VAE: an image is its class's mean plus a style that has one law in every class.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

if TYPE_CHECKING:
    from ivvae_tf.probe.propagation import LinearClassifier

PIXEL_COMPONENTS = 128
FEATURE_COMPONENTS = 128
CENTROIDS = 127
# The centroids of each half of the training images, and a row of zeros after each.
_CENTROID_ROWS = 2 * (CENTROIDS + 1)
_HIDDEN_UNITS = 256


class Basis(NamedTuple):
    """The `mean` [D] of vectors, K orthonormal `axes` [D, K], and the `scales` [K] to divide coordinates by."""

    mean: np.ndarray
    axes: np.ndarray
    scales: np.ndarray


class Start(NamedTuple):
    """The linear IV-VAE of some images. M counts the pixels' components, and C the classes of all heads and any sites.

    Attributes:
        pixels: the basis of the flattened pixels.
        features: that of the features.
        centroids: for each half of the images, up to `CENTROIDS` typical features, [L, F].
        class_means: each class's mean pixel coordinates, [C, M].
        to_style: from the coordinates less the class's mean to the style, [M, J].
        from_style: and back, [J, M].
        log_stddev: of the style's posterior, [J].
    """

    pixels: Basis
    features: Basis
    centroids: Sequence[np.ndarray]
    class_means: np.ndarray
    to_style: np.ndarray
    from_style: np.ndarray
    log_stddev: np.ndarray


class Components(keras.layers.Layer):
    """Maps vectors [B, D] to their K coordinates in a frozen `Basis`."""

    def __init__(self, size: int, count: int) -> None:
        super().__init__(dtype="float32")
        self.mean = self.add_weight((size,), "zeros", trainable=False, name="mean")
        self.axes = self.add_weight((size, count), "zeros", trainable=False, name="axes")
        self.scales = self.add_weight((count,), "ones", trainable=False, name="scales")
        self.built = True

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        return tf.matmul(vectors - self.mean, self.axes) / self.scales


class Mixed(keras.layers.Layer):
    """A linear map plus a hidden layer's correction, from [B, inputs] to [B, outputs]. It starts as zero."""

    def __init__(self, inputs: int, outputs: int, seed: int) -> None:
        super().__init__(dtype="float32")
        spread = keras.initializers.HeNormal(seed)
        self.linear = keras.layers.Dense(outputs, kernel_initializer="zeros", dtype="float32")
        self.hidden = keras.layers.Dense(_HIDDEN_UNITS, "silu", kernel_initializer=spread, dtype="float32")
        self.correction = keras.layers.Dense(outputs, use_bias=False, kernel_initializer="zeros", dtype="float32")
        self.built = True
        self.call(tf.zeros((1, inputs)))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.linear(inputs) + self.correction(self.hidden(inputs))


class FeatureEncoder(keras.Model):
    """Maps pixels [B, H, W, C] in 0-1 and a backbone's features [B, F] to the posterior's parameters.

    Args:
        image_shape: (H, W, C).
        feature_size: F.
        class_sizes: of each head.
        style_size: J.
        style_rows: how many styles an image has: one, or one for each class if the style is conditional.
        sites: the length of the site code, or 0.
        seed: of the initial weights.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        feature_size: int,
        class_sizes: Sequence[int],
        style_size: int,
        style_rows: int,
        sites: int,
        seed: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.class_sizes = tuple(class_sizes)
        self.style_rows = style_rows
        classes = sum(class_sizes)
        self.pixels = Components(math.prod(image_shape), PIXEL_COMPONENTS)
        self.principal_features = Components(feature_size, FEATURE_COMPONENTS)
        # Checkpoints know the centroids by that name.
        self.centroids = self.add_weight((_CENTROID_ROWS, feature_size), "zeros", trainable=False, name="landmarks")
        self.probe = keras.layers.Dense(classes, kernel_initializer="zeros", trainable=False, dtype="float32")
        self.class_change = keras.layers.Dense(classes, kernel_initializer="zeros", dtype="float32")
        self.style = Mixed(PIXEL_COMPONENTS + classes + sites + FEATURE_COMPONENTS, 2 * style_size * style_rows, seed)
        self.built = True
        self.call(tf.zeros((1, *image_shape)), tf.zeros((1, feature_size)), tf.zeros((1, sites)))

    @property
    def is_started(self) -> bool:
        return bool(np.any(self.centroids))

    def start(self, start: Start) -> None:
        self.pixels.set_weights(start.pixels)
        self.principal_features.set_weights(start.features)
        self.set_centroids(start.centroids)
        unused = np.zeros((FEATURE_COMPONENTS, start.to_style.shape[1]))
        mean = np.tile(np.concatenate([start.to_style, -start.class_means @ start.to_style, unused]), self.style_rows)
        log_stddev = np.tile(start.log_stddev, self.style_rows)
        self.style.linear.set_weights([np.hstack([mean, 0 * mean]), np.hstack([0 * log_stddev, log_stddev])])

    def set_centroids(self, centroids: Sequence[np.ndarray]) -> None:
        """Takes those of each half of the images, [L, F]."""
        halves = [np.resize(centroids[half], (CENTROIDS, self.centroids.shape[1])) for half in (0, -1)]
        self.centroids.assign(np.concatenate([np.pad(half, [(0, 1), (0, 0)]) for half in halves]))

    def set_classifiers(self, classifiers: Sequence["LinearClassifier"]) -> None:
        """Takes each head's linear probe."""
        weights = np.hstack([classifier.weights for classifier in classifiers])
        self.probe.set_weights([weights, np.hstack([classifier.bias for classifier in classifiers])])

    def distinct_centroids(self) -> np.ndarray:
        """[K, F], without the rows that only fill up."""
        centroids = np.unique(self.centroids.numpy(), axis=0)
        return centroids[centroids.any(1)]

    def call(
        self,
        pixels: tf.Tensor,
        features: tf.Tensor,
        site_code: tf.Tensor | None = None,
        logits: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """`logits` [B, C] take the place of its own `class_logits`."""
        # Only the class may shape a backbone that trains.
        points = self.principal_features(tf.stop_gradient(features))
        if logits is None:
            logits = self.class_logits(features)
        # The style is what remains once the class is known. It must not bend the class to its own ends.
        probs = [tf.stop_gradient(tf.nn.softmax(head)) for head in tf.split(logits, self.class_sizes, -1)]
        coordinates = self.pixels(tf.reshape(pixels, (-1, self.pixels.mean.shape[0])))
        known = probs if site_code is None else [*probs, site_code]
        return tf.concat([logits, self.style(tf.concat([coordinates, *known, points], -1))], -1)

    def class_logits(self, features: tf.Tensor) -> tf.Tensor:
        """Those of all heads side by side, [B, C]. The pixels have no say in them."""
        return self.probe(features) + self.class_change(self.principal_features(features))

    def novelty(self, features: tf.Tensor) -> tf.Tensor:
        """The squared distance [B] from features [B, F] to the nearest centroid of each half, whichever is greater.

        A training image has drawn its own half's centroids toward itself, so the other half speaks for it.
        """
        centroids = tf.convert_to_tensor(self.centroids)
        squares = tf.reduce_sum(tf.square(centroids), 1) - 2 * tf.matmul(features, centroids, transpose_b=True)
        by_halves = tf.maximum(*(tf.reduce_min(half[:, :CENTROIDS], 1) for half in tf.split(squares, 2, 1)))
        # Stored models without the rows of zeros have one set of centroids, from all their images.
        nearest = tf.where(tf.reduce_any(tf.not_equal(centroids[-1], 0)), tf.reduce_min(squares, 1), by_halves)
        return tf.maximum(tf.reduce_sum(tf.square(features), 1) + nearest, 0)


class ComponentDecoder(keras.Model):
    """Maps latent codes [z; y] of shape [B, inputs] to [B, H, W, C], the outputs that `linear_gaussian` takes."""

    def __init__(self, image_shape: Sequence[int], inputs: int, class_gain: float, seed: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.image_shape, self.class_gain = tuple(image_shape), class_gain
        self.coordinates = Mixed(inputs, PIXEL_COMPONENTS, seed)
        self.pixels = Components(math.prod(image_shape), PIXEL_COMPONENTS)
        self.built = True

    def start(self, start: Start) -> None:
        self.pixels.set_weights(start.pixels)
        self.coordinates.linear.kernel.assign(np.concatenate([start.from_style, start.class_means / self.class_gain]))

    def call(self, codes: tf.Tensor) -> tf.Tensor:
        basis = self.pixels
        outputs = tf.matmul(4 * basis.scales * self.coordinates(codes), basis.axes, transpose_b=True)
        return tf.reshape(outputs + (4 * basis.mean - 2), (-1, *self.image_shape))
