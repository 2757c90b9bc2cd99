"""`Dataset` and `Split`: the views of an `ImageTable` that users get, and can build themselves."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from ivvae_tf.data.description import Description, describe
from ivvae_tf.data.findings import Findings
from ivvae_tf.data.images import storage
from ivvae_tf.data.images.originals import ArrayOriginals, Originals
from ivvae_tf.data.images.pixel_ranges import PixelRange
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.data.split_names import TEST, TRAIN, VALIDATION
from ivvae_tf.data.table import ImageTable, TableInfo

_SHARED_INFO = ("value_names", "preset", "all_heads", "held_out", "skipped", "folder", "pixel_range", "findings")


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
        copies: for a user's own images, a number that near-duplicates of one image share, [N].
        sites: the name of the place where each image was taken, or ""; [N].
        groups: for a user's own images, a number that related images share, such as the shots of one object; [N].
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
    groups: np.ndarray | None = None

    @classmethod
    def from_table(cls, table: ImageTable) -> Self:
        return cls(
            images=table.images,
            factors=table.factors,
            paths=table.names if table.info.folder else None,
            originals=table.originals,
            reserved=table.held_out if table.info.is_users_own else None,
            measured=table.measured,
            digests=table.file_digests,
            copies=table.duplicates,
            sites=table.sites,
            groups=table.groups,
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

    @classmethod
    def from_table(cls, table: ImageTable) -> Self:
        """A view, which copies nothing."""
        train, validation, test = (Split.from_table(table.in_split(split)) for split in (TRAIN, VALIDATION, TEST))
        dataset = cls(train, validation, test, **{name: getattr(table.info, name) for name in _SHARED_INFO})
        # Fills the cached property.
        vars(dataset)["table"] = table
        return dataset

    def __repr__(self) -> str:
        return str(self.description)

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @functools.cached_property
    def description(self) -> Description:
        """What was found: the splits, the classes, and all that deserves a look before training."""
        heads = {factor: self.value_names[factor] for factor in self._info.head_factors.values()}
        others = {name: len(values) for name, values in self.value_names.items() if name not in heads}
        return describe(self.splits, heads, others, self.held_out, self.pixel_range, self.skipped, self.findings)

    @functools.cached_property
    def digest(self) -> str:
        """Changes with any pixel, label, factor or class name."""
        digest = hashlib.sha256(repr({name: list(values) for name, values in self.value_names.items()}).encode())
        for split in (TRAIN, VALIDATION, TEST):
            part = self.table.in_split(split)
            columns = [*part.factors.values(), *part.measured.values()]
            if part.info.site_names:
                columns.append(part.site_ids)
            for array in itertools.chain(storage.stored_chunks(part.images), columns):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @functools.cached_property
    def table(self) -> ImageTable:
        """The splits as one table."""
        splits = list(self.splits.values())
        sizes = [len(split.images) for split in splits]
        split_of_row = np.repeat([TRAIN, VALIDATION, TEST], sizes)
        reserved = _joined([split.reserved for split in splits])
        names = [name for split_name, split in self.splits.items() for name in split.names(split_name)]
        originals = [split.originals or ArrayOriginals.from_arrays(split.images) for split in splits]
        table = ImageTable(
            info=self._info,
            names=np.array(names, object),
            images=np.concatenate([split.images[:] for split in splits]),
            originals=_JoinedOriginals(originals, split_of_row, np.concatenate([np.arange(size) for size in sizes])),
            split=split_of_row,
            held_out=(split_of_row == TEST) | (False if reserved is None else reserved),
            factors={name: np.concatenate([split.factors[name] for split in splits]) for name in self.train.factors},
            measured={name: np.concatenate([split.measured[name] for split in splits]) for name in self.train.measured},
            file_digests=_joined([split.digests for split in splits]),
            duplicates=_joined([split.copies for split in splits]),
            sites=_joined([split.sites for split in splits]),
            groups=_joined([split.groups for split in splits]),
        )
        return table.sorted_by_split()

    @property
    def _info(self) -> TableInfo:
        return TableInfo(**{name: getattr(self, name) for name in _SHARED_INFO})


@dataclasses.dataclass(frozen=True)
class _JoinedOriginals:
    """Image n is row `rows[n]` of `parts[part_of_row[n]]`."""

    parts: Sequence[Originals]
    part_of_row: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, row: int, *shortest: int) -> np.ndarray:
        return self.parts[self.part_of_row[row]].read(self.rows[row], *shortest)

    def key(self, row: int) -> str:
        return self.parts[self.part_of_row[row]].key(self.rows[row])

    def take(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, part_of_row=self.part_of_row[rows], rows=self.rows[rows])


def _joined(columns: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """None unless every split has the column."""
    present = [column for column in columns if column is not None]
    return np.concatenate(present) if len(present) == len(columns) else None
