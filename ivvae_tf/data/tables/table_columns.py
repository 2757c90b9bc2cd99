"""Finds a table's header, and the columns that hold its files, its splits and its labels."""

import dataclasses
import itertools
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
_ROWS_ABOVE_DATA = 50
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
    return name is not None and any(key(cell) == key(name) for cell in grid.cells[:_ROWS_ABOVE_DATA].flat)


def names_labels(grid: Grid, file_column: str | None) -> bool:
    """Whether the header has one of the usual names for a column of labels."""
    first_row, has_header = _find_start(grid, file_column, is_file_name)
    return has_header and any(re.fullmatch("|".join(LABEL_HEADERS), key(cell)) for cell in grid.cells[first_row - 1])


def parse_header(grid: Grid, file_column: str | None, is_file: Callable[[str], bool] = is_file_name) -> Columns:
    """`is_file` knows the files, for tables that give neither their extensions nor a telling header."""
    width = grid.cells.shape[1]
    if width < 2:
        raise InputError(f"{grid.name} needs a file column and a label column, under a header such as file,label.")
    first_row, has_header = _find_start(grid, file_column, is_file)
    header = grid.cells[first_row - 1].tolist() if has_header else [f"column{number + 1}" for number in range(width)]
    table = Columns(grid.name, header, grid.cells[first_row:], grid.numbers[first_row:], files=0)

    examined = table.numbers[:_ROWS_EXAMINED]
    row_widths = {count for number, count in grid.widths.items() if count > 1 and number in examined}
    if has_header:
        allowed_width = grid.widths.get(int(grid.numbers[first_row - 1]), int(width))
    else:
        allowed_width = min(row_widths, default=width)
    # R and CelebA give the column of names no header.
    header_is_short = row_widths == {allowed_width + 1}
    if header_is_short and is_file(table.cells[0, 0]) and not re.fullmatch(_FILE_HEADERS, key(header[0])):
        table = dataclasses.replace(table, header=["file", *header[:-1]])
        allowed_width += 1

    too_wide = np.flatnonzero((table.cells[:, allowed_width:] != "").any(1))
    if len(too_wide):
        last_cells = [cell for cell in table.cells[too_wide[0]] if cell][-2:]
        reference = "the header" if has_header else "others"
        raise InputError(f"{table.place(too_wide[0])} has more cells than {reference}. Put quotes around {last_cells}.")
    files = table.named(file_column) if file_column else _file_column(table, is_file)
    return dataclasses.replace(table, files=files)


def _find_start(grid: Grid, file_column: str | None, is_file: Callable[[str], bool]) -> tuple[int, bool]:
    """The first row of data, below any title, and whether the row above it is a header."""
    if grid.has_header:
        return 1, True
    rows = [list(filter(None, cells)) for cells in grid.cells[:_ROWS_EXAMINED]]
    heading = re.escape(key(file_column)) if file_column else _FILE_HEADERS
    # The rows that could be the header, down to the first that names a file.
    candidates = []
    for position, row in enumerate(rows):
        if len(row) < 2:
            continue
        if any(map(is_file_name, row)):
            if position - 1 in candidates:
                return position, True
            break
        if position < _ROWS_ABOVE_DATA and any(re.fullmatch(heading, key(cell)) for cell in row):
            candidates.append(position)
    if candidates:
        return candidates[0] + 1, True

    has_suffixes = any(map(is_file_name, itertools.chain(*rows)))
    names_a_file = is_file_name if has_suffixes else is_file
    first_row = next((position for position, row in enumerate(rows) if any(map(names_a_file, row))), 1)
    # A lone cell at the left is a title.
    if first_row > 0 and (len(rows[first_row - 1]) > 1 or not grid.cells[first_row - 1, 0]):
        return first_row, True
    return min(first_row, len(rows) - 1), False


