"""One account of what a dataset holds, for a terminal, a notebook, a stored run and the report."""

import dataclasses
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.images import image_files, pixel_ranges, storage
from ivvae_tf.data.labels import class_counts

_CLASSES_SHOWN = 20
# An image whose levels span no more than this, of 255, is blank or nearly so.
_FAINT = 16


class _Row(NamedTuple):
    title: str
    cells: list[str]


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
        duplicates: by split, how many images were copies of a training image. In training the first is not counted.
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
        lines += _align(self._count_rows())
        if self.factors:
            factors = ", ".join(f"{name} ({size})" for name, size in self.factors.items())
            lines.append(f"Known factors: {factors}.")
        if self.pixel_range:
            lines.append(f"Pixels: {pixel_ranges.restored(self.pixel_range)}.")
        lines += self.notices
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return _printable("\n".join(lines))

    def _count_rows(self) -> list[_Row]:
        """The table of counts, with a column for each split."""
        headings = ["held out" if name == "test" and self.held_out else name for name in self.splits]
        rows = [_Row("", headings)]
        for kind in ("images", "labelled"):
            rows.append(_Row(kind, [f"{split[kind]:,}" for split in self.splits.values()]))
        for head, classes in self.heads.items():
            rows.append(_Row(f"{head}: {counted(len(classes), 'class')}", []))
            for name, counts in itertools.islice(classes.items(), _CLASSES_SHOWN):
                rows.append(_Row(f"  {name[:40]}", [f"{count:,}" for count in counts.values()]))
            if len(classes) > _CLASSES_SHOWN:
                rows.append(_Row(f"  and {len(classes) - _CLASSES_SHOWN:,} more", []))
        return rows


def describe(
    splits: Mapping[str, Any],
    heads: Mapping[str, Sequence[str]],
    factors: dict[str, int],
    held_out: bool,
    pixel_range: Sequence[float] | None,
    skipped: Sequence[str],
    findings: Findings,
) -> Description:
    """From each `Split` by its name, and each head's class names."""
    warnings = list(findings.warnings)
    if skipped:
        warnings.insert(0, image_files.describe_skipped(skipped))
    blank = []
    sizes = {}
    for name, split in splits.items():
        blank += _blank_images(name, split)
        sizes[name] = _sizes([split.factors[head] for head in heads])
    if blank:
        warnings.append(f"Found {counted(len(blank), 'blank or nearly blank image')}: {some(blank, 3)}.")
    return Description(
        image_shape=list(splits["train"].images[:1].shape[1:]),
        splits=sizes,
        heads={head: _class_counts(splits, head, names) for head, names in heads.items()},
        factors=factors,
        held_out=held_out,
        pixel_range=None if pixel_range is None else list(pixel_range),
        duplicates=dict.fromkeys(splits, 0) | findings.duplicates,
        blank=len(blank),
        skipped=list(skipped),
        notices=list(findings.notices),
        warnings=warnings,
    )


def _align(rows: Sequence[_Row]) -> list[str]:
    title_width = max(len(row.title) for row in rows if row.cells)
    lines = []
    for row in rows:
        cells = "".join(cell.rjust(12) for cell in row.cells)
        lines.append(f"  {row.title.ljust(title_width)}{cells}".rstrip())
    return lines


def _blank_images(name: str, split: Any) -> list[str]:
    """The names of the images that are blank or nearly so."""
    spans = [np.ptp(chunk.reshape(len(chunk), -1), axis=1) for chunk in storage.chunks(split.images)]
    is_blank = np.concatenate([[], *spans]) <= _FAINT
    return list(itertools.compress(split.names(name), is_blank)) if is_blank.any() else []


def _sizes(labels: list[np.ndarray]) -> dict[str, int]:
    return {"images": len(labels[0]), "labelled": int((np.max(labels, 0) >= 0).sum())}


def _class_counts(splits: Mapping[str, Any], head: str, names: Sequence[str]) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = {name: {} for name in names}
    for split_name, split in splits.items():
        for name, count in zip(names, class_counts(split.factors[head], len(names)), strict=True):
            counts[name][split_name] = int(count)
    return counts


def _printable(text: str) -> str:
    # A file's name need not be valid text.
    return text.encode(errors="replace").decode()
