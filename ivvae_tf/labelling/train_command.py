"""The command that trains on the labels, and what to know before running it."""

import csv
import io
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ivvae_tf.data.findings import counted, some
from ivvae_tf.data.options import REPEATED, Options
from ivvae_tf.data.table import ImageTable

_FEW_LABELS = 3
_FEW_HELD_OUT = 30


def build_command(folder: Path, options: Options, table: Path, backbone: str, classes: Sequence[str]) -> str:
    """The command that reads the folder and the `table` as the page did, which now has these `classes`."""
    arguments = ["python", "-m", "ivvae_tf.train", f"--dataset={_shortened(folder)}"]
    for path in dict.fromkeys(path.resolve() for path in (*options.labels, table)):
        arguments.append(f"--labels={_shortened(path)}")

    settings = options.chosen | {"cache_dir": options.cache_dir}
    if options.class_names and len(classes) > 1:
        described = {name: f"{name}={text}" for name, text in options.class_names.items() if text}
        settings["class_names"] = [described.get(name, name) for name in classes]
    if backbone != "auto":
        settings["backbone"] = backbone
    if options.holdout != Options().holdout:
        settings["holdout"] = str(options.holdout)
    for name, value in settings.items():
        arguments += _as_flags(name, value)
    return shell_join(arguments)


def shell_join(arguments: Iterable[str]) -> str:
    """Quoted for this system's shell."""
    if sys.platform == "win32":
        return " ".join(map(_quote_for_windows, arguments))
    return shlex.join(arguments)


def list_cautions(table: ImageTable, classes: Sequence[str], labels: np.ndarray) -> list[str]:
    """What training would lack. `labels` [N] are positions in `classes`, or -1."""
    is_labelled = labels >= 0
    counts = np.bincount(labels[table.learnable & is_labelled], minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        return ["Training needs labels of two classes or more."]

    cautions = []
    empty = [name for name, count in zip(classes, counts, strict=True) if count == 0]
    if empty:
        cautions.append(f"There is no label to learn {some(empty)} from.")
    scarce = [name for name, count in zip(classes, counts, strict=True) if 0 < count < _FEW_LABELS]
    if scarce:
        cautions.append(f"There are fewer than {_FEW_LABELS} labels to learn {some(scarce)} from.")
    held_out = int(np.count_nonzero(table.held_out & is_labelled))
    if held_out < _FEW_HELD_OUT:
        cautions.append(
            f"With {counted(held_out, 'held-out label')}, training can say little or nothing of its error. "
            "Give some under Measure."
        )
    return cautions


def _as_flags(name: str, value: str | int | Sequence[object] | None) -> list[str]:
    if not value:
        return []
    if value is True:
        return [f"--{name}"]
    if isinstance(value, str | int):
        return [f"--{name}={value}"]
    if name in REPEATED:
        return [f"--{name}={entry}" for entry in value]
    # A list is parsed as a row of CSV, so that an entry may hold a comma.
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(value)
    return [f"--{name}={row.getvalue()}"]


def _quote_for_windows(argument: str) -> str:
    if re.fullmatch(r"[\w=.:/\\-]+", argument):
        return argument
    # Within double quotes, both cmd and PowerShell leave & and parentheses alone. A space forces those quotes.
    quoted = subprocess.list2cmdline([f"{argument} "])
    # The space goes again, and backslashes before the closing quote are doubled.
    return re.sub(r'(\\*) "$', r'\1\1"', quoted)


def _shortened(path: Path) -> Path:
    """From the current folder, if it lies within."""
    path = path.absolute()
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
