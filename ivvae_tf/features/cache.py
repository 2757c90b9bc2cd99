"""The feature cache: computes each image's features once, and keeps them by the image's content."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import filelock
import numpy as np

from ivvae_tf.core.overlapping import map_ahead
from ivvae_tf.data.images import cache
from ivvae_tf.data.images.originals import Originals

# Features are written so many images at a time, so a kill loses little work.
_CLAIM_SIZE = 64
# While one chunk is computed, the next is read and the last is written.
_CHUNKS_AT_ONCE = 3


class FeatureSource(Protocol):
    """What the cache needs of a `PooledBackbone`, or of whatever else gives a vector for each image."""

    @property
    def width(self) -> int: ...

    @property
    def dtype(self) -> type: ...

    @property
    def detailed_side(self) -> int: ...

    @property
    def cache_key(self) -> str: ...

    def compute(self, images: "ReadOnDemand", cache_dir: str | Path | None) -> np.ndarray: ...


def cached_features(
    source: FeatureSource,
    originals: Originals,
    cache_dir: str | Path | None = None,
    on_progress: Callable[[int], object] = lambda count: None,
    *,
    stores: bool = True,
) -> np.ndarray:
    """[N, width]. Only images that the cache has not seen, under any name, are read. Unless it `stores`, it adds none.

    Processes that share the cache share the work. `on_progress` is told of each number of images that are done.
    """
    keys = [originals.key(row).encode() for row in range(len(originals))]
    row_of_key = {key: row for row, key in enumerate(keys)}
    vectors: dict[bytes, bytes] = {}

    def compute(wanted: Sequence[bytes]) -> dict[bytes, bytes]:
        rows = np.array([row_of_key[key] for key in wanted], int)
        features = source.compute(ReadOnDemand(originals.take(rows), source.detailed_side), cache_dir)
        computed = {key: vector.tobytes() for key, vector in zip(wanted, features, strict=True)}
        vectors.update(computed)
        return computed

    def missing(wanted: Sequence[bytes]) -> list[bytes]:
        return [key for key in wanted if key not in vectors]

    def fill(table: cache.Table, waits: bool, chunk: list[bytes]) -> int:
        """How many more images are done. That is none if another process has the chunk, unless it `waits`."""
        wanted = missing(chunk)
        claim = _claim(chunk, table.file.with_suffix(".claims"), waits)
        if not claim.is_locked:
            return 0
        try:
            vectors.update(table.get(wanted))
            if missing(wanted):
                table.put(compute(missing(wanted)))
        finally:
            claim.release()
        return len(wanted)

    distinct = list(row_of_key)
    try:
        table = cache.Table(cache.place(cache_dir, source.cache_key).with_suffix(".features"))
        vectors.update(table.get(distinct))
        on_progress(len(keys) - len(missing(distinct)))
        # All processes cut the same chunks, whatever the cache held when each began.
        chunks = [distinct[start : start + _CLAIM_SIZE] for start in range(0, len(distinct), _CLAIM_SIZE)]
        # The chunks in others' hands come last, and are waited for.
        for waits in (False, True) if stores else ():
            unfinished = list(filter(missing, chunks))
            for count in map_ahead(functools.partial(fill, table, waits), unfinished, _CHUNKS_AT_ONCE):
                on_progress(count)
    except cache.CacheError as error:
        # The cache only saves time, and a model must also predict where nothing can be written.
        warnings.warn(f"{error} Until then, features are computed anew each time.", stacklevel=2)
    if missing(distinct):
        compute(missing(distinct))
    return np.frombuffer(bytearray().join(vectors[key] for key in keys), source.dtype).reshape(len(keys), source.width)


def _claim(chunk: list[bytes], folder: Path, waits: bool) -> filelock.BaseFileLock:
    """The chunk's lock, held if it could be had. The system frees the claims of a process that dies."""
    claim = filelock.FileLock(folder / chunk[0][:2].decode())
    with cache.writing(folder), contextlib.suppress(filelock.Timeout):
        claim.acquire(blocking=waits)
    return claim


@dataclasses.dataclass(frozen=True)
class ReadOnDemand(Sequence[np.ndarray]):
    """A few dozen photographs at full size would fill the memory."""

    originals: Originals
    side: int

    def __len__(self) -> int:
        return len(self.originals)

    def __getitem__(self, index: Any) -> Any:
        return self.originals.read(index, self.side // 2)
