"""Decodes each image once, in parallel, into a file that training streams from."""

import concurrent.futures
import contextlib
import json
import math
import os
import zlib
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np

from ivvae_tf.core.progress import progress_bar
from ivvae_tf.data.images import cache, image_files
from ivvae_tf.data.images.file_digests import content_digests
from ivvae_tf.data.images.pixel_ranges import Levels, PixelRange
from ivvae_tf.data.images.storage import DiskImages

THUMBNAIL_SHAPE = (48, 48, 3)
# A JPEG is reduced for its thumbnail as for the usual model, so that one decoding serves both.
_THUMBNAIL_SOURCE_SIDE = 256
_FILES_PER_BATCH = 512
# Data that exceed the limit by themselves stay cached, with this much room for files that have changed.
_SLACK = 1.25


class Entry(NamedTuple):
    """A file's pixels and thumbnail lie at `offset`, and have that `checksum`. `digest` is of its own bytes, in hex."""

    offset: int
    checksum: int
    digest: str
    has_more_pages: bool
    is_stack: bool
    levels: Levels

    @classmethod
    def parse(cls, stored: bytes) -> Self:
        offset, checksum, digest, has_more_pages, is_stack, levels = json.loads(stored)
        return cls(offset, checksum, digest, has_more_pages, is_stack, Levels(*levels))


class PixelCache:
    """Reads the files of a `folder` at one shape and pixel range. Entries go by content, so all folders share them.

    Pixels are only ever appended, so a run that is reading them is not disturbed by another that adds more.
    """

    def __init__(
        self, folder: Path, image_shape: tuple[int, ...], pixel_range: PixelRange, cache_dir: str | Path | None
    ) -> None:
        self.folder = folder
        self.image_shape = image_shape
        self.pixel_range = pixel_range
        self._cache_dir = cache_dir
        self._entry_size = math.prod(image_shape) + math.prod(THUMBNAIL_SHAPE)
        name = cache.place(cache_dir, image_shape, tuple(map(float, pixel_range)))
        self._file = name.with_suffix(".pixels")
        self._index = cache.Table(name.with_suffix(".sqlite"), evicts=False)

    def entries(self, paths: Sequence[str]) -> Generator[Entry | str, None, None]:
        """For each file, its entry or why it has none. Only content that is new is decoded."""
        with cache.writing(self._file), cache.lock(self._file):
            self._empty_if_outgrown(needed_size=len(paths) * self._entry_size)
            with (
                self._file.open("a+b") as pixels,
                concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads,
                progress_bar(total=len(paths), desc="Reading images", unit="file") as progress,
            ):
                for start in range(0, len(paths), _FILES_PER_BATCH):
                    batch = paths[start : start + _FILES_PER_BATCH]
                    yield from self._read_batch(batch, pixels, threads)
                    progress.update(len(batch))
            # Opened under the lock, so that the offsets hold even if the file is evicted afterwards.
            self._reader = self._file.open("rb", buffering=0)
            cache.evict_others(self._file)

    def images(self, offsets: np.ndarray) -> tuple[DiskImages, DiskImages]:
        """The images and the thumbnails at those offsets, once `entries` has run to its end."""
        images = DiskImages(self._reader, offsets, self.image_shape)
        thumbnail_offsets = offsets + math.prod(self.image_shape)
        return images, DiskImages(self._reader, thumbnail_offsets, THUMBNAIL_SHAPE, images.lock)

    def _empty_if_outgrown(self, needed_size: int) -> None:
        """Entries cannot be cut out of a file that others stream from, so one that exceeds the limit starts anew."""
        largest_size = max(cache.size_limit(), _SLACK * needed_size)
        # Windows refuses to delete a file that another run has open.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if self._file.stat().st_size > largest_size:
                self._file.unlink()
                with cache.lock(self._index.file):
                    self._index.file.unlink()

    def _read_batch(
        self, paths: Sequence[str], pixels: BinaryIO, threads: concurrent.futures.Executor
    ) -> list[Entry | str]:
        digests = content_digests(self.folder, paths, self._cache_dir)
        cached = self._intact_entries([digest for digest in digests if digest], pixels)
        results: dict[str, Entry | str] = {}
        for path, digest in zip(paths, digests, strict=True):
            if digest in cached:
                results[path] = cached[digest]

        missing = [path for path in paths if path not in results]
        new_entries = {}
        pixels.seek(0, os.SEEK_END)
        for path, decoded in zip(missing, threads.map(self._decode, missing), strict=True):
            if isinstance(decoded, str):
                results[path] = decoded
                continue
            content, entry = decoded
            # The digest of the bytes that were decoded, in case the file has changed since it was hashed.
            digest = bytes.fromhex(entry.digest)
            if digest not in cached:
                cached[digest] = entry._replace(offset=pixels.tell())
                new_entries[digest] = json.dumps(cached[digest]).encode()
                pixels.write(content)
            results[path] = cached[digest]
        if new_entries:
            pixels.flush()
            self._index.put(new_entries)
        return [results[path] for path in paths]

    def _intact_entries(self, digests: Sequence[bytes], pixels: BinaryIO) -> dict[bytes, Entry]:
        """The index and the pixels are two files, and either may be lost or changed alone. The checksum ties them."""
        intact = {}
        for digest, stored in self._index.get(digests).items():
            entry = Entry.parse(stored)
            pixels.seek(entry.offset)
            if zlib.crc32(pixels.read(self._entry_size)) == entry.checksum:
                intact[digest] = entry
        return intact

    def _decode(self, path: str) -> tuple[bytes, Entry] | str:
        try:
            file = image_files.ImageFile(self.folder / path, self.pixel_range)
            content = file.at_shape(self.image_shape).tobytes()
            content += file.at_shape(THUMBNAIL_SHAPE, _THUMBNAIL_SOURCE_SIDE).tobytes()
            entry = Entry(
                0, zlib.crc32(content), file.digest.hex(), file.has_more_pages(), file.is_stack, file.levels()
            )
        except image_files.UnreadableImage as error:
            return str(error)
        return content, entry
