"""The one type for a set of images: a table with a row for each image."""

import collections
import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.core.predictions import Predictions
from ivvae_tf.data.findings import Findings
from ivvae_tf.data.images import storage
from ivvae_tf.data.images.image_files import DETAILED_SIDE
from ivvae_tf.data.images.originals import Originals
from ivvae_tf.data.images.pixel_ranges import PixelRange
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.data.split_names import NAMES, TEST, TRAIN

DIGEST_BYTES = 16
_STAND_IN_IMAGES = 100


@dataclasses.dataclass(frozen=True)
class TableInfo:
    """What holds for a whole table, and for any part of it. `Dataset` documents the fields that it shares.

    Attributes:
        site_names: the sites that training images come from, the largest first.
        chosen_heads: the factors to learn as class heads, if not the usual ones.
        named_classes: the option `class_names`, as the images were read with it.
    """

    value_names: Mapping[str, Sequence[str]]
    preset: str = AUTO_PRESET
    all_heads: bool = False
    held_out: bool = False
    skipped: Sequence[str] = ()
    folder: Path | None = None
    pixel_range: PixelRange | None = None
    findings: Findings = dataclasses.field(default_factory=Findings)
    site_names: Sequence[str] = ()
    chosen_heads: Sequence[str] = ()
    named_classes: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def is_users_own(self) -> bool:
        """Whether these are a user's images, and not a benchmark that has a preset and fixed splits."""
        return self.preset == AUTO_PRESET

    @property
    def head_factors(self) -> dict[str, str]:
        """For each class head, the factor that it learns."""
        names = list(self.chosen_heads)
        for name in names:
            check_choice("factor in data.heads", name, self.value_names)
        if len(set(names)) < len(names):
            raise InputError(f"data.heads names a factor twice: {names}.")
        if not names:
            names = list(self.value_names) if self.all_heads else list(self.value_names)[:1]
        return {ONLY_HEAD: names[0]} if len(names) == 1 else {name: name for name in names}


