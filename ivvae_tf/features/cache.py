"""The feature cache: computes each image's features once, and keeps them by the image's content."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import filelock
import numpy as np

from ivvae_tf.data.images import cache
from ivvae_tf.data.images.originals import Originals

# A kill loses at most this many images' work.
_CLAIM_SIZE = 64


class FeatureSource(Protocol):
    """What the cache needs of a `PooledBackbone`."""

    @property
    def width(self) -> int: ...

    @property
    def detailed_side(self) -> int: ...

    @property
    def cache_key(self) -> str: ...

    def compute(self, images: Sequence[np.ndarray]) -> np.ndarray: ...


def cached_features(
    source: FeatureSource,
    originals: Originals,
    cache_dir: str | Path | None = None,
    on_progress: Callable[[int], object] = lambda count: None,
) -> np.ndarray:
    """Float32 [N, width]. Only images that the cache has not seen, under any name, are read.

    Processes that share the cache share the work. `on_progress` is told of each number of images that are done.
    """
    keys = [originals.key(row).encode() for row in range(len(originals))]
    row_of_key = {key: row for row, key in enumerate(keys)}
    vectors: dict[bytes, bytes] = {}

    def compute(wanted: Sequence[bytes]) -> dict[bytes, bytes]:
        images = _ReadOnDemand(originals, [row_of_key[key] for key in wanted], source.detailed_side)
        computed = {key: vector.tobytes() for key, vector in zip(wanted, source.compute(images), strict=True)}
        vectors.update(computed)
        return computed

    def missing(wanted: Sequence[bytes]) -> list[bytes]:
        return [key for key in wanted if key not in vectors]

    distinct = list(row_of_key)
    try:
        table = cache.Table(cache.place(cache_dir, source.cache_key).with_suffix(".features"))
        vectors.update(table.get(distinct))
        on_progress(len(keys) - len(missing(distinct)))
        # All processes cut the same chunks, whatever the cache held when each began.
        chunks = [distinct[start : start + _CLAIM_SIZE] for start in range(0, len(distinct), _CLAIM_SIZE)]
        for chunk in _claim_each(list(filter(missing, chunks)), table.file.with_suffix(".claims")):
            wanted = missing(chunk)
            vectors.update(table.get(wanted))
            if missing(wanted):
                table.put(compute(missing(wanted)))
            on_progress(len(wanted))
    except cache.CacheError as error:
        # The cache only saves time, and a model must also predict where nothing can be written.
        warnings.warn(f"{error} Until then, features are computed anew each time.", stacklevel=2)
        compute(missing(distinct))
    return np.frombuffer(bytearray().join(vectors[key] for key in keys), np.float32).reshape(len(keys), source.width)


def _claim_each(chunks: list[list[bytes]], folder: Path) -> Iterator[list[bytes]]:
    """Each chunk, while no other process has it. Those in others' hands come last, and are waited for.

    The system frees the claim of a process that dies, so that costs only its unfinished chunk.
    """
    for waits in (False, True):
        in_other_hands = []
        for chunk in chunks:
            claim = filelock.FileLock(folder / chunk[0][:2].decode())
            with cache.writing(folder), contextlib.suppress(filelock.Timeout):
                claim.acquire(blocking=waits)
            if not claim.is_locked:
                in_other_hands.append(chunk)
                continue
            try:
                yield chunk
            finally:
                claim.release()
        chunks = in_other_hands


@dataclasses.dataclass(frozen=True)
class _ReadOnDemand(Sequence[np.ndarray]):
    """A few dozen photographs at full size would fill the memory."""

    originals: Originals
    rows: list[int]
    side: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.originals.read(self.rows[index], self.side // 2)
