"""One account of what a dataset holds, for a terminal, a notebook, a stored run and the report."""

import dataclasses
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ivvae_tf.data.findings import counted, some
from ivvae_tf.data.images import image_files, pixel_ranges, storage

if TYPE_CHECKING:
    from ivvae_tf.data.dataset import Dataset, Split

_CLASSES_SHOWN = 20
# An image whose levels span no more than this, of 255, is blank or nearly so.
_FAINT = 16


@dataclasses.dataclass(frozen=True, repr=False)
class Description:
    """What was found. `str` gives it as text, and `to_dict` as plain values.

    Attributes:
        image_shape: (H, W, C) as the model sees them.
        splits: by split, how many "images" it has and how many of them are "labelled".
        heads: by head, by class and by split, how many images have that label.
        factors: by known factor that is no head, how many values it takes.
        held_out: whether the test split was taken from the labelled images.
        pixel_range: as `Dataset.pixel_range`.
        duplicates: by split, how many images are copies of a training image. In training the first is not counted.
        blank: how many images are blank or nearly so.
        skipped: a sentence for each file that could not be read.
        notices: a sentence for each decision that reading took.
        warnings: a sentence for each thing that may be a mistake, the skipped files included.
    """

    image_shape: list[int]
    splits: dict[str, dict[str, int]]
    heads: dict[str, dict[str, dict[str, int]]]
    factors: dict[str, int]
    held_out: bool
    pixel_range: list[float] | None
    duplicates: dict[str, int]
    blank: int
    skipped: list[str]
    notices: list[str]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. `Description(**stored)` gives the description back."""
        return json.loads(_printable(json.dumps(dataclasses.asdict(self), ensure_ascii=False)))

    def __repr__(self) -> str:
        height, width, channels = self.image_shape
        count = sum(split["images"] for split in self.splits.values())
        lines = [f"{counted(count, 'image')}, read as {height}×{width} {'grey' if channels == 1 else 'colour'}."]
        rows = [("", ["held out" if name == "test" and self.held_out else name for name in self.splits])]
        rows += [(kind, [f"{split[kind]:,}" for split in self.splits.values()]) for kind in ("images", "labelled")]
        for head, classes in self.heads.items():
            rows.append((f"{head}: {counted(len(classes), 'class')}", []))
            shown = list(classes.items())[:_CLASSES_SHOWN]
            rows += [(f"  {name[:40]}", [f"{count:,}" for count in counts.values()]) for name, counts in shown]
            if len(classes) > len(shown):
                rows.append((f"  and {len(classes) - len(shown):,} more", []))
        indent = max(len(title) for title, cells in rows if cells)
        lines += [f"  {title:{indent}}{''.join(f'{cell:>12}' for cell in cells)}".rstrip() for title, cells in rows]
        if self.factors:
            lines.append(f"Known factors: {', '.join(f'{name} ({size})' for name, size in self.factors.items())}.")
        if self.pixel_range:
            lines.append(f"Pixels: {pixel_ranges.restored(self.pixel_range)}.")
        return _printable("\n".join([*lines, *self.notices, *(f"Warning: {warning}" for warning in self.warnings)]))


def describe(dataset: "Dataset") -> Description:
    splits, heads = dataset.splits, list(dataset.head_factors(()).values())
    notices, warnings = list(dataset.findings.notices), list(dataset.findings.warnings)
    if dataset.skipped:
        warnings.insert(0, image_files.describe_skipped(dataset.skipped))
    surveys = {name: _survey(split.images) for name, split in splits.items()}
    hashes = {name: hashes for name, (hashes, _) in surveys.items()}
    is_copy = {name: np.isin(hashes[name], hashes["train"]) for name in ("validation", "test")}
    duplicates = {"train": len(hashes["train"]) - len(np.unique(hashes["train"]))}
    duplicates |= {name: int(marks.sum()) for name, marks in is_copy.items()}
    if duplicates["train"]:
        notices.append(f"Copies of another training image: {duplicates['train']:,}.")
    for name, marks in is_copy.items():
        if marks.any():
            warnings.append(
                f"Of {counted(len(marks), f'{name} image')}, {marks.sum():,} {'is' if marks.sum() == 1 else 'are'} "
                f"also in training{_examples({name: marks}, splits)}. Such copies flatter the {name} scores."
            )
    is_blank = {name: marks for name, (_, marks) in surveys.items()}
    if blank := sum(int(marks.sum()) for marks in is_blank.values()):
        warnings.append(f"Found {counted(blank, 'blank or nearly blank image')}{_examples(is_blank, splits)}.")
    return Description(
        list(dataset.train.images[:1].shape[1:]),
        {name: _sizes(split, heads) for name, split in splits.items()},
        {head: _class_counts(dataset, head) for head in heads},
        {name: len(values) for name, values in dataset.value_names.items() if name not in heads},
        dataset.held_out,
        None if dataset.pixel_range is None else list(dataset.pixel_range),
        duplicates,
        blank,
        list(dataset.skipped),
        notices,
        warnings,
    )


def _survey(images: storage.Images) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each image's pixels [N], good within this process, and whether each is blank [N]."""
    hashes, is_blank = [np.zeros(0, np.int64)], [np.zeros(0, bool)]
    for chunk, stored in zip(storage.chunks(images), storage.stored_chunks(images), strict=True):
        hashes.append(np.array([hash(image.tobytes()) for image in stored], np.int64))
        is_blank.append(np.ptp(chunk.reshape(len(chunk), -1), axis=1) <= _FAINT)
    return np.concatenate(hashes), np.concatenate(is_blank)


def _examples(marks: Mapping[str, np.ndarray], splits: Mapping[str, "Split"]) -> str:
    paths = [path for name in marks if (own := splits[name].paths) is not None for path in own[marks[name]]]
    return f": {some(paths, 3)}" if paths else ""


def _sizes(split: "Split", heads: list[str]) -> dict[str, int]:
    is_labelled = np.max([split.factors[head] for head in heads], 0) >= 0
    return {"images": len(split.images), "labelled": int(is_labelled.sum())}


def _class_counts(dataset: "Dataset", head: str) -> dict[str, dict[str, int]]:
    names = dataset.value_names[head]
    counts = {
        name: np.bincount(split.factors[head] + 1, minlength=len(names) + 1)[1:].tolist()
        for name, split in dataset.splits.items()
    }
    return {name: {split: own[index] for split, own in counts.items()} for index, name in enumerate(names)}


def _printable(text: str) -> str:
    # A file's name need not be valid text.
    return text.encode(errors="replace").decode()