@dataclasses.dataclass(frozen=True, repr=False)
class ImageTable:
    """N images. Every field but `info` is a column, and one that is None has not been filled in.

    Attributes:
        names: each file's path within the data's folder, or for arrays its place, such as `train[17]`; [N].
        images: the pixels at the model's size, uint8 [N, H, W, C]. They may lie on disk.
        originals: the same images at their own size, read on demand.
        split: TRAIN, VALIDATION or TEST; [N].
        held_out: whether a label given to the image is tested on, and not learnt from; bool [N].
        factors: by head or known factor, each image's value as an index from 0, or -1; int32 [N].
        measured: by name, each image's value of a factor from the user's table, or NaN; float32 [N].
        file_digests: of each image's file or original pixels, uint8 [N, 16].
        thumbnails: small copies for comparing the images, uint8 [N, h, w, C].
        duplicates: a number that near-duplicates of one picture share, [N].
        groups: a number that related images share: duplicates, shots of one object, or a group of the user's; [N].
        redrawn: whether the image is a picture that this package drew; bool [N].
        group_names: the group that the user has put the image in, such as a patient, or ""; [N].
        sites: the name of the place where the image was taken, or ""; [N].
        drawn_labels: the labels that a label budget lets training see, [N, heads].
        features: a backbone's fused features, float32 [N, F].
        tuned_logits: the fine-tuned classifiers' part of the logits of all heads, float32 [N, C].
        predictions: a model's.
    """

    info: TableInfo
    names: np.ndarray
    images: storage.Images
    originals: Originals
    split: np.ndarray
    held_out: np.ndarray
    factors: Mapping[str, np.ndarray]
    measured: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    file_digests: np.ndarray | None = None
    thumbnails: storage.Images | None = None
    duplicates: np.ndarray | None = None
    groups: np.ndarray | None = None
    redrawn: np.ndarray | None = None
    group_names: np.ndarray | None = None
    sites: np.ndarray | None = None
    drawn_labels: np.ndarray | None = None
    features: np.ndarray | None = None
    tuned_logits: np.ndarray | None = None
    predictions: Predictions | None = None

    def __len__(self) -> int:
        return len(self.names)

    def replace(self, **columns: Any) -> Self:
        return dataclasses.replace(self, **columns)

    def with_info(self, **changes: Any) -> Self:
        return self.replace(info=dataclasses.replace(self.info, **changes))

    # Rows.

    def take(self, rows: np.ndarray | slice) -> Self:
        """Those rows. A slice copies nothing."""
        names = [field.name for field in dataclasses.fields(self) if field.name != "info"]
        return self.replace(**{name: _take(getattr(self, name), rows) for name in names})

    def sorted_by_split(self) -> Self:
        """With training first and test last, as a table is once its splits are final."""
        order = np.argsort(self.split, kind="stable")
        is_sorted = (np.diff(self.split) >= 0).all()
        table = self if is_sorted else self.take(order)
        if table.sites is None:
            return table
        sizes = collections.Counter(sorted(filter(None, table.sites[table.split == TRAIN])))
        return table.with_info(site_names=[name for name, _ in sizes.most_common()])

    def rows_of_split(self, split: int) -> slice:
        """In a table that is sorted by split."""
        start, stop = np.searchsorted(self.split, [split, split + 1])
        return slice(int(start), int(stop))

    def in_split(self, split: int) -> Self:
        return self.take(self.rows_of_split(split))

    def split_or_sample(self, split: int) -> Self:
        """That split or, if training could spare no image for it, a sample of training images without their labels."""
        rows = self.rows_of_split(split)
        if rows.start < rows.stop:
            return self.take(rows)
        train = self.in_split(TRAIN)
        sample = train.take(np.sort(np.random.default_rng(0).permutation(len(train))[:_STAND_IN_IMAGES]))
        no_labels = {name: np.full_like(ids, UNLABELLED) for name, ids in sample.factors.items()}
        return sample.replace(split=np.full(len(sample), split), factors=no_labels, drawn_labels=None)

    # Labels.

    @property
    def class_names(self) -> dict[str, Sequence[str]]:
        """By head."""
        return {head: self.info.value_names[factor] for head, factor in self.info.head_factors.items()}

    @property
    def class_sizes(self) -> list[int]:
        return [len(names) for names in self.class_names.values()]

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """All the class ids that are known, [N, heads], with -1 for none."""
        return np.stack([self.factors[factor] for factor in self.info.head_factors.values()], 1)

    @functools.cached_property
    def is_labelled(self) -> np.ndarray:
        """Whether the image has a label of any head; bool [N]."""
        return self.labels.max(1) >= 0

    @functools.cached_property
    def training_labels(self) -> np.ndarray:
        """Those that training sees, [N, heads]."""
        if self.drawn_labels is not None:
            return self.drawn_labels
        return np.where((self.split == TRAIN)[:, None], self.labels, UNLABELLED)

    @functools.cached_property
    def is_taught(self) -> np.ndarray:
        """Whether training labels or `class_names` give each head's classes a meaning; bool [heads]."""
        return (self.training_labels.max(0, initial=UNLABELLED) >= 0) | bool(self.info.named_classes)

    @functools.cached_property
    def user_labels(self) -> np.ndarray:
        """The labels that the user has, [N, heads]. A benchmark stands for a set with only the labels drawn from it."""
        if self.info.is_users_own:
            return self.labels
        return np.where((self.split == TRAIN)[:, None], self.training_labels, self.labels)

    @functools.cached_property
    def learnable(self) -> np.ndarray:
        """Whether a label given to the image would be learnt from; bool [N]."""
        return (self.split == TRAIN) & ~self.held_out

    @functools.cached_property
    def learnable_labels(self) -> np.ndarray:
        """The user's labels of the learnable images, [N, heads]."""
        return np.where(self.learnable[:, None], self.user_labels, UNLABELLED)

    # Other derived columns.

    @functools.cached_property
    def digests(self) -> np.ndarray:
        """The `file_digests`, or for want of those the digests of the pixels; uint8 [N, 16]."""
        return pixel_digests(self.images) if self.file_digests is None else self.file_digests

    @functools.cached_property
    def fold_groups(self) -> np.ndarray:
        """A number [N] that images share if they must share a fold."""
        if self.groups is not None:
            return self.groups
        return np.arange(len(self)) if self.duplicates is None else self.duplicates

    @property
    def is_real(self) -> np.ndarray:
        """Whether the image may be scored, which a redrawn one may not; bool [N]."""
        return np.ones(len(self), bool) if self.redrawn is None else ~self.redrawn

    @functools.cached_property
    def site_ids(self) -> np.ndarray:
        """Each image's position in `info.site_names`, or -1; int32 [N]."""
        if self.sites is None:
            return np.full(len(self), -1, np.int32)
        known = pd.Index(list(self.info.site_names), dtype=object)
        return known.get_indexer(pd.Index(self.sites)).astype(np.int32)

    @property
    def split_names(self) -> np.ndarray:
        return np.array(NAMES, object)[self.split]

    @property
    def is_test(self) -> np.ndarray:
        return self.split == TEST

    @property
    def predicted(self) -> Predictions:
        """The `predictions` of a table that has them."""
        assert self.predictions is not None
        return self.predictions

    # Pictures.

    def photo(self, row: int, least_side: int = DETAILED_SIDE) -> np.ndarray:
        """Uint8 [H, W, 3], at its own size. A large JPEG may come smaller, but no smaller than `least_side`."""
        return self.originals.read(row, -(-least_side // 2))

    def thumbnail(self, row: int, side: int = 128) -> np.ndarray:
        image = Image.fromarray(self.photo(row))
        image.thumbnail((side, side))
        return np.asarray(image)


def pixel_digests(images: storage.Images) -> np.ndarray:
    """Uint8 [N, 16]."""
    digests = bytearray()
    for chunk in storage.stored_chunks(images):
        for image in chunk:
            digests += hashlib.sha256(image.tobytes()).digest()[:DIGEST_BYTES]
    return np.frombuffer(digests, np.uint8).reshape(-1, DIGEST_BYTES)


def table_paths(paths: Any) -> list[str]:
    """Paths as every table has them. One that a spreadsheet would run as a formula starts with "./"."""
    return [f"./{path}" if files.needs_guard(path) else path for path in map(str, paths)]


def _take(column: Any, rows: Any) -> Any:
    if column is None:
        return None
    if isinstance(column, Mapping):
        return {name: values[rows] for name, values in column.items()}
    if hasattr(column, "read"):
        return column.take(rows)
    return storage.take(column, rows)
