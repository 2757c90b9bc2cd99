"""Decodes a folder's images once, in parallel, into a file that training streams from."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import hashlib
import math
import os
import sqlite3
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import filelock
import numpy as np
import platformdirs
from tqdm import tqdm

from ivvae_tf.data.images import image_files
from ivvae_tf.data.images.pixel_ranges import Levels, PixelRange, Survey
from ivvae_tf.data.images.storage import DiskImages

# A change to how files are decoded needs a new number, which starts new caches.
_VERSION = 3
_FILES_AT_ONCE = 512


class _Entry(NamedTuple):
    """What the index keeps of a file. `checksum` is of its pixels, and `digest` of its own bytes."""

    place: int
    checksum: int
    digest: bytes
    format: str
    has_pages: bool
    kind: str
    low: float
    high: float
    ink: str


@dataclasses.dataclass(frozen=True)
class Decoded:
    """What became of N files.

    Attributes:
        images: those of the files that can be read, in order.
        formats: Pillow's name of each file's format, or "" if it cannot be read; [N].
        digests: of each file's bytes, uint8 [N, 16].
        reasons: a sentence for each file that cannot be read.
        paged: the files that hold more pages or frames than the one that was read.
        survey: the levels that the files store.
    """

    images: DiskImages
    formats: np.ndarray
    digests: np.ndarray
    reasons: list[str]
    paged: list[str]
    survey: Survey


def place(cache_dir: str | Path | None, *key: object) -> Path:
    """A name in the cache folder, without a suffix."""
    root = Path(cache_dir).expanduser() if cache_dir else platformdirs.user_cache_path("ivvae_tf")
    root.mkdir(parents=True, exist_ok=True)
    return root / hashlib.sha256(repr((_VERSION, *key)).encode()).hexdigest()[:24]


def stamp(file: Path) -> str:
    with contextlib.suppress(OSError):
        status = file.stat()
        # The change time catches a copy that keeps the old modification time.
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return "unreadable"


def decoded(
    folder: Path,
    paths: Sequence[str],
    image_shape: tuple[int, ...],
    cache_dir: str | Path | None,
    pixel_range: PixelRange | None = None,
) -> Decoded:
    """Decodes only the files that have changed, or whose cached pixels have.

    Pixels are only ever appended, so a run that is reading the cache is not disturbed by another that updates it.
    """
    name = place(cache_dir, str(folder.resolve()), image_shape, pixel_range)
    places, formats = np.full(len(paths), -1), np.full(len(paths), "", object)
    digests, reasons, paged, survey = np.zeros((len(paths), 16), np.uint8), [], [], Survey()
    with filelock.FileLock(name.with_suffix(".lock")):
        for row, entry in enumerate(_entries(name, folder, paths, image_shape, pixel_range)):
            if isinstance(entry, str):
                reasons.append(entry)
                continue
            places[row], formats[row] = entry.place, sys.intern(entry.format)
            digests[row] = np.frombuffer(entry.digest, np.uint8)
            survey.add(Levels(entry.kind, entry.low, entry.high, entry.ink))
            if entry.has_pages:
                paged.append(paths[row])
        images = DiskImages(name.with_suffix(".pixels").open("rb", buffering=0), places[places >= 0], image_shape)
    return Decoded(images, formats, digests, reasons, paged, survey)


def _entries(
    name: Path, folder: Path, paths: Sequence[str], image_shape: tuple[int, ...], pixel_range: PixelRange | None
) -> Iterator[_Entry | str]:
    """For each file, its entry or the reason why it has none."""
    size, decode = math.prod(image_shape), functools.partial(_decode, image_shape, pixel_range)
    with (
        _index(name.with_suffix(".sqlite")) as index,
        name.with_suffix(".pixels").open("a+b") as pixels,
        concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool,
        tqdm(total=len(paths), desc="Reading images", unit="file", disable=None, leave=False) as progress,
    ):
        for start in range(0, len(paths), _FILES_AT_ONCE):
            batch = paths[start : start + _FILES_AT_ONCE]
            keys = {path: (os.fsencode(path), stamp(folder / path)) for path in batch}
            cached = {path: entry for path in batch if (entry := _cached(index, pixels, size, keys[path]))}
            fresh = pool.map(decode, [folder / path for path in batch if path not in cached])
            # A kill may have left half an image.
            pixels.seek(pixels.truncate(pixels.seek(0, os.SEEK_END) // size * size))
            for path in batch:
                if path in cached:
                    yield cached[path]
                elif isinstance(result := next(fresh), str):
                    yield result
                else:
                    content, digest, facts = result
                    where = pixels.tell() // size
                    entry = _Entry(where, zlib.crc32(content), digest, facts.format, facts.has_pages, *facts.levels)
                    pixels.write(content)
                    index.execute(f"REPLACE INTO files VALUES (?, ?{', ?' * len(entry)})", (*keys[path], *entry))
                    yield entry
            pixels.flush()
            index.commit()
            progress.update(len(batch))


def _cached(index: sqlite3.Connection, pixels: BinaryIO, size: int, key: tuple[bytes, str]) -> _Entry | None:
    """The index and the pixels are two files, and either may be lost or changed alone. The checksum ties them."""
    found = index.execute("SELECT * FROM files WHERE path = ? AND stamp = ?", key).fetchone()
    if found is None:
        return None
    entry = _Entry(*found[2:])
    pixels.seek(entry.place * size)
    content = pixels.read(size)
    return entry if len(content) == size and zlib.crc32(content) == entry.checksum else None


def _decode(
    image_shape: tuple[int, ...], pixel_range: PixelRange | None, file: Path
) -> tuple[bytes, bytes, image_files.Facts] | str:
    try:
        pixels, facts = image_files.read_with_facts(file, image_shape, pixel_range)
    except image_files.UnreadableImage as error:
        return str(error)
    digest = hashlib.sha256()
    with file.open("rb") as content:
        while block := content.read(2**16):
            digest.update(block)
    return pixels.tobytes(), digest.digest()[:16], facts


@contextlib.contextmanager
def _index(file: Path) -> Iterator[sqlite3.Connection]:
    try:
        if not _is_sound(file):
            file.unlink()
        with contextlib.closing(sqlite3.connect(file)) as index:
            index.execute(f"CREATE TABLE IF NOT EXISTS files (path PRIMARY KEY, stamp, {', '.join(_Entry._fields)})")
            yield index
    except sqlite3.DatabaseError as error:
        raise OSError(
            f"The image cache {file} failed: {error}. Delete it, or choose another data.cache_dir."
        ) from error


def _is_sound(file: Path) -> bool:
    with contextlib.closing(sqlite3.connect(file)) as index:
        try:
            return index.execute("PRAGMA quick_check").fetchone() == ("ok",)
        except sqlite3.DatabaseError:
            return False
