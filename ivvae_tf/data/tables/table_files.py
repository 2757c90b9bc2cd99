"""Turns a CSV, a list, a workbook, JSON, XML, parquet or a DataFrame into a grid of text."""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.files import without_guard
from ivvae_tf.data.findings import some
from ivvae_tf.data.tables.file_index import normal

PAGE_NAME = "labels.csv"
# Where the labelling page, and the image folders of Hugging Face, Roboflow and FiftyOne, keep their labels.
OWN_NAMES = (PAGE_NAME, "metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv", "labels.json")
# Stands for a workbook's formula whose result the file does not hold.
UNCOMPUTED = "\0formula"
# Stands for a list within a list.
NESTED = "\0list"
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
        return _frame_to_grid("the DataFrame", with_row_names(source), 0)
    if not source.is_file():
        raise InputError(f"The table {source} does not exist.")
    if zipfile.is_zipfile(source):
        return _read_workbook(source, sheet)
    read_records = _RECORD_READERS.get(source.suffix.lower())
    try:
        if read_records:
            return _frame_to_grid(str(source), read_records(source), 1)
        return _read_text(source, most_lines)
    except RecursionError as error:
        raise InputError(f"{source} has lists within lists, too deep to be labels. Give one class a row.") from error
    except UnicodeDecodeError as error:
        with source.open(encoding="utf-8", errors="replace") as lines:
            row = next(number for number, line in enumerate(lines, 1) if "\ufffd" in line)
        raise InputError(_NOT_TEXT.format(source, row)) from error


def _read_text(path: Path, most_lines: int | None) -> Grid:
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
        unclosed = re.search(r"string starting at row (\d+)", cause)
        if unclosed:
            raise InputError(
                f"{path}, row {int(unclosed[1]) + 1}, opens a quotation mark that never closes."
            ) from error
        raise InputError(f"{path} is not CSV: {cause}. Put quotes around cells that hold {separator!r}.") from error
    return _make_grid(str(path), frame.to_numpy(), 1, False, widths)


def _read_workbook(path: Path, sheet: str | None) -> Grid:
    def opened(name: str | None, **arguments: Any) -> Any:
        try:
            return pd.read_excel(path, name, header=None, dtype=object, na_filter=False, engine="openpyxl", **arguments)
        except Exception as error:  # On a file from another program, openpyxl raises errors of every type.
            raise InputError(
                f"{path} is not a workbook that can be read ({error}). Save it again as .xlsx, or as CSV."
            ) from error

    sheets = opened(None, engine_kwargs={"data_only": False})
    # A sheet of one column can only hold notes.
    filled = [name for name, frame in sheets.items() if frame.shape[1] > 1] or list(sheets)[:1]
    if sheet is None and len(filled) > 1:
        raise InputError(f"{path} has the sheets {some(filled, 10)}. Say which has the labels with --sheet=NAME.")
    name = filled[0]
    if sheet is not None:
        name = next((other for other in sheets if other.casefold() == sheet.casefold()), sheet)
    check_choice(f"sheet of {path}:", name, sheets)
    cells = sheets[name].to_numpy(copy=True)
    is_formula = np.vectorize(lambda cell: str(cell).startswith(("=", "<openpyxl")), otypes=[bool])(cells)
    if is_formula.any():
        results = opened(name).reindex_like(sheets[name]).fillna("").to_numpy()
        # Some formulas of a column may well give "". All do only if nothing has worked them out.
        cells = np.where(is_formula & ~(is_formula & (results != "")).any(0), UNCOMPUTED, results)
    return _make_grid(str(path), cells, 1, False, {})


