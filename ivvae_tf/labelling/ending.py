"""The command that trains on the labels, and what to know before running it."""

import collections
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ivvae_tf.data.findings import counted, some
from ivvae_tf.data.options import REPEATED, Options
from ivvae_tf.data.tables import label_cells
from ivvae_tf.labelling.pool import Pool

_FEW_LABELS, _FEW_HELD_OUT = 3, 30


def command(pool: Pool, tables: Sequence[Path], backbone: str, counts: collections.Counter[str]) -> str:
    """`counts` are the labels of each class. Each round of labels trains a successor of the run before."""
    options = pool.options
    given = options.chosen | {"cache_dir": options.cache_dir, "backbone": None if backbone == "auto" else backbone}
    if options.holdout != Options().holdout:
        given["holdout"] = str(options.holdout)
    # Classes such as "red", "car" and "red|car" would otherwise be refused as lists of tags.
    given["literal_labels"] = options.literal_labels or bool(label_cells.objection(counts, True))
    flags = [
        f"--dataset={_short(pool.folder)}",
        *(f"--labels={_short(table)}" for table in dict.fromkeys(own.resolve() for own in (*options.labels, *tables))),
    ]
    for name, value in given.items():
        if value is True:
            flags.append(f"--{name}")
        elif value:
            values = (
                [value] if isinstance(value, str | int) else value if name in REPEATED else [",".join(map(str, value))]
            )
            flags += [f"--{name}={own}" for own in values]
    return joined(["python", "-m", "ivvae_tf.train", *flags])


def joined(arguments: Iterable[str]) -> str:
    """Quoted for this system's shell."""
    if sys.platform != "win32":
        return shlex.join(arguments)
    # Within double quotes, both cmd and PowerShell leave & and parentheses alone.
    quoted = (own if re.fullmatch(r"[\w=.:/\\-]+", own) else subprocess.list2cmdline([f"{own} "]) for own in arguments)
    return " ".join(re.sub(r'(\\*) "$', r'\1\1"', own) for own in quoted)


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
