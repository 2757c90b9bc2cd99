"""A split's images at their own size, for what needs more detail than the model's pixels hold."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from ivvae_tf.data.images import image_files
from ivvae_tf.data.images.pixel_ranges import PixelRange
from ivvae_tf.data.images.storage import Images


class Originals(Protocol):
    """N images, each read when it is asked for."""

    def __len__(self) -> int: ...

    def read(self, row: int, shortest: int = 224) -> np.ndarray:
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

    def read(self, row: int, shortest: int = 224) -> np.ndarray:
        return image_files.read(self.folder / self.paths[row], None, self.pixel_range, shortest=shortest)

    def key(self, row: int) -> str:
        return _key(self.digests[row].tobytes(), self.pixel_range and tuple(self.pixel_range))

    def take(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, paths=self.paths[rows], digests=self.digests[rows])


@dataclasses.dataclass(frozen=True)
class ArrayOriginals:
    """Images in memory, each uint8 [H, W, 1 or 3].

    `places` [N, 2] holds the group of each image and its row there, and `titles` the name of each group.
    """

    groups: Sequence[Images | Sequence[np.ndarray]]
    places: np.ndarray
    titles: Sequence[str] = ()

    @classmethod
    def of(cls, *groups: Images | Sequence[np.ndarray], titles: Sequence[str] = ()) -> Self:
        places = [np.stack([np.full(len(g), number), np.arange(len(g))], 1) for number, g in enumerate(groups)]
        return cls(groups, np.concatenate(places), titles)

    def __len__(self) -> int:
        return len(self.places)

    def read(self, row: int, shortest: int = 224) -> np.ndarray:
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
