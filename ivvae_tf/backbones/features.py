"""Computes a backbone's features of each image once, and keeps them by the image's content."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import filelock
import numpy as np
from tqdm import tqdm

from ivvae_tf.data.images import cache
from ivvae_tf.data.images.originals import Originals

# A kill loses at most this many images' work.
_IMAGES_AT_ONCE = 64
_LOOKUPS_AT_ONCE = 1024


class Backbone(Protocol):
    feature_size: int

    @property
    def detailed_side(self) -> int: ...

    @property
    def identity(self) -> str:
        """Differs whenever the features would."""

    def features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Float32 [N, feature_size] for uint8 images [H, W, 3] of any sizes."""


def of(
    originals: Originals,
    backbone: Backbone,
    cache_dir: str | Path | None = None,
    reduce: Callable[[np.ndarray], np.ndarray] = lambda features: features,
    into: np.ndarray | None = None,
) -> np.ndarray:
    """Float32 [N, feature_size]. Only images that the cache has not seen, under any name, are read.

    Processes that share the cache share the work. `reduce` is applied to a few rows at a time, so that the whole
    features need not fit in memory. The result is written `into` that array, if there is one.
    """
    table = cache.Table(cache.place(cache_dir, backbone.identity).with_suffix(".features"))
    keys = [originals.key(row).encode() for row in range(len(originals))]
    shape = reduce(np.zeros((1, backbone.feature_size), np.float32)).shape[1:]
    features = np.empty((len(keys), *shape), np.float32) if into is None else into
    first_row = {key: row for row, key in reversed(list(enumerate(keys)))}
    distinct = sorted(first_row.values())

    def unfilled(rows: list[int]) -> list[int]:
        """Fills in the rows that the cache holds, and returns the others."""
        if held := table.get([keys[row] for row in rows]):
            vectors = np.frombuffer(b"".join(held.values()), np.float32).reshape(len(held), -1)
            features[[first_row[key] for key in held]] = reduce(vectors)
        return [row for row in rows if keys[row] not in held]

    new = {row for rows in _chunks(distinct, _LOOKUPS_AT_ONCE) for row in unfilled(rows)}
    # All processes cut the same chunks, whatever the cache held when each began.
    waiting = [(keys[rows[0]], [row for row in rows if row in new]) for rows in _chunks(distinct, _IMAGES_AT_ONCE)]
    bar = {"desc": "Computing features", "unit": "image", "disable": None, "leave": False}
    with tqdm(total=len(distinct), initial=len(distinct) - len(new), **bar) as progress:
        for rows in _claimed([chunk for chunk in waiting if chunk[1]], table.file.with_suffix(".claims")):
            if missing := unfilled(rows):
                found = backbone.features(_ReadOnDemand(originals, missing, backbone.detailed_side))
                table.put({keys[row]: vector.tobytes() for row, vector in zip(missing, found, strict=True)})
                features[missing] = reduce(found)
            progress.update(len(rows))
    for rows in _chunks([row for row, key in enumerate(keys) if first_row[key] != row], _LOOKUPS_AT_ONCE):
        features[rows] = features[[first_row[keys[row]] for row in rows]]
    return features


def _claimed(chunks: list[tuple[bytes, list[int]]], folder: Path) -> Iterator[list[int]]:
    """The rows of each chunk, while no other process has it. Those in others' hands come last, and are waited for.

    The system frees the claim of a process that dies, so that costs only its unfinished chunk.
    """
    taken: list[tuple[bytes, list[int]]] = []
    for is_patient in (False, True):
        for key, rows in taken if is_patient else chunks:
            claim = filelock.FileLock(folder / key[:2].decode())
            with cache.writing(folder), contextlib.suppress(filelock.Timeout):
                claim.acquire(blocking=is_patient)
            if not claim.is_locked:
                taken.append((key, rows))
                continue
            try:
                yield rows
            finally:
                claim.release()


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


def _chunks(rows: list[int], size: int) -> Iterable[list[int]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
