"""Writes files so that each appears whole or not at all."""

import contextlib
import csv
import io
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ivvae_tf.core.text import decode_file_names

PARTIAL_PREFIX = ".partial-"
_CELLS_AT_ONCE = 200_000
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
    except Exception as error:
        # By name, so that a mistake in a table does not wait for TensorFlow to load.
        if not isinstance(error, OSError) and type(error).__name__ != "ResourceExhaustedError":
            raise
        raise _write_error(path, error) from error
    finally:
        remove(partial)


def _write_error(path: Path, error: Exception) -> OSError:
    return OSError(f"Could not write {path}: {getattr(error, 'strerror', None) or error}.")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(decode_file_names(text), encoding="utf-8", errors="replace", newline="")


def needs_guard(text: str) -> bool:
    """Whether a cell starts as a formula does. Apostrophes do not count, so that the guard can be taken off again."""
    return text.lstrip("'").startswith(FORMULA_STARTS)


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_table(path, pd.DataFrame(list(rows), dtype=object))


def write_table(path: Path, table: pd.DataFrame, errors: str = "replace") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. A missing value is an empty cell."""
    rows = max(_CELLS_AT_ONCE // max(table.shape[1], 1), 1)
    with replacing(path) as partial, partial.open("w", encoding="utf-8", errors=errors, newline="") as file:
        for start in range(0, len(table) or 1, rows):
            file.write(_as_csv(table[start : start + rows], with_header=not start))


def write_in_parts(path: Path, parts: Iterable[pd.DataFrame]) -> int:
    """As `write_table`, but each part is on disk before the next is asked for. Returns the number of rows."""
    count = 0
    for part in parts:
        if count:
            append(path, _as_csv(part, with_header=False).encode(errors="replace"))
        else:
            write_table(path, part)
        count += len(part)
    return count


def append(path: Path, content: bytes) -> None:
    """Adds all of `content` to the file, or raises and adds none, so that a full disk leaves no half of a row."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(content)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.truncate(path, size)
        raise _write_error(path, error) from error


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and needs_guard(cell) else cell


def without_guard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and needs_guard(cell) else cell


def _as_csv(table: pd.DataFrame, with_header: bool) -> str:
    columns = []
    for _, column in table.items():
        cells = column.to_numpy(object, copy=True, na_value=None).tolist()  # type: ignore[call-overload]
        is_numeric = column.dtype.kind in "biuf"
        columns.append(cells if is_numeric else [_guard(cell) for cell in cells])

    text = io.StringIO()
    writer = csv.writer(text)
    if with_header:
        writer.writerow([_guard(str(name)) for name in table.columns])
    writer.writerows(zip(*columns, strict=True))
    return decode_file_names(text.getvalue())


def read_table(path: Path) -> pd.DataFrame:
    """The cells that `write_table` was given, as text."""
    rows = []
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        for row in csv.reader(file):
            # Most cells repeat, and interning keeps each once.
            rows.append([sys.intern(without_guard(cell)) for cell in row])
    header = rows.pop(0) if rows else []
    return pd.DataFrame(rows, columns=header, dtype=object)
