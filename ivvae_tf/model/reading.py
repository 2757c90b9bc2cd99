"""Turns images in whatever form users have them into checked batches for a model."""

import concurrent.futures
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from ivvae_tf.backbones import features
from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.findings import some
from ivvae_tf.data.images import image_files
from ivvae_tf.data.images.image_arrays import NotABatch, as_batch, as_bytes, check_brightness
from ivvae_tf.data.images.originals import ArrayOriginals
from ivvae_tf.data.tables import label_cells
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

    def read(self, images: Any, *, training: bool = False) -> Observed:
        """From an array, file names, or batches of images or of (images, labels)."""
        if isinstance(images, Observed):
            return images
        if is_batched(images):
            return self._joined([self.read(self.checked(batch), training=training) for batch in _images_of(images)])
        if paths := paths_in(images):
            _, read, reasons = self.files(paths)
            if read is None or reasons:
                raise InputError(" ".join(reasons[:3]))
            return read
        images = as_batch(images, self.model.image_shape)
        check_brightness(images.max(), training=training)
        if not (backbone := self.model.backbone):
            return Observed(images)
        if not training:
            return Observed(images, backbone.features(list(as_bytes(images))))
        originals = ArrayOriginals.of(as_bytes(images))
        return Observed(images, features.of(originals, backbone.widest(), None, backbone.of_widest))

    def at_sites(self, images: Any, sites: Any) -> Observed:
        """As `read`, with the `sites` that they were taken at."""
        read = self.read(images)
        return read if sites is None else dataclasses.replace(read, sites=self.site_ids(sites, len(read)))

    def site_ids(self, sites: Any, count: int) -> np.ndarray:
        """Int32 [count], from one site's name or from so many. None, NaN and "" are unknown, and give -1."""
        if not (names := self.model.sites):
            raise InputError("This model knows no sites. Train one with --site_column or --site_level, or give none.")
        given = np.atleast_1d(np.asarray(sites, object))
        if given.shape != (count,) and np.ndim(sites):
            raise InputError(f"There are {count} images but {given.size} sites. Give one, or one each.")
        ids = {name.casefold(): index for index, name in enumerate(names)} | {"": -1}
        texts: list[str] = ["" if pd.isna(site) else label_cells.plain(str(site)) for site in given]
        if strange := sorted({text for text in texts if text.casefold() not in ids}):
            raise InputError(
                f"The model has not seen the site {strange[0]!r}. It knows {some(names, 20)}. Leave the site out "
                "to have the nearest inferred, or add that site's photos to the data and train again."
            )
        return np.broadcast_to([ids[text.casefold()] for text in texts], count).astype(np.int32)

    def each(self, images: Sequence[Any]) -> Observed:
        """From single images, each a file name or an array of any size and type."""
        batches = (self.read(image if paths_in(image) else [image]) for image in images)
        return Observed.joined([self._at_model_size(batch) for batch in batches])

    def checked(self, batch: Any) -> np.ndarray:
        """The images of one of a dataset's batches."""
        try:
            return as_batch(batch, self.model.image_shape)
        except NotABatch as error:
            raise InputError(f"{error} A dataset must yield batches, as from `dataset.batch(256)`.") from None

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
            return pixels, self.model.backbone and file.at_own_size(self.model.backbone.detailed_side)
        except image_files.UnreadableImage as error:
            return str(error)

    def _joined(self, parts: list[Observed]) -> Observed:
        if not parts:
            raise InputError("The dataset is empty.")
        if len({part.pixels.shape[1:] for part in parts}) > 1:
            parts = [self._at_model_size(part) for part in parts]
        return Observed.joined(parts)

    def _at_model_size(self, images: Observed) -> Observed:
        return Observed(np.clip(preprocess(images.pixels, self.model.image_shape), 0, 1), images.features, images.sites)


def _images_of(source: Any) -> Iterator[Any]:
    """The images of each of a dataset's batches."""
    is_dataset, is_indexed = isinstance(source, tf.data.Dataset), isinstance(source, keras.utils.PyDataset)
    if (is_dataset and source.cardinality() == tf.data.INFINITE_CARDINALITY) or (is_indexed and not source.num_batches):
        raise InputError("The dataset is endless or empty. Remove its `repeat()`, or `take` some of its batches.")
    elements = source.as_numpy_iterator() if is_dataset else source
    for element in (source[index] for index in range(source.num_batches)) if is_indexed else elements:
        parts = element if isinstance(element, tuple) else (element,)
        if len(parts) > 2 or isinstance(parts[0], dict):
            kinds = tf.nest.map_structure(lambda part: type(part).__name__, element)
            raise InputError(f"A dataset must yield images or (images, labels); received {kinds}.")
        yield parts[0]


def paths_in(images: Any) -> list[Path]:
    """The file names that `images` holds, or none if it holds something else."""
    names = [images] if isinstance(images, str | os.PathLike) else images
    is_listed = isinstance(names, list | tuple) or getattr(names, "ndim", 0) == 1
    if is_listed and all(isinstance(name, str | os.PathLike) for name in names):
        return [Path(name).expanduser() for name in names]
    return []
