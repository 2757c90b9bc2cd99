"""The images to label next, as a table to fill in."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.analysis import checks
from ivvae_tf.analysis.acquisition import acquire
from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data.table import table_paths
from ivvae_tf.data.tables import label_table
from ivvae_tf.probe.probe import Probe
from ivvae_tf.probe.propagation import can_learn


def suggestion_table(
    paths: Sequence[Any] | np.ndarray,
    features: Any,
    labels: Any,
    heads: Mapping[str, Sequence[str]],
    count: int,
    among: Any = None,
    seed: int = 0,
    probs: Sequence[np.ndarray] | None = None,
    sites: np.ndarray | None = None,
) -> pd.DataFrame:
    """The images that `choose` picks. Write the table with `to_csv`, fill it in, and give it to `--labels`.

    `paths` [N] names the images, and `heads` holds each head's class names. A model's `probs` [N, C] of each head take
    the place of the linear probe's. The choice reaches each of the ids in `sites` [N]. The other arguments are
    `choose`'s.

    Returns:
        The columns `path`, an empty `label`, and the linear probe's `predicted` class and `confidence`, which are
        empty until two classes have labels. With several heads, each has its own three. So that a spreadsheet runs
        no name as a formula, such a path starts with "./" and such a class with an apostrophe.
    """
    features = checks.features(features)
    if len(paths) != len(features):
        raise InputError(f"There are {len(paths)} paths but features of {len(features)} images.")
    class_sizes = [len(classes) for classes in heads.values()]
    probe = Probe.from_features(features, checks.labels(labels, class_sizes, len(features)), class_sizes)
    rows = acquire(probe, checks.among(among, len(features)), count, seed=seed, sites=sites, probs=probs)
    guesses = [head[rows] for head in probs] if probs else probe_guesses(probe, rows)
    return to_fill_in(np.array(list(paths), object)[rows], heads, guesses)


def probe_guesses(probe: Probe, rows: np.ndarray) -> list[np.ndarray | None]:
    """Each head's probabilities [K, C] at those rows, or None until two of its classes have labels."""
    heads = zip(probe.quick_probs, probe.labels.T, strict=True)
    return [probs[rows] if can_learn(class_ids) else None for probs, class_ids in heads]


def to_fill_in(paths: Any, heads: Mapping[str, Sequence[str]], probs: Sequence[np.ndarray | None]) -> pd.DataFrame:
    """The `suggestion_table` of N chosen images, with each head's probabilities [N, C], or None for no guesses."""
    columns: list[Any] = [table_paths(paths), *[""] * len(heads)]
    for classes, own in zip(heads.values(), probs, strict=True):
        if own is None:
            columns += ["", np.nan]
        else:
            columns += [[_as_text(classes[guess]) for guess in own.argmax(1)], own.max(1).astype(float).round(6)]
    header = _header(["label" if head == ONLY_HEAD else head for head in heads])
    return pd.DataFrame(dict(zip(header, columns, strict=True)))


def check_output(output: Path) -> None:
    """Raises unless a table can be written there without the loss of anything that a person has typed."""
    if output.suffix.lower() != ".csv":
        raise InputError(f"--output must be a .csv file; received {output}.")
    if output.is_file() and output.stat().st_size and not _is_as_written(output):
        raise InputError(
            f"{output} is not an unchanged table of predictions or suggestions, and what it holds would be lost. "
            "Choose another --output, or delete it."
        )


def write(table: pd.DataFrame, output: Path) -> None:
    files.write_text(output, table.to_csv(index=False))


def _header(label_columns: Sequence[str]) -> list[str]:
    endings = ["" if name == "label" and not label_columns[1:] else f"_{name}" for name in label_columns]
    guesses = (start + ending for ending in endings for start in (label_table.SUGGESTION_COLUMN, "confidence"))
    return ["path", *label_columns, *guesses]


def _is_as_written(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header = next(lines := csv.reader(file))
            rows = (dict(zip(header, cells, strict=True)) for cells in lines if cells)
            if header == _header(label_columns := header[1 : 1 + len(header) // 3]):
                return not any(row[name] for row in rows for name in label_columns)
            return _are_predictions(header, rows)
    except (csv.Error, KeyError, StopIteration, ValueError):
        return False


def _are_predictions(header: list[str], rows: Iterator[dict[str, str]]) -> bool:
    """Whether the columns are those of `Predictions.to_frame`, and each class still has the confidence."""
    count = header.index("novelty")
    endings, numbers = (
        [name.removeprefix("class") for name in header[1:count:2]],
        header[count + 1 : len(header) - (header[-1] == "site")],
    )
    first = ["path", *(start + ending for ending in endings for start in ("class", "confidence"))]
    if not endings or header[:count] != first or not all(re.fullmatch(r"(?s)\w+_\d+|p_.*", name) for name in numbers):
        return False
    for row in rows:
        values = {name: float(row[name]) for name in numbers}
        for ending in endings:
            name = row[f"class{ending}"]
            if values[f"p{ending}_{name[files.needs_guard(name) :]}"] != float(row[f"confidence{ending}"]):
                return False
    return True


def _as_text(name: str) -> str:
    return f"'{name}" if files.needs_guard(name) else name
