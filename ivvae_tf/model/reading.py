"""Turns images in whatever form users have them into checked batches for a model."""

import concurrent.futures
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import image_files
from ivvae_tf.data.images.image_arrays import NotABatch, as_batch, as_bytes, check_brightness
from ivvae_tf.model.autoencoder import Autoencoder

_FILES_AT_ONCE = 64


def is_batched(images: Any) -> bool:
    """Whether images come a batch at a time: from a `tf.data.Dataset`, a `PyDataset` or a generator."""
    return isinstance(images, tf.data.Dataset | keras.utils.PyDataset | Iterator)


@dataclasses.dataclass(frozen=True)
class Reader:
    """Gives arrays [N, H, W, C], or for a model with a backbone `Observed` ones."""

    model: Autoencoder

    def read(self, images: Any, *, training: bool = False) -> Any:
        """From an array, file names, or batches of images or of (images, labels)."""
        if isinstance(images, Observed):
            return images
        if is_batched(images):
            return self.first_batches(images, None, training=training)
        if paths := paths_in(images):
            _, read, reasons = self.files(paths)
            if reasons:
                raise InputError(" ".join(reasons[:3]))
            return read
        images = as_batch(images, self.model.image_shape)
        check_brightness(images.max(), training=training)
        return self.featured(images)

    def first_batches(self, source: Any, steps: int | None, *, training: bool = False) -> Any:
        """From so many of a dataset's batches, or with None from all."""
        batches = itertools.islice(self.batches(source, steps), steps)
        return self._joined([self.read(self.checked(images), training=training) for images, _ in batches])

    def each(self, images: Sequence[Any]) -> Any:
        """From single images, each a file name or an array of any size and type."""
        batches = (self.read(image if paths_in(image) else np.asarray(image)[None]) for image in images)
        return joined([self._at_model_size(batch) for batch in batches])

    def featured(self, images: np.ndarray) -> Any:
        """A checked batch, with its features if the model has a backbone."""
        if not self.model.backbone:
            return images
        return Observed(images, self.model.backbone.features(list(as_bytes(images))))

    def checked(self, batch: Any) -> np.ndarray:
        """The images of one of a dataset's batches."""
        try:
            return as_batch(batch, self.model.image_shape)
        except NotABatch as error:
            raise InputError(f"{error} A dataset must yield batches, as from `dataset.batch(256)`.") from None

    def batches(self, source: Any, steps: int | None = None) -> Iterator[tuple[Any, Any]]:
        """The images and the labels, or None, of each batch. An endless source gives `steps` of them."""
        elements: Iterable[Any] = source
        if isinstance(source, tf.data.Dataset):
            is_endless = source.cardinality() == tf.data.INFINITE_CARDINALITY
            if is_endless and steps is None:
                raise InputError("The dataset is endless: give the number of steps, or remove its `repeat()`.")
            elements = (source.take(steps) if is_endless else source).as_numpy_iterator()
        elif isinstance(source, keras.utils.PyDataset):
            if (count := source.num_batches or steps) is None:
                raise InputError("The dataset is endless: give the number of steps.")
            elements = (source[index] for index in range(count))
        else:
            elements = itertools.islice(source, steps)
        is_empty = True
        for element in elements:
            is_empty = False
            yield images_and_labels(element)
        if is_empty:
            raise InputError("The dataset is empty.")

    def files(self, paths: Sequence[Path]) -> tuple[list[Path], Any, list[str]]:
        """The files that can be read; their images, resized as the served model resizes them; and why others cannot."""
        backbone, readable, parts, reasons = self.model.backbone, [], [], []
        read = functools.partial(image_files.read_or_reason, pixel_range=self.model.pixel_range)
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:

            def shrunk(path: Path) -> Any:
                image = read(path)
                return image if isinstance(image, str) else [part.numpy() for part in self._shrink(image)]

            for start in range(0, len(paths), _FILES_AT_ONCE):
                batch = paths[start : start + _FILES_AT_ONCE]
                results = dict(enumerate(threads.map(shrunk, batch)))
                reasons += [results.pop(row) for row in list(results) if isinstance(results[row], str)]
                readable += [batch[row] for row in results]
                if results:
                    pixels, *squares = map(np.stack, zip(*results.values(), strict=True))
                    parts.append(Observed(pixels, self._features(squares[0])) if backbone else pixels)
        return readable, joined(parts) if parts else None, reasons

    def _features(self, squares: np.ndarray) -> np.ndarray:
        # On a CPU, larger batches fall out of the processor's cache and are slower.
        return np.concatenate([self._backbone(squares[start : start + 8]) for start in range(0, len(squares), 8)])

    @functools.cached_property
    def _backbone(self) -> Callable[[np.ndarray], tf.Tensor]:
        backbone = self.model.backbone
        assert backbone is not None
        return tf.function(backbone.call, [tf.TensorSpec((None, *backbone.size, 3))], autograph=False)

    @functools.cached_property
    def _shrink(self) -> Callable[[np.ndarray], list[tf.Tensor]]:
        spec = tf.TensorSpec((None, None, 3), tf.uint8)
        return tf.function(self.model.shrunk, [spec], autograph=False).get_concrete_function()

    def _joined(self, parts: list[Any]) -> Any:
        if len({getattr(part, "pixels", part).shape[1:] for part in parts}) > 1:
            parts = [self._at_model_size(part) for part in parts]
        return joined(parts)

    def _at_model_size(self, images: Any) -> Any:
        pixels = np.clip(preprocess(getattr(images, "pixels", images), self.model.image_shape), 0, 1)
        return Observed(pixels, images.features) if isinstance(images, Observed) else pixels


def images_and_labels(element: Any) -> tuple[Any, Any]:
    """The images and the labels, or None, of what a dataset yields."""
    parts = element if isinstance(element, tuple) else (element,)
    if len(parts) > 2 or isinstance(parts[0], dict):
        kinds = tf.nest.map_structure(lambda part: type(part).__name__, element)
        raise InputError(f"A dataset must yield images or (images, labels); received {kinds}.")
    return (*parts, None)[:2]  # type: ignore[return-value]


def paths_in(images: Any) -> list[Path]:
    """The file names that `images` holds, or none if it holds something else."""
    names = [images] if isinstance(images, str | os.PathLike) else images
    is_listed = isinstance(names, list | tuple) or getattr(names, "ndim", 0) == 1
    if is_listed and all(isinstance(name, str | os.PathLike) for name in names):
        return [Path(name).expanduser() for name in names]
    return []


def joined(parts: list[Any]) -> Any:
    return Observed.joined(parts) if isinstance(parts[0], Observed) else np.concatenate(parts)
