"""A frozen pretrained network that turns an image into features."""

import concurrent.futures
import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from ivvae_tf.backbones import pooling
from ivvae_tf.backbones.dinov2 import Dinov2
from ivvae_tf.backbones.keras_networks import KerasNetwork
from ivvae_tf.backbones.pooling import Tokens, View
from ivvae_tf.batches import resizing
from ivvae_tf.batches.augment import Augmentation
from ivvae_tf.core.errors import InputError

# A change to reading, resizing or pooling needs a new number, which starts new caches of features.
_VERSION = 3
_LARGE_IMAGES_AT_ONCE = 4
_FLIPPED_AXES = {"flip_vertical": 1, "flip_horizontal": 2}


@keras.saving.register_keras_serializable("ivvae_tf")
class Backbone(keras.layers.Layer):
    """Images [B, H, W, 1 or 3] of any size, from 0 to 1, to features [B, feature_size] of unit length.

    It is frozen, and computes in float32 under any policy. `load` makes one.

    Args:
        network: gives the class token and the patch tokens of standardised images, by layer.
        source: the name that `load` was given.
        mean: the network takes images less this,
        stddev: and over this.
        views: the parts of the features. All come from one pass.
        flips: the features are averaged over the mirror images that these settings of an augmentation allow.
    """

    def __init__(
        self,
        network: Dinov2 | KerasNetwork,
        source: str,
        mean: npt.ArrayLike,
        stddev: npt.ArrayLike,
        views: Sequence[View] = (),
        flips: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.network, self.source = network, source
        self.mean, self.stddev = np.array(mean, np.float32), np.array(stddev, np.float32)
        self.views = tuple(View(*view) for view in views or pooling.usual_views(network.has_class_token))
        self.flips = tuple(flips)
        blanks = {view.layer: network.blank_tokens() for view in self.views}
        self.feature_size = int(pooling.pooled([blanks], self.views).shape[1])
        self.trainable = False
        self.built = True

    @property
    def size(self) -> tuple[int, int]:
        """The height and width at which the network sees an image."""
        return self.network.size

    @property
    def identity(self) -> str:
        """A hash of everything that decides the features."""
        reading = (_VERSION, self.network.architecture, self.size, [list(view) for view in self.views], *self.flips)
        digest = hashlib.sha256(repr(reading).encode())
        for values in (self.mean, self.stddev, *self.weights):
            digest.update(np.asarray(values).tobytes())
        return digest.hexdigest()[:24]

    def augmented(self, augmentation: Any) -> "Backbone":
        """The backbone for a model with that augmentation. Its features are the same for the allowed mirror images."""
        asked = [name for name, amount in Augmentation.parse(dict(augmentation)) if amount]
        if others := [name for name in asked if name not in _FLIPPED_AXES]:
            raise InputError(
                f"A backbone's features are computed once, so of model.augmentation it takes only flip_horizontal and "
                f"flip_vertical; received {', '.join(others)}. Leave that out, or train without a backbone "
                "(--backbone=none), which makes far more errors on photographs."
            )
        if asked == list(self.flips):
            return self
        return Backbone(self.network, self.source, self.mean, self.stddev, self.views, asked, name=self.name)

    def tokens(self, images: tf.Tensor, layers: Sequence[int] = (pooling.LAST,)) -> dict[int, Tokens]:
        """The class token and the patch tokens at each of the `layers`, from one pass over images [B, H, W, 1 or 3]."""
        return self.network.tokens((self._resized(images, portable=True) - self.mean) / self.stddev, layers)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self._pooled(self._resized(images, portable=True), portable=True)

    def resized(self, image: tf.Tensor) -> tf.Tensor:
        """One image [H, W, 1 or 3], uint8 or from 0 to 1, as the network sees it: [*size, 3], from 0 to 1."""
        return self._resized(tf.convert_to_tensor(image)[None], portable=False)[0]

    def features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Float32 [N, feature_size] for uint8 images [H, W, 1 or 3], whose sizes may differ.

        Only a few are held at their own size at once, so `images` may be a sequence that reads each on demand.
        """
        resize, pool = self._graphs
        # On a CPU, larger batches fall out of the processor's cache and are slower.
        at_once = 64 if tf.config.get_visible_devices("GPU") else 4
        features = np.empty((len(images), self.feature_size), np.float32)
        with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _LARGE_IMAGES_AT_ONCE)) as threads:
            for start in range(0, len(images), at_once):
                rows = range(start, min(start + at_once, len(images)))
                features[start : rows.stop] = pool(tf.stack(list(threads.map(lambda row: resize(images[row]), rows))))
        return features

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], self.feature_size

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "network": keras.saving.serialize_keras_object(self.network),
            "source": self.source,
            "mean": self.mean.tolist(),
            "stddev": self.stddev.tolist(),
            "views": [list(view) for view in self.views],
            "flips": list(self.flips),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Backbone":
        return cls(**{**config, "network": keras.saving.deserialize_keras_object(config["network"])})

    @functools.cached_property
    def _graphs(self) -> tuple[Callable[..., tf.Tensor], Callable[..., tf.Tensor]]:
        resize = tf.function(self.resized, [tf.TensorSpec([None] * 3, tf.uint8)], autograph=False)
        pool = tf.function(self._pooled, autograph=False)
        return resize.get_concrete_function(), pool.get_concrete_function(tf.TensorSpec([None, *self.size, 3]), False)

    def _resized(self, images: tf.Tensor, portable: bool) -> tf.Tensor:
        images = tf.convert_to_tensor(images)
        levels = resizing.resized(images, self.size, "bicubic", portable=portable)
        coloured = tf.clip_by_value(levels / (255 if images.dtype.is_integer else 1), 0.0, 1.0) + tf.zeros(3)
        return tf.ensure_shape(coloured, [None, *self.size, 3])

    def _pooled(self, images: tf.Tensor, portable: bool) -> tf.Tensor:
        copies, layers = [(images - self.mean) / self.stddev], [view.layer for view in self.views]
        for flip in self.flips:
            copies += [tf.reverse(copy, [_FLIPPED_AXES[flip]]) for copy in copies]
        return pooling.pooled([self.network.tokens(copy, layers, portable) for copy in copies], self.views)