def _read_json(path: Path) -> pd.DataFrame:
    try:
        if path.suffix.lower() != ".json":
            return pd.read_json(path, lines=True, dtype=False, convert_dates=False, encoding="utf-8-sig")
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(content, dict) and isinstance(content.get("labels"), dict):
            content = {
                file: _fiftyone_label(label, content.get("classes")) for file, label in content["labels"].items()
            }
        if isinstance(content, dict) and not any(isinstance(label, dict) for label in content.values()):
            return pd.DataFrame(list(content.items()), columns=["file", "label"], dtype=object)
        return pd.DataFrame([row for record in content for row in _record_to_rows(record)], dtype=object)
    except UnicodeDecodeError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        cause = f" ({error})" if isinstance(error, ValueError) else ""
        raise InputError(
            f'{path} is not JSON that can be read as labels{cause}. It must hold records such as {{"file": "a.jpg", '
            '"label": "cat"}, in a list (.json) or one a line (.jsonl), or be an export of Label Studio or FiftyOne.'
        ) from error


def _fiftyone_label(label: Any, classes: list[str] | None) -> Any:
    label = label["label"] if isinstance(label, dict) else label
    is_id = classes and label not in classes and re.fullmatch(r"\d+(\.0)?", str(label))
    return classes[int(float(label))] if classes and is_id else label


def _read_cvat(path: Path) -> pd.DataFrame:
    try:
        images = list(ElementTree.parse(path).getroot().iter("image"))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not XML that can be read ({error}).") from error
    rows = [(image.get("name"), sorted({tag.get("label", "") for tag in image.findall("tag")})) for image in images]
    if not any(tags for _, tags in rows):
        raise InputError(f'{path} gives no image a tag. Export tags, not boxes or polygons, as "CVAT for images".')
    table = pd.DataFrame(rows, columns=["file", "label"], dtype=object)
    subsets = [image.get("subset", "") for image in images]
    return table.assign(subset=subsets) if len(set(subsets)) > 1 else table


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (ValueError, OSError) as error:
        raise InputError(f"{path} is no parquet file that can be read ({error}).") from error
    return with_row_names(table)


_RECORD_READERS = {
    ".json": _read_json,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".xml": _read_cvat,
    ".parquet": _read_parquet,
}
SUFFIXES = (".csv", ".tsv", ".xlsx", *_RECORD_READERS)


def with_row_names(frame: pd.DataFrame) -> pd.DataFrame:
    """With its index as a column, unless that only numbers the rows."""
    has_named_rows = any(frame.index.names) or not pd.api.types.is_numeric_dtype(frame.index)
    return frame.reset_index(allow_duplicates=True) if has_named_rows else frame


def _record_to_rows(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The record itself, or a row for each annotation if it is a task of Label Studio."""
    if not (isinstance(record.get("data"), dict) and "annotations" in record):
        yield record
        return
    annotations = [annotation for annotation in record["annotations"] if not annotation.get("was_cancelled")]
    if not annotations:
        yield record["data"]
    for annotation in annotations:
        row = dict(record["data"])
        for result in annotation["result"]:
            if "choices" in result.get("value", {}):
                row[result.get("from_name", "choice")] = result["value"]["choices"]
        yield row


def _frame_to_grid(name: str, frame: pd.DataFrame, first_number: int) -> Grid:
    header = np.array([[str(column) for column in frame.columns]], object)
    return _make_grid(name, np.concatenate([header, frame.to_numpy(object)]), first_number - 1, True, {})


def _make_grid(name: str, values: np.ndarray, first_number: int, has_header: bool, widths: dict[int, int]) -> Grid:
    cells = np.full(values.shape, "", object)
    is_given = ~pd.isna(values)
    is_given[is_given] = np.array([not isinstance(cell, str) or cell != "" for cell in values[is_given]], bool)
    cells[is_given] = np.frompyfunc(_clean, 1, 1)(values[is_given])
    is_filled = cells != ""
    if not is_filled.any():
        raise InputError(f"{name} is empty.")
    rows = np.flatnonzero(is_filled.any(1))
    width = np.flatnonzero(is_filled.any(0))[-1] + 1
    return Grid(name, cells[rows, :width], rows + first_number, has_header, widths)


def _clean(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        items = [NESTED if isinstance(item, list | tuple | np.ndarray) else _clean(item) for item in value]
        return json.dumps(items, ensure_ascii=False) if len(items) > 1 else "".join(items)
    return without_guard(normal(str(value)).strip())
