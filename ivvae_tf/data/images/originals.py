"""A split's images at their own size, for what needs more detail than the model's pixels hold."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from ivvae_tf.data.images import image_files, pixel_ranges
from ivvae_tf.data.images.pixel_ranges import PixelRange
from ivvae_tf.data.images.storage import Images

_SHORTEST = image_files.DETAILED_SIDE // 2


class Originals(Protocol):
    """N images, each read when it is asked for."""

    def __len__(self) -> int: ...

    def read(self, row: int, shortest: int = _SHORTEST) -> np.ndarray:
        """Uint8 [H, W, 3], upright. A large JPEG may come smaller, but with sides of at least twice `shortest`."""

    def key(self, row: int) -> str:
        """A hash of the image's content: the same in every process, whatever its name or place."""

    def take(self, rows: np.ndarray) -> Self: ...


@dataclasses.dataclass(frozen=True)
class FileOriginals:
    """The files at `paths` [N] within `folder`, with the `digests` of their bytes, uint8 [N, 16]."""

    folder: Path
    paths: np.ndarray
    digests: np.ndarray
    pixel_range: PixelRange | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, row: int, shortest: int = _SHORTEST) -> np.ndarray:
        file = image_files.ImageFile(self.folder / self.paths[row], self.pixel_range)
        # Otherwise its features would be kept, for good, under the key of what it held before.
        if file.digest != self.digests[row].tobytes():
            raise image_files.UnreadableImage(f"{file.path} has changed since it was first read. Start again.")
        return file.at_own_size(2 * shortest)

    def key(self, row: int) -> str:
        return _key(self.digests[row].tobytes(), self._reading)

    def take(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, paths=self.paths[rows], digests=self.digests[rows])

    @functools.cached_property
    def _reading(self) -> tuple[float, ...]:
        reading = pixel_ranges.restored(self.pixel_range).for_any_depth
        # Only when deep files are stretched does knowing the depths change a pixel.
        return tuple(map(float, reading if reading.bits == 16 else reading._replace(depths=0)))


@dataclasses.dataclass(frozen=True)
class ArrayOriginals:
    """Images in memory, each uint8 [H, W, 1 or 3].

    `places` [N, 2] holds the group of each image and its row there, and `titles` the name of each group.
    """

    groups: Sequence[Images | Sequence[np.ndarray]]
    places: np.ndarray
    titles: Sequence[str] = ()

    @classmethod
    def from_arrays(cls, *groups: Images | Sequence[np.ndarray], titles: Sequence[str] = ()) -> Self:
        places = [np.stack([np.full(len(g), number), np.arange(len(g))], 1) for number, g in enumerate(groups)]
        return cls(groups, np.concatenate(places), titles)

    def __len__(self) -> int:
        return len(self.places)

    def read(self, row: int, shortest: int = _SHORTEST) -> np.ndarray:
        image = self._stored(row)
        return image.repeat(3 // image.shape[2], 2)

    def key(self, row: int) -> str:
        image = self._stored(row)
        return _key(image.tobytes(), image.shape)

    def take(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, places=self.places[rows])

    def names(self, untitled: str) -> list[str]:
        return [f"{self.titles[group] if self.titles else untitled}[{row}]" for group, row in self.places.tolist()]

    def _stored(self, row: int) -> np.ndarray:
        group, place = self.places[row].tolist()
        return self.groups[group][place]


def _key(content: bytes, reading: object) -> str:
    return hashlib.sha256(repr(reading).encode() + content).hexdigest()[:32]
