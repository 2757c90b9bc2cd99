"""Turns images in whatever form users have them into checked batches for a model."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.overlapping import map_ahead
from ivvae_tf.data.class_names import comparison_key
from ivvae_tf.data.findings import some
from ivvae_tf.data.images import image_files
from ivvae_tf.data.images.image_arrays import NotABatch, as_batch, as_bytes, check_brightness
from ivvae_tf.data.images.originals import ArrayOriginals, FileOriginals, Originals
from ivvae_tf.data.images.pixel_ranges import restored
from ivvae_tf.data.tables import label_cells
from ivvae_tf.vae.autoencoder import Autoencoder

# Files are read in groups, which are held at their own size. Large photos make smaller groups.
_GROUP_FILES = 128
_GROUP_BYTES = 2**27
# The backbone has the next group's files while the last group's features are stored and used.
_GROUPS_AT_ONCE = 2


def is_batched(images: Any) -> bool:
    """Whether images come a batch at a time: from a `tf.data.Dataset`, a `PyDataset` or a generator."""
    return isinstance(images, tf.data.Dataset | keras.utils.PyDataset | Iterator)


class _DecodedFile(NamedTuple):
    """`pixels` are at the model's size. `detailed` has the image for each least side that a backbone asks for."""

    path: Path
    digest: bytes
    pixels: np.ndarray
    detailed: Mapping[int, np.ndarray]

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + sum(image.nbytes for image in self.detailed.values())


class ReadFiles(NamedTuple):
    """The files that can be read; their images, exactly as training has them; and why the others cannot."""

    readable: list[Path]
    images: ImageBatch | None
    reasons: list[str]


@dataclasses.dataclass(frozen=True)
class _DecodedOriginals:
    """Files that need not be decoded again. They have the cache keys of the same `files` in a data set."""

    decoded: Sequence[_DecodedFile]
    files: FileOriginals

    def __len__(self) -> int:
        return len(self.decoded)

    def read(self, row: int, shortest: int = 0) -> np.ndarray:
        return self.decoded[row].detailed[2 * shortest]

    def key(self, row: int) -> str:
        return self.files.key(row)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)([self.decoded[row] for row in rows], self.files.take(rows))


