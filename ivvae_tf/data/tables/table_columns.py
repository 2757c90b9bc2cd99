"""Finds a table's header, and the columns that hold its files, its splits and its labels."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.text import decode_file_names, list_flag
from ivvae_tf.data import split_names
from ivvae_tf.data.findings import some
from ivvae_tf.data.images.image_files import SUFFIXES
from ivvae_tf.data.tables import label_cells
from ivvae_tf.data.tables.table_files import NESTED, UNCOMPUTED, Grid

SUGGESTION_COLUMN = "predicted"
# In order of precedence. The last is Label Studio's.
LABEL_HEADERS = (r"label(name)?s?", r"(class|category)(name)?", r"target|y", r"(label|class|category)(id|index)|choice")
# Columns that this package's own tables carry beside their labels.
NEVER_LABELS = rf"({SUGGESTION_COLUMN}|confidence).*|index|id|unnamed0"
_FILE_HEADERS = r"(image|img|photo|picture)?(file)?(name|path|id)?"
_SPLIT_HEADERS = r"(data)?(split|partition)"
# These name the splits only above a cell that says "train".
_MAYBE_SPLIT_HEADERS = r"(data|sub)?set|usage|phase|stage"
# A column of yes and no, such as fastai's `is_valid`.
_SPLIT_MARKS = r"(is|in|for)?(train(ing)?|val|valid|validation|test|holdout|heldout)(set|split|image|img)?"
_ROWS_EXAMINED = 1000
_FAULTS = {
    UNCOMPUTED: "a formula whose result is not stored. Open the workbook in a spreadsheet program and save it again.",
    NESTED: "a list within a list. Give one value a cell.",
}


@dataclasses.dataclass(frozen=True)
class Columns:
    """The `cells` [rows, columns] under a `header`, with the rows' `numbers` and the column of the files."""

    name: str
    header: list[str]
    cells: np.ndarray
    numbers: np.ndarray
    files: int

    def place(self, position: int) -> str:
        return f"{self.name}, row {self.numbers[position]},"

    def matching(self, pattern: str) -> list[int]:
        return [index for index, name in enumerate(self.header) if name and re.fullmatch(pattern, key(name))]

    def has(self, name: str) -> bool:
        return key(name) in map(key, self.header)

    def named(self, name: str) -> int:
        if not self.has(name):
            check_choice(f"column of {self.name}:", name, filter(None, self.header))
        return self.only(self.matching(re.escape(key(name))), "that name", "another name for one of them")

    def only(self, indices: Sequence[int], role: str, remedy: str) -> int:
        if len(indices) != 1:
            names = some((self.header[index] for index in indices or range(len(self.header))), 30)
            raise InputError(
                f"In {self.name} it is not clear which of the columns {names} has {role}. Say so with {remedy}."
            )
        return indices[0]

    def column(self, index: int) -> list[str]:
        """The cells of a column that is put to use."""
        cells = self.cells[:, index].tolist()
        for mark, fault in _FAULTS.items():
            if mark in cells:
                raise InputError(f"{self.place(cells.index(mark))} has in {self.header[index]!r} {fault}")
        return cells

    def values(self, index: int) -> set[str]:
        return set(self.cells[:, index]) - {""}


def key(header: str) -> str:
    return re.sub(r"[\W_]", "", decode_file_names(header).casefold())


