"""The value that every data source returns."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from ivvae_tf.errors import InputError, check_choice
from ivvae_tf.latents import ONLY_HEAD


class Images(Protocol):
    """N images, indexed by rows to give [n, H, W, C]: an array, or something that stores them smaller."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class BinaryImages:
    """Black and white images at one bit a pixel. Indexing gives uint8 images of 0 and 255."""

    bits: np.ndarray
    image_shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, rows: Any) -> np.ndarray:
        pixels = np.unpackbits(self.bits[rows], axis=-1, count=math.prod(self.image_shape))
        return 255 * pixels.reshape(*pixels.shape[:-1], *self.image_shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclasses.dataclass(frozen=True)
class Split:
    """N images and all that is known of them.

    Attributes:
        images: uint8 [N, H, W, C].
        factors: by name, each image's value of a known factor as an index from 0, int32 [N].
    """

    images: Images
    factors: Mapping[str, np.ndarray]

    def take(self, rows: np.ndarray) -> Self:
        images = self.images
        return type(self)(
            dataclasses.replace(images, bits=images.bits[rows]) if isinstance(images, BinaryImages) else images[rows],
            {name: values[rows] for name, values in self.factors.items()},
        )

    @property
    def labels(self) -> np.ndarray:
        """The class id of each image, [N]: the first factor."""
        return next(iter(self.factors.values()))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The three splits of a dataset.

    Attributes:
        value_names: by factor, the name of each value. The first factor is the usual class.
        preset: the preset made for these data, if the source knows it.
    """

    train: Split
    validation: Split
    test: Split
    value_names: Mapping[str, Sequence[str]]
    preset: str = "mnist"

    @functools.cached_property
    def digest(self) -> str:
        """Changes with any pixel, label or class name."""
        digest = hashlib.sha256(repr({name: list(values) for name, values in self.value_names.items()}).encode())
        for split in (self.train, self.validation, self.test):
            pixels = split.images.bits if isinstance(split.images, BinaryImages) else split.images
            for array in (pixels, *split.factors.values()):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def head_factors(self, names: Sequence[str]) -> dict[str, str]:
        """For each class head, the factor that it learns. No names means the usual class."""
        for name in names:
            check_choice("factor in data.heads", name, self.value_names)
        if len(set(names)) < len(names):
            raise InputError(f"data.heads names a factor twice: {list(names)}.")
        names = names or list(self.value_names)[:1]
        return {ONLY_HEAD: names[0]} if len(names) == 1 else {name: name for name in names}


def divide(split: Split, shares: Sequence[int]) -> list[Split]:
    """Random parts in the ratio `shares`. They are the same in every run, so that seeds share a test set."""
    count = len(split.images)
    if count < sum(shares):
        raise InputError(f"{count} images are too few to divide as {':'.join(map(str, shares))}.")
    ends = count * np.cumsum(shares)[:-1] // sum(shares)
    return [split.take(rows) for rows in np.split(np.random.default_rng(0).permutation(count), ends)]