@dataclasses.dataclass(frozen=True)
class Reader:
    """Gives `ImageBatch` arrays: pixels [N, H, W, C] and, for a model with a backbone, features.

    For the steps of `fit` and `evaluate`, it adds the `backbone_inputs` if the model needs them.
    """

    model: Autoencoder
    for_steps: bool = False

    def read(self, images: Any, *, training: bool = False) -> ImageBatch:
        """From an array, file names, or batches of images or of (images, labels)."""
        if isinstance(images, ImageBatch):
            return images
        if is_batched(images):
            return self._joined([self.read(self.checked(batch), training=training) for batch in _images_of(images)])
        paths = paths_in(images)
        if paths:
            _, read, reasons = self.files(paths)
            if read is None or reasons:
                raise InputError(" ".join(reasons[:3]))
            return read
        images = as_batch(images, self.model.image_shape)
        check_brightness(images.max(), training=training)
        return self.arrays(images)

    def arrays(self, images: np.ndarray) -> ImageBatch:
        """From checked images [N, H, W, C]."""
        if self.model.extractor is None:
            return ImageBatch(images)
        return self._observed(images, ArrayOriginals.from_arrays(as_bytes(images)), False)

    def at_sites(self, images: Any, sites: Any) -> ImageBatch:
        """As `read`, with the `sites` that they were taken at."""
        read = self.read(images)
        return read if sites is None else dataclasses.replace(read, sites=self.site_ids(sites, len(read)))

    def site_ids(self, sites: Any, count: int) -> np.ndarray:
        """Int32 [count], from one site's name or from so many. None, NaN and "" are unknown, and give -1."""
        if not self.model.sites:
            raise InputError("This model knows no sites. Train one with --site_column or --site_level, or give none.")
        given = np.atleast_1d(np.asarray(sites, object))
        if given.shape != (count,) and np.ndim(sites):
            raise InputError(f"There are {count} images but {given.size} sites. Give one, or one each.")
        names: list[str] = ["" if pd.isna(site) else label_cells.plain(str(site)) for site in given]
        ids = {name: self._site_id(name) for name in sorted(set(names))}
        return np.broadcast_to([ids[name] for name in names], count).astype(np.int32)

    def each(self, images: Sequence[Any]) -> ImageBatch:
        """From single images, each a file name or an array of any size and type."""
        batches = (self.read(image if paths_in(image) else [image]) for image in images)
        return ImageBatch.joined([self._at_model_size(batch) for batch in batches])

    def checked(self, batch: Any) -> np.ndarray:
        """The images of one of a dataset's batches."""
        try:
            return as_batch(batch, self.model.image_shape)
        except NotABatch as error:
            raise InputError(f"{error} A dataset must yield batches, as from `dataset.batch(256)`.") from None

    def files(self, paths: Sequence[Path]) -> ReadFiles:
        readable = []
        parts = []
        reasons = []
        for group in self.file_groups(paths):
            readable += group.readable
            reasons += group.reasons
            if group.images:
                parts.append(group.images)
        return ReadFiles(readable, ImageBatch.joined(parts) if parts else None, reasons)

    def file_groups(self, paths: Sequence[Path]) -> Iterator[ReadFiles]:
        """As `files`, a group of neighbours at a time. The next group is read while the caller uses one."""
        decoded = map_ahead(self._decode, paths, 2 * (os.cpu_count() or 1))
        return map_ahead(self._read_group, _in_groups(decoded), _GROUPS_AT_ONCE)

    def _site_id(self, name: str) -> int:
        known = self.model.sites
        if not name:
            return -1
        if name in known:
            return known.index(name)
        keys = [comparison_key(site) for site in known]
        if comparison_key(name) not in keys:
            raise InputError(
                f"The model has not seen the site {name!r}. It knows {some(known, 20)}. Leave the site out "
                "to have the nearest inferred, or add that site's photos to the data and train again."
            )
        return keys.index(comparison_key(name))

    def _decode(self, path: Path) -> _DecodedFile | str:
        """The file, or why it cannot be read."""
        backbones = self.model.extractor.backbones if self.model.extractor else []
        try:
            file = image_files.ImageFile(path, self.model.pixel_range)
            pixels = file.at_shape(self.model.image_shape)
            file.check_visible()
            detailed = {backbone.detailed_side: file.at_own_size(backbone.detailed_side) for backbone in backbones}
        except image_files.UnreadableImage as error:
            return str(error)
        return _DecodedFile(path, file.digest, pixels, detailed)

    def _read_group(self, results: Sequence[_DecodedFile | str]) -> ReadFiles:
        reasons = [result for result in results if isinstance(result, str)]
        decoded = [result for result in results if isinstance(result, _DecodedFile)]
        if not decoded:
            return ReadFiles([], None, reasons)
        images = self._observed(np.stack([file.pixels for file in decoded]), self._originals(decoded), True)
        return ReadFiles([file.path for file in decoded], images, reasons)

    def _originals(self, decoded: Sequence[_DecodedFile]) -> Originals:
        paths = np.array([str(file.path) for file in decoded], object)
        digests = np.array([list(file.digest) for file in decoded], np.uint8)
        return _DecodedOriginals(decoded, FileOriginals(Path(), paths, digests, restored(self.model.pixel_range)))

    def _observed(self, pixels: np.ndarray, originals: Originals, hide_progress: bool) -> ImageBatch:
        extractor = self.model.extractor
        if extractor is None:
            return ImageBatch(pixels)
        features = extractor.embed(originals, hide_progress=hide_progress)
        images = ImageBatch(pixels, features, None, extractor.tuned_logits(originals, hide_progress=hide_progress))
        if not (self.for_steps and self.model.runs_backbone_in_step):
            return images
        backbone = extractor.largest_backbone
        inputs = np.empty((len(originals), *backbone.size, 3), np.uint8)
        for row in range(len(originals)):
            inputs[row] = np.round(255 * backbone.resize_one(originals.read(row, backbone.detailed_side // 2)))
        return dataclasses.replace(images, backbone_inputs=inputs)

    def _joined(self, parts: list[ImageBatch]) -> ImageBatch:
        if not parts:
            raise InputError("The dataset is empty.")
        if len({part.pixels.shape[1:] for part in parts}) > 1:
            parts = [self._at_model_size(part) for part in parts]
        return ImageBatch.joined(parts)

    def _at_model_size(self, images: ImageBatch) -> ImageBatch:
        return dataclasses.replace(images, pixels=np.clip(preprocess(images.pixels, self.model.image_shape), 0, 1))


def _in_groups(results: Iterable[_DecodedFile | str]) -> Iterator[list[_DecodedFile | str]]:
    group: list[_DecodedFile | str] = []
    size = 0
    for result in results:
        group.append(result)
        if isinstance(result, _DecodedFile):
            size += result.nbytes
        if len(group) == _GROUP_FILES or size >= _GROUP_BYTES:
            yield group
            group = []
            size = 0
    if group:
        yield group


def _images_of(source: Any) -> Iterator[Any]:
    """The images of each of a dataset's batches."""
    for element in _elements_of(source):
        parts = element if isinstance(element, tuple) else (element,)
        if len(parts) > 2 or isinstance(parts[0], dict):
            kinds = tf.nest.map_structure(lambda part: type(part).__name__, element)
            raise InputError(f"A dataset must yield images or (images, labels); received {kinds}.")
        yield parts[0]


def _elements_of(source: Any) -> Iterator[Any]:
    if isinstance(source, tf.data.Dataset):
        if source.cardinality() != tf.data.INFINITE_CARDINALITY:
            return source.as_numpy_iterator()
    elif not isinstance(source, keras.utils.PyDataset):
        return source
    elif source.num_batches:
        return (source[index] for index in range(source.num_batches))
    raise InputError("The dataset is endless or empty. Remove its `repeat()`, or `take` some of its batches.")


def paths_in(images: Any) -> list[Path]:
    """The file names that `images` holds, or none if it holds something else."""
    names = [images] if isinstance(images, str | os.PathLike) else images
    is_listed = isinstance(names, list | tuple) or getattr(names, "ndim", 0) == 1
    if is_listed and all(isinstance(name, str | os.PathLike) for name in names):
        return [Path(name).expanduser() for name in names]
    return []
