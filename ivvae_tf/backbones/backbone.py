"""A frozen pretrained network that turns an image into features."""

import concurrent.futures
import functools
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from ivvae_tf.backbones import edges, pooling
from ivvae_tf.backbones import views as all_views
from ivvae_tf.backbones.dinov2 import Dinov2
from ivvae_tf.backbones.keras_networks import KerasNetwork
from ivvae_tf.backbones.pooling import Tokens
from ivvae_tf.backbones.views import Part
from ivvae_tf.batches import resizing
from ivvae_tf.batches.augment import Augmentation
from ivvae_tf.core.errors import InputError

# A change to reading, resizing or pooling needs a new number, which starts new caches of features.
_VERSION = 3
_LARGE_IMAGES_AT_ONCE, _GPU_BATCH = 4, 64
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
        parts: of the features. All come from one pass.
        flips: the features are averaged over the mirror images that these settings of an augmentation allow.
        views: each view's share of the features, if the `parts` were weighed on some data.
    """

    def __init__(
        self,
        network: Dinov2 | KerasNetwork,
        source: str,
        mean: npt.ArrayLike,
        stddev: npt.ArrayLike,
        parts: Sequence[Part] = (),
        flips: Sequence[str] = (),
        views: Mapping[str, float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.network, self.source = network, source
        self.mean, self.stddev = np.array(mean, np.float32), np.array(stddev, np.float32)
        self.parts = tuple(Part(*part) for part in parts or all_views.fixed(network.has_class_token))
        self.flips, self.views = tuple(flips), dict(views or {})
        # Functions, since Keras reads every property when it saves, and saves any layer that it finds there.
        self._widest = functools.cache(lambda: self.changed(parts=self._every_part, views={}))
        self._width, self._graphs = functools.cache(self._width_of), functools.cache(self._traced)
        self.feature_size = sum(map(self._width, self.parts))
        self.trainable = False
        self.built = True

    @property
    def size(self) -> tuple[int, int]:
        """The height and width at which the network sees an image."""
        return self.network.size

    @property
    def detailed_side(self) -> int:
        """A large JPEG is decoded at a fraction of its size, with sides of at least this."""
        return 2 * max(self.size)

    @functools.cached_property
    def offered(self) -> dict[str, list[Part]]:
        """The views that this network can give, by name."""
        patches = self.network.blank_tokens().patches.shape[1]
        return all_views.offered(self.network.depth, self.network.has_class_token, patches)

    def widest(self) -> "Backbone":
        """The backbone with every part, at equal weights. The cache keeps its features, whichever views a run uses."""
        return self._widest()

    def of_widest(self, widest: np.ndarray) -> np.ndarray:
        """This backbone's features [N, feature_size], from those of `widest`."""
        length = float(np.linalg.norm([part.weight for part in self.parts]))
        return np.hstack([self.part_of(widest, part) * (part.weight / length) for part in self.parts])

    def part_of(self, widest: np.ndarray, part: Part) -> np.ndarray:
        """One part of the features of `widest`, at unit length."""
        parts = self._every_part
        start = sum(map(self._width, parts[: parts.index(part._replace(weight=1.0))]))
        return widest[:, start : start + self._width(part)] * len(parts) ** 0.5

    def changed(self, **changes: Any) -> "Backbone":
        """With other arguments, on the same network."""
        own = {name: getattr(self, name) for name in ("source", "mean", "stddev", "parts", "flips", "views", "name")}
        return Backbone(self.network, **own | changes)

    @property
    def identity(self) -> str:
        """A hash of everything that decides the features."""
        reading = (_VERSION, self.network.architecture, self.size, [list(part) for part in self.parts], *self.flips)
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
        return self if asked == list(self.flips) else self.changed(flips=asked)

    def tokens(self, images: tf.Tensor, layers: Sequence[int] = (pooling.LAST,)) -> dict[int, Tokens]:
        """The class token and the patch tokens at each of the `layers`, from one pass over images [B, H, W, 1 or 3]."""
        return self.network.tokens((self._resized(images, portable=True) - self.mean) / self.stddev, layers)

    def by_layer(self, images: tf.Tensor, portable: bool) -> dict[int | None, Tokens]:
        """The tokens that the parts are pooled from, for `resized` images [B, *size, 3]."""
        wanted = {part.layer for part in self.parts}
        layers = sorted(layer for layer in wanted if layer is not None)
        found: dict[Any, Tokens] = (
            self.network.tokens((images - self.mean) / self.stddev, layers, portable) if layers else {}
        )
        return found | ({None: Tokens(None, edges.histograms(images))} if None in wanted else {})

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self._pooled(self._resized(images, portable=True), portable=True)

    def resized(self, image: tf.Tensor) -> tf.Tensor:
        """One image [H, W, 1 or 3], uint8 or from 0 to 1, as the network sees it: [*size, 3], from 0 to 1."""
        return self._resized(tf.convert_to_tensor(image)[None], portable=False)[0]

    def features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Float32 [N, feature_size] for uint8 images [H, W, 1 or 3], whose sizes may differ.

        Only a few are held at their own size at once, so `images` may be a sequence that reads each on demand.
        """
        resize, pools = self._graphs()
        # On a CPU, larger batches fall out of the processor's cache and are slower.
        at_once = -(-_GPU_BATCH // len(pools)) if tf.config.get_visible_devices("GPU") else 4
        features = np.empty((len(images), self.feature_size), np.float32)
        reading = concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _LARGE_IMAGES_AT_ONCE))

        def fill(start: int) -> None:
            rows = range(start, min(start + at_once, len(images)))
            squares = tf.stack(list(reading.map(lambda row: resize(images[row]), rows)))
            features[start : rows.stop] = pools[start // at_once % len(pools)](squares)

        # One batch is read while each device works on another.
        with reading, concurrent.futures.ThreadPoolExecutor(len(pools) + 1) as batches:
            list(batches.map(fill, range(0, len(images), at_once)))
        return features

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], self.feature_size

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "network": keras.saving.serialize_keras_object(self.network),
            "source": self.source,
            "mean": self.mean.tolist(),
            "stddev": self.stddev.tolist(),
            "parts": [list(part) for part in self.parts],
            "views": dict(self.views),
            "flips": list(self.flips),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Backbone":
        return cls(**{**config, "network": keras.saving.deserialize_keras_object(config["network"])})

    def _traced(self) -> tuple[Callable[..., tf.Tensor], list[Callable[..., tf.Tensor]]]:
        """The resizing of one image, and the network on each device."""
        resize = tf.function(self.resized, [tf.TensorSpec([None] * 3, tf.uint8)], autograph=False)
        pools: list[Callable[[tf.Tensor], tf.Tensor]] = []
        for device in devices():
            with tf.device(device):
                own = self.from_config(self.get_config()) if pools else self
                if pools:
                    own.set_weights(self.get_weights())
            pools.append(_on_device(own._pooled, device, tf.TensorSpec([None, *self.size, 3])))
        return resize.get_concrete_function(), pools

    @property
    def _every_part(self) -> list[Part]:
        offered = (part for parts in self.offered.values() for part in parts)
        return list(dict.fromkeys(part._replace(weight=1.0) for part in (*offered, *self.parts)))

    def _width_of(self, part: Part) -> int:
        blank = Tokens(None, tf.zeros((1, edges.CELLS**2, edges.DIRECTIONS)))
        return int(
            pooling.POOLINGS[part.pooling](blank if part.layer is None else self.network.blank_tokens()).shape[1]
        )

    def _resized(self, images: tf.Tensor, portable: bool) -> tf.Tensor:
        images = tf.convert_to_tensor(images)
        levels = resizing.resized(images, self.size, "bicubic", portable=portable)
        coloured = tf.clip_by_value(levels / (255 if images.dtype.is_integer else 1), 0.0, 1.0) + tf.zeros(3)
        return tf.ensure_shape(coloured, [None, *self.size, 3])

    def _pooled(self, images: tf.Tensor, portable: bool) -> tf.Tensor:
        copies = [images]
        for flip in self.flips:
            copies += [tf.reverse(copy, [_FLIPPED_AXES[flip]]) for copy in copies]
        return pooling.pooled([self.by_layer(copy, portable) for copy in copies], self.parts)


def devices() -> list[str]:
    """Where features are computed: on every GPU of this machine, or else on its processor."""
    return [f"/GPU:{number}" for number in range(len(tf.config.get_visible_devices("GPU")))] or ["/CPU:0"]


def _on_device(pooled: Callable[..., tf.Tensor], device: str, spec: tf.TensorSpec) -> Callable[..., tf.Tensor]:
    def placed(images: tf.Tensor) -> tf.Tensor:
        with tf.device(device):
            return pooled(images, portable=False)

    graph = tf.function(placed, [spec], autograph=False)
    graph.get_concrete_function()
    return graph