def _file_column(table: Columns, is_file: Callable[[str], bool]) -> int:
    columns = table.cells[:_ROWS_EXAMINED].T

    def mostly_holding(test: Callable[[str], bool]) -> list[int]:
        return [index for index, cells in enumerate(columns) if 2 * sum(map(test, cells)) > len(cells)]

    with_suffix = mostly_holding(is_file_name)
    named = table.matching(_FILE_HEADERS)
    found = [index for index in with_suffix if index in named] or with_suffix or named
    if len(found) != 1 and not with_suffix:
        # Labels can look like files too, as 0 and 1 do beside 0.png and 1.png, but they repeat.
        distinct = [index for index in mostly_holding(is_file) if 2 * len(set(columns[index])) > len(columns[index])]
        found = distinct or found
    return table.only(found, "the files", "--file_column=NAME")


def split_columns(table: Columns, taken: Sequence[int]) -> list[int]:
    """The column that is called so or holds nothing but the names of splits; or those that mark a split's rows."""
    labels = table.matching("|".join(LABEL_HEADERS))
    others = [index for index in range(len(table.header)) if index not in (table.files, *taken, *labels)]
    found = [index for index in table.matching(_SPLIT_HEADERS) if index in others]
    if not found:
        labels_are_elsewhere = bool(labels) or len(others) > 1
        found = [index for index in others if _holds_splits(table, index, labels_are_elsewhere)]
    if found:
        return [table.only(found, "the splits", "--split_column=NAME")]

    marking = [index for index in others if marked_split(table, index) is not None]
    if labels:
        return marking
    # Without a prefix or a label beside it, `train` may be one of several one-hot classes.
    marking = [index for index in marking if key(table.header[index]).startswith(("is", "in", "for"))]
    return marking if len(others) > len(marking) else []


def _holds_splits(table: Columns, index: int, labels_are_elsewhere: bool) -> bool:
    values = table.values(index)
    if len(values) >= 10:
        return False
    roles = {split_role(value) for value in values}
    if split_names.TRAIN in roles and index in table.matching(_MAYBE_SPLIT_HEADERS) and labels_are_elsewhere:
        return True
    return None not in roles and len(roles - {split_names.UNLABELLED, split_names.IGNORED}) > 1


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
        named = [index for index in table.matching(pattern) if index not in (*taken, *one_hot)]
        if named:
            return [table.only(named, "the label", "--label_columns=NAME")]
    if one_hot:
        _check_no_other_labels(table, one_hot, [index for index in others if index not in one_hot])
        return one_hot
    if not others and taken:
        return []
    marks = label_cells.marks(table.cells[:, others]) if len(others) > 1 else None
    if marks is not None and (marks == 1).sum(1).max(initial=0) == 1:
        return others
    heads = [index for index in others if table.has(f"{SUGGESTION_COLUMN}_{table.header[index]}")]
    if heads:
        return heads
    if not table.matching(f"{SUGGESTION_COLUMN}.*"):
        others = [index for index in others if table.values(index)] or others
    return [table.only(others, "the label", "--label_columns=NAME, or NAME,NAME for several heads")]


def _one_hot_columns(table: Columns, candidates: list[int]) -> list[int]:
    if len(candidates) < 2:
        return []
    run = [candidates[place] for place in label_cells.one_hot_run(table.cells[:, candidates])]
    # Two columns may well be a label and its opposite.
    is_pair = len(run) == len(candidates) == 2 and not table.matching("labels?|class|target")
    return run if len(run) > 2 or is_pair else []


def _check_no_other_labels(table: Columns, one_hot: list[int], others: list[int]) -> None:
    rivals = [i for i in others if len(table.values(i)) > 1 and label_cells.look_like_classes(table.cells[:, i])]
    if rivals:
        names = [table.header[index] for index in one_hot]
        raise InputError(
            f"In {table.name}, {some(names)} may be the classes of one head: {list_flag('label_columns', names)}. "
            f"Or the labels are in {some(table.header[index] for index in rivals)}: --label_columns=NAME."
        )
