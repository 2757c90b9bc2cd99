"""The command that trains on the labels, and what to know before running it."""

import collections
import itertools
import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ivvae_tf.data.findings import counted, some
from ivvae_tf.data.tables import label_cells
from ivvae_tf.labelling.pool import Pool

_FEW_LABELS, _FEW_HELD_OUT = 3, 30
READING_FLAGS = (
    "file_column",
    "label_columns",
    "split_column",
    "group_column",
    "split_names",
    "class_folders",
    "literal_labels",
    "one_hot",
    "sheet",
)


def command(pool: Pool, tables: Sequence[Path], backbone: str, counts: collections.Counter[str]) -> str:
    """`counts` are the labels of each class. A run never overwrites another, so each round gets its own folder."""
    given = {name: getattr(pool.options, name) for name in READING_FLAGS}
    # Classes such as "red", "car" and "red|car" would otherwise be refused as lists of tags.
    given["literal_labels"] |= bool(label_cells.objection(counts, True))
    given["backbone"] = None if backbone == "auto" else backbone
    flags = [f"--dataset={_short(pool.folder)}", *(f"--labels={_short(table)}" for table in tables)]
    for name, value in given.items():
        if value is True:
            flags.append(f"--{name}")
        elif value:
            flags.append(f"--{name}={value if isinstance(value, str) else ','.join(value)}")
    workdir = first = f"runs/{pool.folder.resolve().name}-{counts.total()}"
    for number in itertools.count(2):
        if not Path(workdir).exists():
            break
        workdir = f"{first}-{number}"
    return shlex.join(["python", "-m", "ivvae_tf.train", *flags, f"--workdir={workdir}"])


def cautions(pool: Pool, classes: Sequence[str], labels: np.ndarray) -> list[str]:
    """`labels` [N] are positions in `classes`, or -1."""
    learnt = np.bincount(labels[pool.learnable & (labels >= 0)], minlength=len(classes))
    if np.count_nonzero(learnt) < 2:
        return ["Training needs labels of two classes or more."]
    found = []
    if empty := [name for name, count in zip(classes, learnt, strict=True) if not count]:
        found.append(f"There is no label to learn {some(empty)} from.")
    if few := [name for name, count in zip(classes, learnt, strict=True) if 0 < count < _FEW_LABELS]:
        found.append(f"There are fewer than {_FEW_LABELS} labels to learn {some(few)} from.")
    if (tested := int((pool.reserved & (labels >= 0)).sum())) < _FEW_HELD_OUT:
        found.append(
            f"With {counted(tested, 'held-out label')}, training can say little or nothing of its error. "
            "Give some under Measure."
        )
    return found


def _short(path: Path) -> Path:
    """From the current folder, if it lies within."""
    path = path.absolute()
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
