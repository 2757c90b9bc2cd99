"""Computes a backbone's features of each image once, and keeps them by the image's content."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from tqdm import tqdm

from ivvae_tf.data.images import cache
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
    table = cache.Table(cache.place(cache_dir, backbone.identity).with_suffix(".features"))
    keys = [originals.key(row).encode() for row in range(len(originals))]
    features = np.empty((len(keys), backbone.feature_size), np.float32)

    def unfilled(rows: list[int]) -> list[int]:
        """Fills in the rows that the cache holds, and returns the others."""
        held = table.get([keys[row] for row in rows])
        for key, vector in held.items():
            features[first_row[key]] = np.frombuffer(vector, np.float32)
        return [row for row in rows if keys[row] not in held]

    first_row = {key: row for row, key in reversed(list(enumerate(keys)))}
    distinct = sorted(first_row.values())
    new = [row for rows in _chunks(distinct, _LOOKUPS_AT_ONCE) for row in unfilled(rows)]
    known = len(distinct) - len(new)
    with tqdm(
        total=len(distinct), initial=known, desc="Computing features", unit="image", disable=None, leave=False
    ) as progress:
        for rows in _chunks(new, _IMAGES_AT_ONCE):
            # Another process may have done these since.
            if missing := unfilled(rows):
                features[missing] = backbone.features(_ReadOnDemand(originals, missing))
                table.put({keys[row]: features[row].tobytes() for row in missing})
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


def _chunks(rows: list[int], size: int) -> Iterable[list[int]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
