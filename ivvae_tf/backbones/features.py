"""Computes a backbone's features of each image once, and keeps them by the image's content."""

import contextlib
import dataclasses
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import filelock
import numpy as np
import platformdirs
from tqdm import tqdm

from ivvae_tf.data.images.originals import Originals

# A kill loses at most this many images' work.
_IMAGES_AT_ONCE = 64
_LOOKUPS_AT_ONCE = 4096


class Backbone(Protocol):
    feature_size: int

    @property
    def identity(self) -> str:
        """Differs whenever the features would."""

    def features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Float32 [N, feature_size] for uint8 images [H, W, 3] of any sizes."""


def of(originals: Originals, backbone: Backbone, cache_dir: str | Path | None = None) -> np.ndarray:
    """Float32 [N, feature_size]. Only images that the cache has not seen, under any name, are read."""
    root = Path(cache_dir).expanduser() if cache_dir else platformdirs.user_cache_path("ivvae_tf")
    root.mkdir(parents=True, exist_ok=True)
    keys = [originals.key(row) for row in range(len(originals))]
    features = np.empty((len(keys), backbone.feature_size), np.float32)
    cache = _Cache(root / f"features-{backbone.identity}.sqlite", keys, features)
    first_row = {key: row for row, key in reversed(list(enumerate(keys)))}
    distinct = sorted(first_row.values())
    new = [row for rows in _chunks(distinct, _LOOKUPS_AT_ONCE) for row in cache.fill(rows)]
    known = len(distinct) - len(new)
    with tqdm(
        total=len(distinct), initial=known, desc="Computing features", unit="image", disable=None, leave=False
    ) as progress:
        for rows in _chunks(new, _IMAGES_AT_ONCE):
            # Another process may have done these since.
            if missing := cache.fill(rows):
                features[missing] = backbone.features(_ReadOnDemand(originals, missing))
                cache.store(missing)
            progress.update(len(rows))
    copies = [row for row, key in enumerate(keys) if first_row[key] != row]
    features[copies] = features[[first_row[keys[row]] for row in copies]]
    return features


@dataclasses.dataclass(frozen=True)
class _ReadOnDemand(Sequence[np.ndarray]):
    """A few dozen photographs at full size would fill the memory."""

    originals: Originals
    rows: list[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.originals.read(self.rows[index])


@dataclasses.dataclass(frozen=True)
class _Cache:
    """Moves rows of `features` [N, F] from and to a file, where they lie under their `keys` with a checksum."""

    file: Path
    keys: list[str]
    features: np.ndarray

    def fill(self, rows: list[int]) -> list[int]:
        """Fills in the rows that the file holds intact, and returns the others."""

        def is_filled(database: sqlite3.Connection, row: int) -> bool:
            query = "SELECT CAST(vector AS BLOB), CAST(checksum AS INTEGER) FROM features WHERE key = ?"
            vector, checksum = database.execute(query, (self.keys[row],)).fetchone() or (None, None)
            if not vector or checksum != self._checksum(row, vector):
                return False
            self.features[row] = np.frombuffer(vector, np.float32)
            return True

        return self._transact(lambda database: [row for row in rows if not is_filled(database, row)])

    def store(self, rows: list[int]) -> None:
        vectors = {row: self.features[row].tobytes() for row in rows}
        entries = [(self.keys[row], vector, self._checksum(row, vector)) for row, vector in vectors.items()]
        self._transact(lambda database: database.executemany("REPLACE INTO features VALUES (?, ?, ?)", entries))

    def _checksum(self, row: int, vector: bytes) -> int:
        return zlib.crc32(self.keys[row].encode() + vector)

    def _transact(self, action: Callable[[sqlite3.Connection], Any]) -> Any:
        def attempt() -> Any:
            with contextlib.closing(sqlite3.connect(self.file)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, vector BLOB, checksum INT)"
                )
                return action(database)

        # The file is open only under the lock, so a damaged one can be replaced while other processes share it.
        with filelock.FileLock(self.file.with_suffix(".lock")):
            try:
                try:
                    return attempt()
                except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                    if _is_fault_of_the_disk(error):
                        raise
                    self.file.unlink()
                    return attempt()
            except sqlite3.DatabaseError as error:
                raise OSError(
                    f"The cache of features {self.file} failed: {error}. Make room for it, or choose another "
                    "data.cache_dir."
                ) from error


def _is_fault_of_the_disk(error: Exception) -> bool:
    faults = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY)
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in faults


def _chunks(rows: list[int], size: int) -> Iterable[list[int]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
