"""Turns images in whatever form users have them into checked batches for a model."""

import concurrent.futures
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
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

# So many are held at their own size.
_FILES_AT_ONCE = 16


def is_batched(images: Any) -> bool:
    """Whether images come a batch at a time: from a `tf.data.Dataset`, a `PyDataset` or a generator."""
    return isinstance(images, tf.data.Dataset | keras.utils.PyDataset | Iterator)


@dataclasses.dataclass(frozen=True)
class Reader:
    """Gives `Observed` arrays: pixels [N, H, W, C] and, for a model with a backbone, features."""

    model: Autoencoder

    def read(self, images: Any, *, training: bool = False) -> Any:
        """From an array, file names, or batches of images or of (images, labels). Without a backbone, the pixels."""
        found = self._read(images, training=training)
        return found.pixels if found.features is None else found

    def _read(self, images: Any, *, training: bool = False) -> Observed:
        if isinstance(images, Observed):
            return images
        if is_batched(images):
            return self.first_batches(images, None, training=training)
        if paths := paths_in(images):
            _, read, reasons = self.files(paths)
            if read is None or reasons:
                raise InputError(" ".join(reasons[:3]))
            return read
        images = as_batch(images, self.model.image_shape)
        check_brightness(images.max(), training=training)
        return self.featured(images)

    def first_batches(self, source: Any, steps: int | None, *, training: bool = False) -> Observed:
        """From so many of a dataset's batches, or with None from all."""
        batches = itertools.islice(self.batches(source, steps), steps)
        return self._joined([self._read(self.checked(images), training=training) for images, _ in batches])

    def each(self, images: Sequence[Any]) -> Observed:
        """From single images, each a file name or an array of any size and type."""
        batches = (self._read(image if paths_in(image) else [image]) for image in images)
        return Observed.joined([self._at_model_size(batch) for batch in batches])

    def featured(self, images: np.ndarray) -> Observed:
        """A checked batch, with its features if the model has a backbone."""
        backbone = self.model.backbone
        return Observed(images, backbone.features(list(as_bytes(images))) if backbone else None)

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

    def files(self, paths: Sequence[Path]) -> tuple[list[Path], Observed | None, list[str]]:
        """The files that can be read; their images, exactly as training has them; and why the others cannot."""
        backbone, readable, parts, reasons = self.model.backbone, [], [], []
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:
            for start in range(0, len(paths), _FILES_AT_ONCE):
                batch = paths[start : start + _FILES_AT_ONCE]
                results = list(zip(batch, threads.map(self._of_file, batch), strict=True))
                reasons += [result for _, result in results if isinstance(result, str)]
                if read := [(path, *result) for path, result in results if not isinstance(result, str)]:
                    files, pixels, detailed = zip(*read, strict=True)
                    readable += files
                    parts.append(Observed(np.stack(pixels), backbone.features(detailed) if backbone else None))
        return readable, Observed.joined(parts) if parts else None, reasons

    def _of_file(self, path: Path) -> tuple[np.ndarray, np.ndarray | None] | str:
        try:
            file = image_files.ImageFile(path, self.model.pixel_range)
            pixels = file.at_shape(self.model.image_shape)
            file.check_visible()
            return pixels, file.at_own_size(image_files.DETAILED_SIDE) if self.model.backbone else None
        except image_files.UnreadableImage as error:
            return str(error)

    def _joined(self, parts: list[Observed]) -> Observed:
        if len({part.pixels.shape[1:] for part in parts}) > 1:
            parts = [self._at_model_size(part) for part in parts]
        return Observed.joined(parts)

    def _at_model_size(self, images: Observed) -> Observed:
        return Observed(np.clip(preprocess(images.pixels, self.model.image_shape), 0, 1), images.features)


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
