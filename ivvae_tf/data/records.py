"""What every source says of its images, before any file is decoded."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ivvae_tf.data import class_names
from ivvae_tf.data.findings import Findings
from ivvae_tf.data.images.storage import Images

# The preset of data that have none of their own. Its settings are derived from the data.
AUTO_PRESET = "auto"


@dataclasses.dataclass(frozen=True)
class Records:
    """N images: files at `paths` [N] within a `folder`, or the rows of `arrays`, one after another.

    Attributes:
        value_names: by head or known factor, the name of each value.
        factors: by the same names, each image's value as an index from 0, or -1; int32 [N].
        parts: the split that the source gives each image, [N].
        arrays: by title, uint8 images [n, H, W, C].
        groups: by row, the name of the group, such as a patient, of the images that have one.
        sites: where each image was taken, or ""; [N]. None unless the user has said where to find that.
        measured: by name, each image's value of a factor from the user's table, or NaN; float32 [N].
        preset: the preset made for these data. Data that have their own keep their size and their `parts`.
        order: the rows in the order that the splits hold them, if that is not theirs.
    """

    value_names: Mapping[str, Sequence[str]]
    factors: Mapping[str, np.ndarray]
    parts: np.ndarray
    folder: Path | None = None
    paths: Sequence[str] = ()
    arrays: Mapping[str, Images] = dataclasses.field(default_factory=dict)
    groups: Mapping[int, str] = dataclasses.field(default_factory=dict)
    measured: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    sites: np.ndarray | None = None
    preset: str = AUTO_PRESET
    order: np.ndarray | None = None
    findings: Findings = dataclasses.field(default_factory=Findings)

    @classmethod
    def from_labels(cls, labels: Mapping[str, Sequence[str]], parts: np.ndarray, **fields: Any) -> Self:
        """From each head's labels [N] as text, with "" for none."""
        value_names = {}
        factors = {}
        for head, head_labels in labels.items():
            value_names[head], factors[head] = class_names.numbered(head, head_labels)
        return cls(value_names, factors, parts, **fields)

    def labels(self, head: str) -> np.ndarray:
        """Each image's label as text, or ""; [N]."""
        return np.array([*self.value_names[head], ""], object)[self.factors[head]]

    def keep_files(self, is_kept: np.ndarray) -> Self:
        """Only the files that are kept, bool [N], and only the classes that those have."""
        if is_kept.all():
            return self
        rows = np.flatnonzero(is_kept).tolist()
        return self.from_labels(
            {head: self.labels(head)[rows].tolist() for head in self.factors},
            self.parts[rows],
            folder=self.folder,
            paths=[self.paths[row] for row in rows],
            groups={place: self.groups[row] for place, row in enumerate(rows) if row in self.groups},
            sites=None if self.sites is None else self.sites[rows],
            measured={name: values[rows] for name, values in self.measured.items()},
            findings=self.findings,
        )
