"""Frozen pretrained networks that turn an image into features."""

import concurrent.futures
import functools
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.backbones import dinov2, pretrained_files
from ivvae_tf.backbones.keras_hub_networks import KerasHubNetwork
from ivvae_tf.core.errors import InputError

# A change to resizing or pooling needs a new number, which starts new caches of features.
_VERSION = 2
# A transformer's class token tells objects apart best. Its mean patch token adds texture.
_PART_WEIGHTS = (1.0, 0.6)
_LARGE_IMAGES_AT_ONCE = 4
_IMAGENET_MEAN, _IMAGENET_STDDEV = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@keras.saving.register_keras_serializable("ivvae_tf")
class Backbone(keras.layers.Layer):
    """Images [B, H, W, 1 or 3] of any size, from 0 to 1, to features [B, feature_size] of unit length.

    It is frozen, and computes in float32 under any policy. `network` has a `side`, and takes images
    [B, side, side, 3], less `mean` and over `stddev`, to [B, parts, width]. `source` is the name that `load` was given.
    """

    def __init__(
        self, network: keras.layers.Layer, source: str, mean: Sequence[float], stddev: Sequence[float], **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.network, self.source, self.side = network, source, int(network.side)
        self.mean, self.stddev = np.array(mean, np.float32), np.array(stddev, np.float32)
        _, parts, width = network.compute_output_spec(keras.KerasTensor((1, self.side, self.side, 3))).shape
        self.feature_size = int(parts * width)
        self.trainable = False
        self.supports_jit = False  # XLA has no kernel for the resizing.
        self.built = True

    @property
    def identity(self) -> str:
        """A hash of everything that decides the features."""
        digest = hashlib.sha256(repr((_VERSION, type(self.network).__name__, self.side)).encode())
        for values in (self.mean, self.stddev, *self.weights):
            digest.update(np.asarray(values).tobytes())
        return digest.hexdigest()[:24]

    def augmented(self, augmentation: Any) -> "Backbone":
        """The backbone for a model with that augmentation."""
        if augmentation:
            raise InputError(
                "A backbone's features are computed once, so augmentation cannot reach them. Leave it out, or set the "
                "backbone to none."
            )
        return self

    def resized(self, image: tf.Tensor) -> tf.Tensor:
        """One image [H, W, 1 or 3], from 0 to 1, as the network sees it: [side, side, 3]."""
        return self._resized(tf.cast(image, tf.float32)[None])[0]

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self._pooled(self._resized(images), portable=True)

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
                squares = threads.map(lambda row: resize(images[row][None]), rows)
                features[start : rows.stop] = pool(tf.concat(list(squares), 0))
        return features

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], self.feature_size

    def get_config(self) -> dict[str, Any]:
        own = {"source": self.source, "mean": self.mean.tolist(), "stddev": self.stddev.tolist()}
        return {**super().get_config(), **own, "network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Backbone":
        return cls(**{**config, "network": keras.saving.deserialize_keras_object(config["network"])})

    @functools.cached_property
    def _graphs(self) -> tuple[Callable[..., tf.Tensor], Callable[..., tf.Tensor]]:
        any_image, batch = tf.TensorSpec([None] * 4, tf.uint8), tf.TensorSpec([None, self.side, self.side, 3])
        resize = tf.function(lambda image: self._resized(image, white=255), [any_image], autograph=False)
        return resize, tf.function(lambda squares: self._pooled(squares, portable=False), [batch], autograph=False)

    def _resized(self, images: tf.Tensor, white: int = 1) -> tf.Tensor:
        size = (self.side, self.side)
        square = images if images.shape[1:3] == size else tf.image.resize(images, size, "bicubic", antialias=True)
        coloured = tf.clip_by_value(tf.cast(square, tf.float32) / white, 0.0, 1.0) + tf.zeros(3)
        return tf.ensure_shape(coloured, [None, self.side, self.side, 3])

    def _pooled(self, images: tf.Tensor, portable: bool) -> tf.Tensor:
        parts = tf.math.l2_normalize(self.network((images - self.mean) / self.stddev, portable=portable), -1)
        weights = np.array(_PART_WEIGHTS[: parts.shape[1]], np.float32)[:, None]
        return tf.reshape(parts * (weights / np.linalg.norm(weights)), [-1, self.feature_size])


def load(name: str | Path) -> Backbone:
    """The backbone `dinov2_small`, `hf://OWNER/NAME`, or the one in a folder saved by transformers, timm or KerasHub.

    Raises `Unavailable` if it would have to be downloaded and cannot be.
    """
    folder = pretrained_files.folder_of(str(name))
    try:
        config = _json(folder / "config.json")
        return Backbone(_network(folder, config), str(name), *_pixel_statistics(folder, config), name="backbone")
    except Exception as error:  # Three libraries read these files, each with errors of its own.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The backbone {name} cannot be loaded from {folder} ({type(error).__name__}: {reason}). If its files are "
            "damaged, fetch them again. Otherwise choose an image network that KerasHub reads, such as DINOv2, ViT "
            "or one of timm's ResNets."
        ) from error


def _network(folder: Path, config: dict[str, Any]) -> keras.layers.Layer:
    if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
        return KerasHubNetwork.from_folder(folder, config)
    import safetensors.numpy

    return dinov2.Dinov2.from_checkpoint(config, safetensors.numpy.load_file(folder / "model.safetensors"))


def _pixel_statistics(folder: Path, config: dict[str, Any]) -> tuple[Sequence[float], Sequence[float]]:
    """The mean and deviation that the network was trained with, from wherever its library keeps them."""
    if timm := config.get("pretrained_cfg"):
        return timm["mean"], timm["std"]
    if converter := _json(folder / "image_converter.json").get("config"):
        stddev = 1 / (255 * np.array(converter["scale"] or 1.0))
        return -np.array(converter["offset"] or 0.0) * stddev, stddev
    transformers = _json(folder / "preprocessor_config.json")
    return transformers.get("image_mean", _IMAGENET_MEAN), transformers.get("image_std", _IMAGENET_STDDEV)


def _json(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}