def is_file_name(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def has_heading(grid: Grid, name: str | None) -> bool:
    """Whether a cell near the top has that name, wherever the header turns out to be."""
    return name is not None and any(key(cell) == key(name) for cell in grid.cells[:50].flat)


def names_labels(grid: Grid, file_column: str | None) -> bool:
    """Whether the header has one of the usual names for a column of labels."""
    start = 0 if grid.has_header else _header_position(grid, file_column, is_file_name)
    return start >= 0 and any(re.fullmatch("|".join(LABEL_HEADERS), key(cell)) for cell in grid.cells[start])


def of_grid(grid: Grid, file_column: str | None, is_file: Callable[[str], bool] = is_file_name) -> Columns:
    """`is_file` knows the files, for tables that give neither their extensions nor a telling header."""
    start, width = 0 if grid.has_header else _header_position(grid, file_column, is_file), grid.cells.shape[1]
    if width < 2:
        raise InputError(f"{grid.name} needs a file column and a label column, under a header such as file,label.")
    header = grid.cells[start].tolist() if start >= 0 else [f"column{number + 1}" for number in range(width)]
    first = start + 1 if start >= 0 else ~start
    table = Columns(grid.name, header, grid.cells[first:], grid.numbers[first:], 0)
    widths = {count for number, count in grid.widths.items() if count > 1 and number in table.numbers[:_ROWS_EXAMINED]}
    allowed = grid.widths.get(int(grid.numbers[start]), int(width)) if start >= 0 else min(widths or {width})
    # R and CelebA give the column of names no header.
    if widths == {allowed + 1} and is_file(table.cells[0, 0]) and not re.fullmatch(_FILE_HEADERS, key(header[0])):
        table, allowed = dataclasses.replace(table, header=["file", *header[:-1]]), allowed + 1
    if len(long := np.flatnonzero((table.cells[:, allowed:] != "").any(1))):
        last, model = [cell for cell in table.cells[long[0]] if cell][-2:], "the header" if start >= 0 else "others"
        raise InputError(f"{table.place(long[0])} has more cells than {model}. Put quotes around {last}.")
    return dataclasses.replace(table, files=table.named(file_column) if file_column else _files(table, is_file))


def _header_position(grid: Grid, file_column: str | None, is_file: Callable[[str], bool]) -> int:
    """Which row is the header, below any title. If there is none, ~N where N is the first row of data."""
    rows = [[cell for cell in cells if cell] for cells in grid.cells[:_ROWS_EXAMINED]]
    pattern = re.escape(key(file_column)) if file_column else _FILE_HEADERS
    named = [p for p, row in enumerate(rows[:50]) if row[1:] and any(re.fullmatch(pattern, key(c)) for c in row)]
    full = next((p for p, row in enumerate(rows) if row[1:] and any(map(is_file_name, row))), len(rows))
    if above := [position for position in named if position < full]:
        return full - 1 if full - 1 in above and full < len(rows) else above[0]
    test = is_file_name if any(is_file_name(cell) for row in rows for cell in row) else is_file
    first = next((position for position, row in enumerate(rows) if any(map(test, row))), 1)
    has_header = first > 0 and (rows[first - 1][1:] or not grid.cells[first - 1, 0])
    return first - 1 if has_header else ~min(first, len(rows) - 1)


def _files(table: Columns, is_file: Callable[[str], bool]) -> int:
    columns = table.cells[:_ROWS_EXAMINED].T

    def holding(test: Callable[[str], bool]) -> list[int]:
        return [index for index, cells in enumerate(columns) if 2 * sum(map(test, cells)) > len(cells)]

    with_suffix, named = holding(is_file_name), table.matching(_FILE_HEADERS)
    found = [index for index in with_suffix if index in named] or with_suffix or named
    if len(found) != 1 and not with_suffix:
        # Labels can look like files too, as 0 and 1 do beside 0.png and 1.png, but they repeat.
        found = [index for index in holding(is_file) if 2 * len(set(columns[index])) > len(columns[index])] or found
    return table.only(found, "the files", "--file_column=NAME")


def split_columns(table: Columns, taken: Sequence[int]) -> list[int]:
    """The column that is called so or holds nothing but the names of splits; or those that mark a split's rows."""
    labels = [index for pattern in LABEL_HEADERS for index in table.matching(pattern)]
    others = [index for index in range(len(table.header)) if index not in (table.files, *taken, *labels)]
    found = [index for index in table.matching(_SPLIT_HEADERS) if index in others]
    for index in [] if found else others:
        values = table.values(index)
        roles = {split_role(value) for value in values} if len(values) < 10 else {None}
        is_called_so = (
            split_names.TRAIN in roles and index in table.matching(_MAYBE_SPLIT_HEADERS) and others[1:] + labels
        )
        if is_called_so or (None not in roles and len(roles - {split_names.UNLABELLED, split_names.IGNORED}) > 1):
            found.append(index)
    if found:
        return [table.only(found, "the splits", "--split_column=NAME")]
    # Without a prefix or a label beside it, `train` may be one of several one-hot classes.
    marking = [i for i in others if marked_split(table, i) is not None]
    marking = [i for i in marking if labels or re.match("is|in|for", key(table.header[i]))]
    return marking if labels or len(others) > len(marking) else []


def split_role(cell: str, entries: Sequence[str] = ()) -> int | None:
    role = split_names.role_of(cell, entries)
    is_ignored = role is None and re.fullmatch("(?i)ignored?|excluded?|skip(ped)?|discard(ed)?|drop(ped)?", cell)
    return split_names.IGNORED if is_ignored else role


def marked_split(table: Columns, index: int) -> int | None:
    """The split whose rows a column of yes and no marks, if it is such a column."""
    match = re.fullmatch(_SPLIT_MARKS, key(table.header[index]))
    if not match or label_cells.marks(table.cells[:, [index]]) is None:
        return None
    return split_names.TEST if match[2].endswith("out") else split_names.role_of(match[2])


def label_columns(table: Columns, taken: Sequence[int]) -> list[int]:
    """The label column, or several that are one-hot or are the heads of suggestions. `taken` have other jobs."""
    never = (table.files, *taken, *table.matching(NEVER_LABELS))
    others = [index for index, name in enumerate(table.header) if name and index not in never]
    one_hot = _one_hot_columns(table, others)
    for pattern in LABEL_HEADERS:
        # In a one-hot table, a column called Y or target is a class like any other.
        if named := [index for index in table.matching(pattern) if index not in (*taken, *one_hot)]:
            return [table.only(named, "the label", "--label_columns=NAME")]
    if one_hot:
        return _unrivalled(table, one_hot, [index for index in others if index not in one_hot])
    if not others and taken:
        return []
    marks = label_cells.marks(table.cells[:, others]) if others[1:] else None
    if marks is not None and (marks == 1).sum(1).max(initial=0) == 1:
        return others
    if heads := [index for index in others if table.has(f"{SUGGESTION_COLUMN}_{table.header[index]}")]:
        return heads
    if not table.matching(f"{SUGGESTION_COLUMN}.*"):
        others = [index for index in others if table.values(index)] or others
    return [table.only(others, "the label", "--label_columns=NAME, or NAME,NAME for several heads")]


def _one_hot_columns(table: Columns, candidates: list[int]) -> list[int]:
    run = [candidates[place] for place in label_cells.one_hot_run(table.cells[:, candidates])] if candidates[1:] else []
    # Two columns may well be a label and its opposite.
    is_pair = len(run) == len(candidates) == 2 and not table.matching("labels?|class|target")
    return run if run[2:] or is_pair else []


def _unrivalled(table: Columns, one_hot: list[int], others: list[int]) -> list[int]:
    rivals = [i for i in others if len(table.values(i)) > 1 and label_cells.look_like_classes(table.cells[:, i])]
    if rivals:
        names = [table.header[index] for index in one_hot]
        raise InputError(
            f"In {table.name}, {some(names)} may be the classes of one head: {list_flag('label_columns', names)}. "
            f"Or the labels are in {some(table.header[index] for index in rivals)}: --label_columns=NAME."
        )
    return one_hot
