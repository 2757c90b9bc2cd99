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

_STYLE_OR_PROBABILITY = re.compile(r"\w+_\d+|p_.*", re.DOTALL)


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
    chosen_probs = [head_probs[rows] for head_probs in probs] if probs else probe_guesses(probe, rows)
    return to_fill_in(np.array(list(paths), object)[rows], heads, chosen_probs)


def probe_guesses(probe: Probe, rows: np.ndarray) -> list[np.ndarray | None]:
    """Each head's probabilities [K, C] at those rows, or None until labels or names have taught it."""
    return [probs[rows] if probe.can_guess(head) else None for head, probs in enumerate(probe.quick_probs)]


def to_fill_in(paths: Any, heads: Mapping[str, Sequence[str]], probs: Sequence[np.ndarray | None]) -> pd.DataFrame:
    """The `suggestion_table` of N chosen images, with each head's probabilities [N, C], or None for want of any."""
    columns: list[Any] = [table_paths(paths)]
    columns += [""] * len(heads)
    for class_names, head_probs in zip(heads.values(), probs, strict=True):
        if head_probs is None:
            columns += ["", np.nan]
        else:
            predicted = [_as_text(class_names[class_id]) for class_id in head_probs.argmax(1)]
            confidence = head_probs.max(1).astype(float).round(6)
            columns += [predicted, confidence]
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
    header = ["path", *label_columns]
    for name in label_columns:
        suffix = "" if list(label_columns) == ["label"] else f"_{name}"
        header += [label_table.SUGGESTION_COLUMN + suffix, f"confidence{suffix}"]
    return header


def _is_as_written(path: Path) -> bool:
    """Whether it holds suggestions that nobody has filled in, or predictions that nobody has corrected."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = csv.reader(file)
            header = next(lines)
            rows = (dict(zip(header, cells, strict=True)) for cells in lines if cells)
            # After the path, a table of suggestions has three columns for each head.
            label_columns = header[1 : 1 + len(header) // 3]
            if header == _header(label_columns):
                return _are_blank(label_columns, rows)
            return _are_predictions(header, rows)
    except (csv.Error, KeyError, StopIteration, ValueError):
        return False


def _are_blank(columns: Sequence[str], rows: Iterator[dict[str, str]]) -> bool:
    return not any(row[name] for row in rows for name in columns)


def _are_predictions(header: list[str], rows: Iterator[dict[str, str]]) -> bool:
    """Whether the columns are those of `Predictions.to_frame`, and each class still has the confidence."""
    novelty_column = header.index("novelty")
    suffixes = [name.removeprefix("class") for name in header[1:novelty_column:2]]
    expected_start = ["path"]
    for suffix in suffixes:
        expected_start += [f"class{suffix}", f"confidence{suffix}"]
    if not suffixes or header[:novelty_column] != expected_start:
        return False

    number_columns = [name for name in header[novelty_column + 1 :] if name not in ("needs_review", "site")]
    if not all(map(_STYLE_OR_PROBABILITY.fullmatch, number_columns)):
        return False
    for row in rows:
        numbers = {name: float(row[name]) for name in number_columns}
        for suffix in suffixes:
            class_name = row[f"class{suffix}"]
            if files.needs_guard(class_name):
                class_name = class_name[1:]
            if numbers[f"p{suffix}_{class_name}"] != float(row[f"confidence{suffix}"]):
                return False
    return True


def _as_text(name: str) -> str:
    return f"'{name}" if files.needs_guard(name) else name
