"""Decodes a folder's images once, in parallel, into a file that training streams from."""

import concurrent.futures
import json
import math
import os
import zlib
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import filelock
import numpy as np
from tqdm import tqdm

from ivvae_tf.data.images import cache, image_files
from ivvae_tf.data.images.pixel_ranges import Levels, PixelRange
from ivvae_tf.data.images.storage import DiskImages

THUMBNAIL_SHAPE = (48, 48, 3)
# A JPEG is reduced for its thumbnail as for the usual model, so that one decoding serves both.
_THUMBNAIL_SOURCE_SIDE = 256
_FILES_AT_ONCE = 512


class Entry(NamedTuple):
    """A file's pixels and thumbnail lie at `place`, and have that `checksum`. `digest` is of its own bytes, in hex."""

    place: int
    checksum: int
    digest: str
    has_pages: bool
    is_stack: bool
    levels: Levels

    @classmethod
    def parse(cls, stored: bytes) -> Self:
        place, checksum, digest, has_pages, is_stack, levels = json.loads(stored)
        return cls(place, checksum, digest, has_pages, is_stack, Levels(*levels))


class PixelCache:
    """The files of a `folder`, at one shape and by one range.

    Pixels are only ever appended, so a run that is reading them is not disturbed by another that adds more.
    """

    def __init__(
        self, folder: Path, image_shape: tuple[int, ...], pixel_range: PixelRange, cache_dir: str | Path | None
    ) -> None:
        self.folder, self.image_shape, self.pixel_range = folder, image_shape, pixel_range
        name = cache.place(cache_dir, str(folder.resolve()), image_shape, tuple(map(float, pixel_range)))
        self._file, self._index = name.with_suffix(".pixels"), cache.Table(name.with_suffix(".sqlite"))

    def entries(self, paths: Sequence[str]) -> Generator[Entry | str, None, None]:
        """For each file, its entry or why it has none. Only those that have changed are decoded."""
        with (
            cache.writing(self._file),
            filelock.FileLock(f"{self._file}.lock"),
            self._file.open("a+b") as pixels,
            concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads,
            tqdm(total=len(paths), desc="Reading images", unit="file", disable=None, leave=False) as progress,
        ):
            for start in range(0, len(paths), _FILES_AT_ONCE):
                yield from self._of_batch(paths[start : start + _FILES_AT_ONCE], pixels, threads)
                progress.update(min(_FILES_AT_ONCE, len(paths) - start))

    def images(self, places: np.ndarray) -> tuple[DiskImages, DiskImages]:
        """The images and the thumbnails of the entries with those places."""
        starts = ((places, self.image_shape), (places + math.prod(self.image_shape), THUMBNAIL_SHAPE))
        images, thumbnails = (DiskImages(self._file.open("rb", buffering=0), *start) for start in starts)
        return images, thumbnails

    def _of_batch(
        self, paths: Sequence[str], pixels: BinaryIO, threads: concurrent.futures.Executor
    ) -> list[Entry | str]:
        keys = {os.fsencode(f"{path}\0{cache.stamp(self.folder / path)}"): path for path in paths}
        stored = {keys[key]: Entry.parse(value) for key, value in self._index.get(list(keys)).items()}
        found: dict[str, Entry | str] = {path: entry for path, entry in stored.items() if self._holds(pixels, entry)}
        missing, new = {key: path for key, path in keys.items() if path not in found}, {}
        pixels.seek(0, os.SEEK_END)
        for (key, path), decoded in zip(missing.items(), threads.map(self._decode, missing.values()), strict=True):
            if isinstance(decoded, str):
                found[path] = decoded
                continue
            found[path] = decoded[1]._replace(place=pixels.tell())
            new[key] = json.dumps(found[path]).encode()
            pixels.write(decoded[0])
        if new:
            pixels.flush()
            self._index.put(new)
        return [found[path] for path in paths]

    def _holds(self, pixels: BinaryIO, entry: Entry) -> bool:
        """The index and the pixels are two files, and either may be lost or changed alone. The checksum ties them."""
        pixels.seek(entry.place)
        return zlib.crc32(pixels.read(math.prod(self.image_shape) + math.prod(THUMBNAIL_SHAPE))) == entry.checksum

    def _decode(self, path: str) -> tuple[bytes, Entry] | str:
        try:
            file = image_files.ImageFile(self.folder / path, self.pixel_range)
            content = file.at_shape(self.image_shape).tobytes()
            content += file.at_shape(THUMBNAIL_SHAPE, _THUMBNAIL_SOURCE_SIDE).tobytes()
            levels = file.levels()
            return content, Entry(0, zlib.crc32(content), file.digest.hex(), file.has_pages(), file.is_stack, levels)
        except image_files.UnreadableImage as error:
            return str(error)
