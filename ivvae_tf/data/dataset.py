"""The value that every data source returns."""

import collections
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data.description import Description, describe
from ivvae_tf.data.findings import Findings
from ivvae_tf.data.images import storage
from ivvae_tf.data.images.originals import ArrayOriginals, Originals
from ivvae_tf.data.images.pixel_ranges import PixelRange
from ivvae_tf.data.records import AUTO_PRESET


@dataclasses.dataclass(frozen=True)
class Split:
    """N images and all that is known of them.

    Attributes:
        images: uint8 [N, H, W, C].
        factors: by name, each image's value of a known factor as an index from 0, or -1; int32 [N].
        paths: for images that are files, their paths within the dataset's folder, [N].
        originals: the same images at their own size, read on demand.
        reserved: for a user's own images, whether each lies on the held-out side, labelled or not; bool [N].
            A label given to such an image will be tested on, and not learnt from.
        measured: by name, each image's value of a factor from the user's table, or NaN; float32 [N].
        digests: of each image's file or original pixels, uint8 [N, 16].
        copies: for a user's own images, a number that copies of one image share, [N].
        sites: the name of the place where each image was taken, or ""; [N].
    """

    images: storage.Images
    factors: Mapping[str, np.ndarray]
    paths: np.ndarray | None = None
    originals: Originals | None = None
    reserved: np.ndarray | None = None
    measured: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    digests: np.ndarray | None = None
    copies: np.ndarray | None = None
    sites: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Self:
        def taken(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[rows]

        return type(self)(
            storage.take(self.images, rows),
            {name: values[rows] for name, values in self.factors.items()},
            taken(self.paths),
            None if self.originals is None else self.originals.take(rows),
            taken(self.reserved),
            {name: values[rows] for name, values in self.measured.items()},
            taken(self.digests),
            taken(self.copies),
            taken(self.sites),
        )

    def names(self, split_name: str) -> list[str]:
        """What to call each image: its path, or for arrays its row in the array that it came from, as `train[17]`.

        `split_name` is this split's name, which stands for an array that has none of its own.
        """
        if self.paths is not None:
            return self.paths.tolist()
        if isinstance(self.originals, ArrayOriginals):
            return self.originals.names(split_name)
        return [f"{split_name}[{row}]" for row in range(len(self.images))]

    def site_ids(self, names: Sequence[str]) -> np.ndarray:
        """Each image's position among the sites with these `names`, or -1; int32 [N]."""
        own = [""] * len(self.images) if self.sites is None else self.sites
        return pd.Index(list(names), dtype=object).get_indexer(pd.Index(own)).astype(np.int32)

    @property
    def at_own_size(self) -> Originals:
        """The `originals`, or for want of those the `images`."""
        return ArrayOriginals.of(self.images) if self.originals is None else self.originals

    @property
    def labels(self) -> np.ndarray:
        """The class id of each image, [N]: the first factor."""
        return next(iter(self.factors.values()))


@dataclasses.dataclass(frozen=True, repr=False)
class Dataset:
    """The three splits of a dataset.

    Attributes:
        value_names: by factor, the name of each value. The first factor is the usual class.
        preset: the preset made for these data.
        all_heads: whether every factor is a class to learn, as the label columns of a table are.
        held_out: whether the test split was taken from the labelled images, for want of one.
        skipped: a sentence for each file that could not be read.
        folder: for images that are files, the absolute folder that each split's `paths` start from.
        pixel_range: how files became 8-bit pixels, or None for arrays. New files must be read by the same range.
        findings: what reading decided and met, which `description` shows.
    """

    train: Split
    validation: Split
    test: Split
    value_names: Mapping[str, Sequence[str]]
    preset: str = AUTO_PRESET
    all_heads: bool = False
    held_out: bool = False
    skipped: Sequence[str] = ()
    folder: Path | None = None
    pixel_range: PixelRange | None = None
    findings: Findings = dataclasses.field(default_factory=Findings)

    def __repr__(self) -> str:
        return str(self.description)

    @functools.cached_property
    def description(self) -> Description:
        """What was found: the splits, the classes, and all that deserves a look before training."""
        heads = {head: self.value_names[head] for head in self.head_factors(()).values()}
        others = {name: len(values) for name, values in self.value_names.items() if name not in heads}
        return describe(self.splits, heads, others, self.held_out, self.pixel_range, self.skipped, self.findings)

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @functools.cached_property
    def site_names(self) -> list[str]:
        """The sites that training images come from, the largest first."""
        sizes = collections.Counter(() if self.train.sites is None else sorted(filter(None, self.train.sites)))
        return [name for name, _ in sizes.most_common()]

    @functools.cached_property
    def digest(self) -> str:
        """Changes with any pixel, label, factor or class name."""
        digest = hashlib.sha256(repr({name: list(values) for name, values in self.value_names.items()}).encode())
        for split in self.splits.values():
            known = (*split.factors.values(), *split.measured.values())
            known += (split.site_ids(self.site_names),) if self.site_names else ()
            for array in itertools.chain(storage.stored_chunks(split.images), known):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def head_factors(self, names: Sequence[str]) -> dict[str, str]:
        """For each class head, the factor that it learns. No names means the usual ones."""
        for name in names:
            check_choice("factor in data.heads", name, self.value_names)
        if len(set(names)) < len(names):
            raise InputError(f"data.heads names a factor twice: {list(names)}.")
        names = names or list(self.value_names)[: None if self.all_heads else 1]
        return {ONLY_HEAD: names[0]} if len(names) == 1 else {name: name for name in names}


def digests_of(split: Split) -> np.ndarray:
    """Its `digests`, or for want of those the digests of its images; uint8 [N, 16]."""
    if split.digests is not None:
        return split.digests
    images = itertools.chain.from_iterable(storage.stored_chunks(split.images))
    digests = b"".join(hashlib.sha256(image.tobytes()).digest()[:16] for image in images)
    return np.frombuffer(digests, np.uint8).reshape(-1, 16)
