"""Writes files so that each appears whole or not at all."""

import contextlib
import csv
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ivvae_tf.core.lazy import tf

PARTIAL_PREFIX = ".partial-"
# A spreadsheet takes a cell that starts with one of these for a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write a file or a folder to, which takes the place of `path` once it is whole."""
    partial = path.with_name(f"{PARTIAL_PREFIX}{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        # Otherwise a power cut could keep the new name and lose the content.
        for file in filter(Path.is_file, [partial, *partial.rglob("*")]):
            with file.open("r+b") as written:
                os.fsync(written)
        partial.replace(path)
    except (OSError, tf.errors.ResourceExhaustedError) as error:
        raise OSError(f"Could not write {path}: {getattr(error, 'strerror', None) or error}.") from error
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace", newline="")


def needs_guard(text: str) -> bool:
    """Whether a cell starts as a formula does. Apostrophes do not count, so that the guard can be taken off again."""
    return text.lstrip("'").startswith(FORMULA_STARTS)


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows = list(rows)
    header = list(dict.fromkeys(key for row in rows for key in row))
    with replacing(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        body = ([row.get(key) for key in header] for row in rows)
        csv.writer(file).writerows(
            [f"'{cell}" if isinstance(cell, str) and needs_guard(cell) else cell for cell in cells]
            for cells in itertools.chain[list[Any]]([header], body)
        )


def write_table(path: Path, table: pd.DataFrame) -> None:
    """As `write_csv`. A missing value is an empty cell."""
    cells = table.astype(object).where(table.notna(), None).to_numpy()
    write_csv(path, (dict(zip(map(str, table.columns), row, strict=True)) for row in cells))
