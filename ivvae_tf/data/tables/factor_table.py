"""Reads a table of known factors, such as each photo's angle or lighting."""

import re

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.findings import counted, some
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import Records
from ivvae_tf.data.tables import label_cells, table_columns, table_files
from ivvae_tf.data.tables.file_index import FileIndex
from ivvae_tf.data.tables.table_columns import Columns
from ivvae_tf.metrics import known_factors

_MOST_NAMED_VALUES = 50
_UNKNOWN_WORDS = ("", "na", "n/a", "#n/a", "nan", "none", "null", "?", "-")


def read(index: FileIndex, records: Records, options: Options) -> dict[str, np.ndarray]:
    """By name, each file's value [N] of the factors in `options.factors`, with NaN for unknown."""
    factors = {}
    for source in options.factors:
        grid = table_files.read(source, options.sheet)
        file_column = options.file_column if table_columns.has_heading(grid, options.file_column) else None
        table = table_columns.parse_header(grid, file_column, index.has)
        rows = _rows(table, index)
        for column in _factor_columns(table, options):
            name = table.header[column]
            if name in factors or name in records.value_names:
                raise InputError(f"{table.name} has a column {name!r}, as another factor or head is called. Rename it.")
            factors[name] = np.full(len(index.paths), np.nan, np.float32)
            factors[name][rows[rows >= 0]] = _values(table, column)[rows >= 0]
    if factors:
        known = (f"{name} ({counted(int(np.isfinite(values).sum()), 'value')})" for name, values in factors.items())
        records.findings.notices.append(f"Known factors: {', '.join(known)}.")
    return factors


def _rows(table: Columns, index: FileIndex) -> np.ndarray:
    """The image that each row of the table names, or -1 for a file that is left out."""
    rows = np.full(len(table.cells), -1)
    first_place: dict[int, str] = {}
    for position, cell in enumerate(table.column(table.files)):
        place = table.place(position)
        is_other_file = not index.has(cell) and (index.folder / cell).is_file()
        file = None if is_other_file else index.file_of(cell, place)
        if file is None:
            continue
        earlier = first_place.setdefault(file, place)
        if earlier != place:
            raise InputError(f"{place} names {index.paths[file]}, as {earlier} does. Keep one.")
        rows[position] = file
    return rows


def _factor_columns(table: Columns, options: Options) -> list[int]:
    """All but those of files, labels, splits and groups, so that one table can hold everything."""
    named = (*options.label_columns, options.split_column, options.group_column, options.site_column)
    taken = [table.files, *(table.named(name) for name in named if name and table.has(name))]
    taken += table.matching("|".join(f"(?:{p})" for p in (*table_columns.LABEL_HEADERS, table_columns.NEVER_LABELS)))
    # In a table of factors, y is a position and no label.
    taken = [column for column in taken if table_columns.key(table.header[column]) != "y" or "y" in named]
    splits = table_columns.split_columns(table, taken)
    columns = [column for column, name in enumerate(table.header) if name and column not in (*taken, *splits)]
    if not columns:
        raise InputError(f"{table.name} has no column of a factor beside {some(table.header)}.")
    return columns


def _values(table: Columns, column: int) -> np.ndarray:
    """Numbers as they are and names by their rank, with NaN for unknown."""
    title = f"The factor {table.header[column]!r} of {table.name}"
    cells = pd.Series([label_cells.plain(cell).casefold() for cell in table.column(column)], dtype=object)
    cells = cells.where(~cells.isin(_UNKNOWN_WORDS))
    with_commas = cells[cells.str.contains(",", na=False)]
    if len(with_commas) and with_commas.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all():
        raise InputError(
            f"{title} has {with_commas.iloc[0]!r}, whose comma may mark thousands or decimals. "
            "Write thousands without it, and decimals with a point."
        )
    with_points = cells.map(lambda cell: re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell), na_action="ignore")
    numbers = pd.to_numeric(with_points, errors="coerce").to_numpy(float)
    is_text = cells.notna().to_numpy() & ~np.isfinite(numbers)
    if 2 * is_text.sum() > cells.notna().sum():
        ids, names = pd.factorize(cells, sort=True)
        if len(names) > _MOST_NAMED_VALUES:
            raise InputError(f"{title} has {len(names):,} different texts, too many for a factor. Remove the column.")
        values = np.where(ids >= 0, ids, np.nan)
    elif is_text.any():
        place = table.place(int(is_text.argmax()))
        cell = table.cells[is_text.argmax(), column]
        raise InputError(f"{place} has {cell!r} among the numbers of {table.header[column]!r}. Correct or empty it.")
    else:
        values = np.where(known_factors.is_known(numbers), numbers, np.nan)
    if len(np.unique(values[np.isfinite(values)])) < 2:
        raise InputError(f"{title} has fewer than two different values. Remove the column.")
    return values
