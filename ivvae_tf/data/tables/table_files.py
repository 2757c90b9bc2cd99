"""Turns a CSV, a list, a workbook, JSON or a DataFrame into a grid of text."""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.files import needs_guard
from ivvae_tf.data.findings import some
from ivvae_tf.data.tables.file_index import normal

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".json")
_LINES_EXAMINED = 200
_SPACES = r"\s+"
_NOT_TEXT = '{}, row {}, is not UTF-8 text. Save the file as "CSV UTF-8" or as .xlsx.'


class Grid(NamedTuple):
    """The rows of a table that hold anything.

    Attributes:
        name: what messages call the table.
        cells: text [rows, columns].
        numbers: each row's number as the user's own program shows it, [rows].
        has_header: whether the first row is known to be the header.
        widths: by number, how many cells each of the first lines of a text file has.
    """

    name: str
    cells: np.ndarray
    numbers: np.ndarray
    has_header: bool
    widths: dict[int, int]


def read(source: Path | pd.DataFrame, sheet: str | None = None, most_lines: int | None = None) -> Grid:
    """`most_lines` cuts a text file short."""
    if isinstance(source, pd.DataFrame):
        has_named_rows = any(source.index.names) or not pd.api.types.is_numeric_dtype(source.index)
        return _of_records("the DataFrame", source.reset_index(allow_duplicates=True) if has_named_rows else source, 0)
    if not source.is_file():
        raise InputError(f"The table {source} does not exist.")
    if zipfile.is_zipfile(source):
        return _workbook(source, sheet)
    try:
        if source.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            return _of_records(str(source), _json(source), 1)
        return _text(source, most_lines)
    except UnicodeDecodeError as error:
        with source.open(encoding="utf-8", errors="replace") as lines:
            row = next(number for number, line in enumerate(lines, 1) if "\ufffd" in line)
        raise InputError(_NOT_TEXT.format(source, row)) from error


def _text(path: Path, most_lines: int | None) -> Grid:
    with path.open(encoding="utf-8-sig") as file:
        lines = [re.sub(r'"[^"]*"', "x", file.readline()) for _ in range(_LINES_EXAMINED)]
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise InputError(_NOT_TEXT.format(path, number))
    # The separator is the one on most lines. A comma loses a tie, because names hold commas more often.
    separator = max("\t;,|", key=lambda mark: sum(mark in line for line in lines))
    if not any(separator in line for line in lines):
        separator = _SPACES
    widths = {n: len(line.split(None if separator == _SPACES else separator)) for n, line in enumerate(lines, 1)}
    try:
        frame = pd.read_csv(
            path,
            sep=separator,
            header=None,
            # Rows further down may end in a few separators more.
            names=range(max(widths.values()) + 2),
            nrows=most_lines,
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding="utf-8-sig",
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        if unclosed := re.search(r"string starting at row (\d+)", cause):
            raise InputError(
                f"{path}, row {int(unclosed[1]) + 1}, opens a quotation mark that never closes."
            ) from error
        raise InputError(f"{path} is not CSV: {cause}. Put quotes around cells that hold {separator!r}.") from error
    return _grid(str(path), frame.to_numpy(), 1, False, widths)


def _workbook(path: Path, sheet: str | None) -> Grid:
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a workbook that can be read ({error}). Save it as .xlsx or CSV.") from error
    # A sheet of one column can only hold notes.
    filled = [name for name, frame in sheets.items() if frame.shape[1] > 1] or list(sheets)[:1]
    if sheet is None and filled[1:]:
        raise InputError(f"{path} has the sheets {some(filled, 10)}. Say which has the labels with --sheet=NAME.")
    name = filled[0] if sheet is None else next((own for own in sheets if own.casefold() == sheet.casefold()), sheet)
    check_choice(f"sheet of {path}:", name, sheets)
    return _grid(str(path), sheets[name].to_numpy(), 1, False, {})


def _json(path: Path) -> pd.DataFrame:
    try:
        if path.suffix.lower() != ".json":
            return pd.read_json(path, lines=True, dtype=False, convert_dates=False, encoding="utf-8-sig")
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(content, dict) and not any(isinstance(label, list | dict) for label in content.values()):
            return pd.DataFrame(list(content.items()), columns=["file", "label"], dtype=object)
        return pd.DataFrame([row for record in content for row in _rows_of(record)], dtype=object)
    except UnicodeDecodeError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        cause = f" ({error})" if isinstance(error, ValueError) else ""
        raise InputError(
            f'{path} is not JSON that can be read as labels{cause}. It must hold records such as {{"file": "a.jpg", '
            '"label": "cat"}, in a list (.json) or one a line (.jsonl), or be an export of Label Studio.'
        ) from error


def _rows_of(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The record itself, or a row for each annotation if it is a task of Label Studio."""
    if not (isinstance(record.get("data"), dict) and "annotations" in record):
        yield record
        return
    for annotation in [one for one in record["annotations"] if not one.get("was_cancelled")] or [{"result": []}]:
        results = [result for result in annotation["result"] if "choices" in result.get("value", {})]
        yield record["data"] | {result.get("from_name", "choice"): result["value"]["choices"] for result in results}


def _of_records(name: str, frame: pd.DataFrame, first_number: int) -> Grid:
    header = np.array([[str(column) for column in frame.columns]], object)
    return _grid(name, np.concatenate([header, frame.to_numpy(object)]), first_number - 1, True, {})


def _grid(name: str, values: np.ndarray, first_number: int, has_header: bool, widths: dict[int, int]) -> Grid:
    cells, is_given = np.full(values.shape, "", object), ~pd.isna(values)
    is_given[is_given] = np.array([not isinstance(cell, str) or cell != "" for cell in values[is_given]], bool)
    cells[is_given] = np.frompyfunc(_clean, 1, 1)(values[is_given])
    is_filled = cells != ""
    if not is_filled.any():
        raise InputError(f"{name} is empty.")
    rows, width = np.flatnonzero(is_filled.any(1)), np.flatnonzero(is_filled.any(0))[-1] + 1
    return Grid(name, cells[rows, :width], rows + first_number, has_header, widths)


def _clean(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        items = [_clean(item) for item in value]
        return json.dumps(items, ensure_ascii=False) if items[1:] else "".join(items)
    cell = normal(str(value)).strip()
    # `files.write_csv` guards such text with an apostrophe.
    return cell[1:] if cell.startswith("'") and needs_guard(cell) else cell
