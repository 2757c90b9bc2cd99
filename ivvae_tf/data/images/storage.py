"""Ways to hold many images other than as one array. Indexing any of them gives uint8 images."""

import dataclasses
import math
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol

import numpy as np

_CHUNK = 1024


class Images(Protocol):
    """N images, indexed by rows to give [n, H, W, C]: an array, or one of the classes below."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


class _AsArray(Images):
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclasses.dataclass(frozen=True)
class BinaryImages(_AsArray):
    """Black and white images at one bit a pixel."""

    bits: np.ndarray
    image_shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, rows: Any) -> np.ndarray:
        pixels = np.unpackbits(self.bits[rows], axis=-1, count=math.prod(self.image_shape))
        return 255 * pixels.reshape(*pixels.shape[:-1], *self.image_shape)


@dataclasses.dataclass(frozen=True)
class DiskImages(_AsArray):
    """Images in an open file, whose bytes start at `places`.

    They are read and not mapped, because mapped pages would count as the process's memory.
    """

    file: BinaryIO
    places: np.ndarray
    image_shape: tuple[int, ...]
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Any) -> np.ndarray:
        places = self.places[rows]
        size = math.prod(self.image_shape)
        content = bytearray()
        with self.lock:
            for place in np.ravel(places).tolist():
                self.file.seek(place)
                content += self.file.read(size)
        return np.frombuffer(content, np.uint8).reshape(*np.shape(places), *self.image_shape)


def take(images: Images, rows: np.ndarray) -> Images:
    """Those images, stored in the same way."""
    if isinstance(images, BinaryImages):
        return dataclasses.replace(images, bits=images.bits[rows])
    if isinstance(images, DiskImages):
        return dataclasses.replace(images, places=images.places[rows])
    return images[rows]


def chunks(images: Images) -> Iterator[np.ndarray]:
    return (images[start : start + _CHUNK] for start in range(0, len(images), _CHUNK))


def stored_chunks(images: Images) -> Iterator[np.ndarray]:
    """The bytes that hold the images, a part at a time."""
    return chunks(images.bits if isinstance(images, BinaryImages) else images)


def sample(images: Images, count: int) -> np.ndarray:
    """At most `count` random images, the same ones every time."""
    return images[np.random.default_rng(0).permutation(len(images))[:count]]
