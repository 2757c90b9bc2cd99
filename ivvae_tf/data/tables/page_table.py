"""Recognises the table that the labelling page writes, which needs none of the guessing that other tables do."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from ivvae_tf.core import files
from ivvae_tf.data.tables.file_index import ExactPath, normal
from ivvae_tf.data.tables.table_columns import is_file_name
from ivvae_tf.data.tables.table_files import PAGE_NAME

PAGE_HEADER = "path,label"
# The page appends its rows, so the first ones show whether another program began the table.
_FIRST_ROWS = 5
_FOREIGN_IF_INEXACT = 3
# Absolute paths, backslashes, URLs and steps upward.
_NEVER_WRITTEN_BY_PAGE = re.compile(r"^/|\\|:/|\.\./")


def is_edited_by_page(table: Path | pd.DataFrame) -> bool:
    """Whether the page has written to it, or may have. Another program may have begun it."""
    if not isinstance(table, Path) or not table.is_file():
        return False
    return sidecar(table, "folders").exists() or (table.name == PAGE_NAME and _has_page_header(table))


def is_created_by_page(table: Path | pd.DataFrame) -> bool:
    """Whether it was empty when the page opened it, and still has the page's header."""
    return isinstance(table, Path) and sidecar(table, "page").exists() and _has_page_header(table)


def mark_if_new(table: Path) -> None:
    with table.open(encoding="utf-8-sig", errors="replace") as lines:
        lines.readline()
        has_rows = any(line.strip() for line in lines)
    if _has_page_header(table) and not has_rows:
        files.write_text(sidecar(table, "page"), f"The labelling page created {table.name}.\n")
    elif not is_edited_by_page(table):
        files.write_text(sidecar(table, "rows"), "[]")


def sidecar(table: Path, suffix: str) -> Path:
    """A hidden file beside the table, for what its rows have no place for."""
    table = table.resolve()
    return table.with_name(f".{table.name}.{suffix}")


def with_exact_paths(table: Path | pd.DataFrame, cells: Sequence[str], is_file: Callable[[str], bool]) -> list[str]:
    """The cells of the file column, with those that the page wrote as `ExactPath`."""
    if is_created_by_page(table):
        return [ExactPath(cell) for cell in cells]
    if not is_edited_by_page(table):
        return list(cells)
    assert isinstance(table, Path)
    record = sidecar(table, "rows")
    if record.exists():
        added = set(json.loads(record.read_bytes()))
        return [ExactPath(cell) if cell in added else cell for cell in cells]

    # Earlier releases kept no record of their rows.
    inexact = [cell for cell in cells[:_FIRST_ROWS] if is_file(cell) and not is_file(ExactPath(cell))]
    if len(inexact) >= _FOREIGN_IF_INEXACT or (inexact and not _has_page_header(table)):
        return list(cells)
    return [ExactPath(cell) if _page_could_write(cell) else cell for cell in cells]


def note_added_paths(table: Path, cells: Sequence[str]) -> None:
    """Keeps the file cells that the page adds to another program's table, so that those alone match exactly."""
    record = sidecar(table, "rows")
    if cells and record.exists():
        added = json.loads(record.read_bytes()) + [normal(cell).strip() for cell in cells]
        files.write_text(record, json.dumps(added))


def _page_could_write(cell: str) -> bool:
    return is_file_name(cell) and not _NEVER_WRITTEN_BY_PAGE.search(cell)


def _has_page_header(table: Path) -> bool:
    with table.open(encoding="utf-8-sig", errors="replace") as lines:
        return lines.readline(100).strip().replace("\t", ",") == PAGE_HEADER
