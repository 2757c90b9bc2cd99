"""Reads a table of labels: each row's file, its label for each head, its split, its group and its site."""

import collections
import dataclasses
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.text import flag, list_flag
from ivvae_tf.data import split_names
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.options import Options
from ivvae_tf.data.tables import label_cells, page_table, table_columns, table_files
from ivvae_tf.data.tables.table_columns import SUGGESTION_COLUMN, Columns

_DEFAULTS = Options()
_FIRST_LINES = 2000


class Row(NamedTuple):
    """`place` is the table's name and the row's number, for messages. `part` is a role of `split_names`."""

    place: str
    file: str
    labels: dict[str, str]
    part: int | None
    group: str
    site: str


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows that are not empty. `labels` holds, by column, the label of each row or ""."""

    source: Columns
    files: list[str]
    labels: dict[str, list[str]]
    parts: list[int | None] | None
    groups: list[str] | None
    findings: Findings
    sites: list[str] | None = None

    @property
    def columns(self) -> list[str]:
        return list(self.labels)

    @property
    def rows(self) -> Iterator[Row]:
        for row, file in enumerate(self.files):
            yield Row(
                self.source.place(row),
                file,
                labels={column: labels[row] for column, labels in self.labels.items()},
                part=self.parts[row] if self.parts else None,
                group=self.groups[row] if self.groups else "",
                site=self.sites[row] if self.sites else "",
            )

    @property
    def classes(self) -> set[str]:
        return set().union(*self.labels.values()) - {""}

    @property
    def is_suggestions(self) -> bool:
        return bool(self.source.matching(f"{SUGGESTION_COLUMN}.*"))


def read(source: Path | pd.DataFrame, options: Options = _DEFAULTS) -> Table:
    (table,) = read_all([source], options)
    return table


def read_all(
    sources: Sequence[Path | pd.DataFrame],
    options: Options,
    is_file: Callable[[str], bool] = table_columns.is_file_name,
    known_classes: Collection[str] = (),
) -> list[Table]:
    """A column that `options` names need be in only one of the tables. `known_classes` never mean "no label"."""
    grids = [table_files.read(source, options.sheet) for source in sources]
    any_has_file_column = any(table_columns.has_heading(grid, options.file_column) for grid in grids)
    tables = []
    for grid in grids:
        is_elsewhere = any_has_file_column and not table_columns.has_heading(grid, options.file_column)
        tables.append(table_columns.parse_header(grid, None if is_elsewhere else options.file_column, is_file))

    results = []
    for source, table in zip(sources, tables, strict=True):
        used = _choose_columns(table, tables, options, known_classes)
        findings = Findings()
        _note_columns(table, used, findings)
        labels = _one_hot(table, used.labels, options, findings)
        if labels is None:
            labels = {}
            for index in used.labels:
                labels[table.header[index].casefold()] = _labels(source, table, index, options, known_classes, findings)
        results.append(
            Table(
                table,
                files=page_table.with_exact_paths(source, table.column(table.files), is_file),
                labels=labels,
                parts=_parts(table, used.splits, options) if used.splits else None,
                groups=[label_cells.plain(cell) for cell in table.column(used.groups[0])] if used.groups else None,
                findings=findings,
                sites=table.column(used.sites[0]) if used.sites else None,
            )
        )
    return results


class _UsedColumns(NamedTuple):
    """The indices of a table's columns, by their job."""

    files: list[int]
    labels: list[int]
    splits: list[int]
    groups: list[int]
    sites: list[int]


def _choose_columns(
    table: Columns, all_tables: Sequence[Columns], options: Options, known_classes: Collection[str]
) -> _UsedColumns:
    def find_named(*names: str | None) -> list[int]:
        indices = []
        for name in filter(None, names):
            # `named` refuses a name that no table has.
            if table.has(name) or not any(other.has(name) for other in all_tables):
                indices.append(table.named(name))
        return indices

    labels = find_named(*options.label_columns)
    groups = find_named(options.group_column)
    splits = find_named(options.split_column)
    sites = find_named(options.site_column)
    if not splits:
        splits = table_columns.split_columns(table, [*labels, *groups, *sites])
    taken = [*splits, *groups, *sites]
    if not labels and (not sites or _may_hold_labels(table, taken, known_classes)):
        labels = table_columns.label_columns(table, taken)
    return _UsedColumns([table.files], labels, splits, groups, sites)


def first_rows(source: Path | pd.DataFrame, options: Options, is_file: Callable[[str], bool]) -> list[Row]:
    """The start of a text table without its labels, so that a mistake there is found before a million rows are read."""
    if not (isinstance(source, Path) and source.suffix.lower() in (".csv", ".tsv", ".txt")):
        return []
    try:
        table = table_columns.parse_header(table_files.read(source, None, _FIRST_LINES), options.file_column, is_file)
    except InputError:
        # Reading the whole table, beside the others, tells whether this is a mistake.
        return []
    return list(Table(table, table.column(table.files), {}, None, None, Findings()).rows)


def _may_hold_labels(table: Columns, taken: list[int], known_classes: Collection[str]) -> bool:
    """Beside class folders, a table of sites may well have a date or a note, and no labels."""
    if not any(known_classes) or any(map(table.matching, table_columns.LABEL_HEADERS)):
        return True
    others = set(range(len(table.header))) - set(taken)
    return any(table.header[i] in known_classes or not table.values(i).isdisjoint(known_classes) for i in others)


def _note_columns(table: Columns, used: _UsedColumns, findings: Findings) -> None:
    taken = set(table.matching(table_columns.NEVER_LABELS))
    jobs = []
    for job, indices in used._asdict().items():
        taken.update(indices)
        if indices:
            jobs.append(f"{job} in {some(table.header[index] for index in indices)}")
    notice = f"{table.name} has {counted(len(table.cells), 'row')}, with {', '.join(jobs)}."
    unused = [name for index, name in enumerate(table.header) if name and index not in taken]
    if unused:
        notice += f" It also has {some(unused)}, for --label_columns, --site_column or --group_column."
    findings.notices.append(notice)


def _one_hot(table: Columns, indices: list[int], options: Options, findings: Findings) -> dict[str, list[str]] | None:
    """One head, if the columns are its classes."""
    if len(indices) < 2:
        return None
    marks = label_cells.marks(table.cells[:, indices])
    names = [table.header[index] for index in indices]
    if marks is None or (marks == 1).sum(1).max(initial=0) != 1:
        if options.one_hot:
            raise InputError(f"--one_hot needs 0 and 1 in {some(names)} of {table.name}, and one 1 a row at most.")
        return None
    ones = (marks == 1).sum(1)
    unmarked = np.flatnonzero((ones == 0) & (marks == 0).any(1))
    if len(unmarked):
        if options.label_columns and not options.one_hot:
            return None
        if not options.one_hot:
            raise InputError(
                f"{table.place(unmarked[0])} has no 1, and no row has two, so the table can be read in two ways. "
                f"With --one_hot, {some(names)} are the classes of one head, and a row without a 1 has no label. "
                f"With {list_flag('label_columns', names)} each is a yes-or-no head."
            )
        findings.notices.append(
            f"{table.name} has {counted(len(unmarked), 'row')} without a 1, and so without a label."
        )
    findings.notices.append(f"The columns of 0 and 1 in {table.name} are the classes of one head.")
    classes = np.array(["" if split_names.is_unlabelled(name) else name for name in names], object)
    empty = [name for name in classes[~(marks == 1).any(0)] if name]
    if empty:
        findings.notices.append(f"No row of {table.name} has a 1 for {some(empty)}, which is left out.")
    return {"label": np.where(ones == 1, classes[marks.argmax(1)], "").tolist()}


def _labels(
    source: Path | pd.DataFrame,
    table: Columns,
    index: int,
    options: Options,
    known_classes: Collection[str],
    findings: Findings,
) -> list[str]:
    """Each row's class in that column, or ""."""
    cells = table.column(index)
    for cell in dict.fromkeys(cells):
        if "\n" in cell:
            place = table.place(cells.index(cell))
            raise InputError(f"{place} has a label that runs over several lines. A quotation mark may be unclosed.")
    if page_table.is_created_by_page(source):
        return ["" if cell in options.no_label else cell for cell in cells]

    title = f"The column {table.header[index]!r} of {table.name}"
    labels = _without_missing_values(cells, title, options, known_classes, findings)
    # Whatever a person has named a class on the page is one.
    if not options.literal_labels and not page_table.is_edited_by_page(source):
        heading = table_columns.key(table.header[index])
        objection = label_cells.objection(
            collections.Counter(filter(None, labels)),
            is_called_label=any(re.fullmatch(pattern, heading) for pattern in table_columns.LABEL_HEADERS),
            is_called_tags=heading.endswith(("tag", "tags", "labels")),
        )
        if objection:
            raise InputError(f"{title} {objection}; or take every cell as a class with --literal_labels.")
    return labels


def _without_missing_values(
    cells: Sequence[str], title: str, options: Options, known_classes: Collection[str], findings: Findings
) -> list[str]:
    """The cells in their plain spelling, with "" for those that stand for no label."""
    plain_cells = {cell: label_cells.plain(cell) for cell in set(cells)}
    values = set(plain_cells.values()) - {""}
    declared = set(map(label_cells.plain, options.no_label))
    guessed = set() if options.literal_labels else label_cells.missing(values - declared) - set(known_classes)
    unclear = label_cells.maybe_classes(guessed, values - declared)
    if unclear:
        raise InputError(
            f"{title} has {some(unclear)} beside {some(sorted(values - guessed))}, which can be read in two ways. "
            f"If it is a class: --literal_labels. If those rows have no label: {list_flag('no_label', unclear)}."
        )
    labels = [plain_cells[cell] for cell in cells]
    if guessed:
        count = sum(label in guessed for label in labels)
        findings.warnings.append(
            f"{title} has {some(sorted(guessed))} in {counted(count, 'row')}, taken as unlabelled. "
            "To take every cell as a class: --literal_labels."
        )
    no_label = guessed | declared
    return ["" if label in no_label else label for label in labels]


def _parts(table: Columns, indices: list[int], options: Options) -> list[int | None]:
    """Each row's split, or None where its cell is empty."""
    cells = table.column(indices[0])
    roles = {}
    for cell in dict.fromkeys(cells):
        roles[cell] = table_columns.split_role(label_cells.plain(cell), options.split_names)
    unknown = [cell for cell, role in roles.items() if cell and role is None]
    if unknown and table_columns.marked_split(table, indices[0]) is not None:
        return _marked_parts(table, indices, options)
    if unknown:
        raise InputError(
            f"{table.place(cells.index(unknown[0]))} has {unknown[0]!r} in the column of splits, "
            f"{table.header[indices[0]]!r}. {split_names.how_to_say(label_cells.plain(unknown[0]))}"
        )
    return [roles[cell] for cell in cells]


def _marked_parts(table: Columns, indices: list[int], options: Options) -> list[int | None]:
    """From columns of yes and no. A row that none marks is for training, or for testing if one marks those."""
    roles = {index: table_columns.marked_split(table, index) for index in indices}
    parts = np.full(len(table.cells), None)
    marks = label_cells.marks(table.cells[:, indices])
    assert marks is not None
    parts[(marks == 0).any(1)] = split_names.TEST if split_names.TRAIN in roles.values() else split_names.TRAIN
    for (index, role), is_marked in zip(roles.items(), marks.T == 1, strict=True):
        if role == split_names.VALIDATION and is_marked.mean() > 0.5 and not options.split_column:
            raise _mostly_valid_error(table, index, is_marked)
        parts[is_marked] = role
    return parts.tolist()


def _mostly_valid_error(table: Columns, index: int, is_marked: np.ndarray) -> InputError:
    name = table.header[index]
    yes = label_cells.plain(table.cells[is_marked.argmax(), index])
    no = next((label_cells.plain(cell) for cell in table.cells[~is_marked, index] if cell), "False")
    column_flag = flag("split_column", name)
    roles_flag = list_flag("split_names", [f"{yes}=train", f"{no}=ignore"])
    return InputError(
        f"Most rows of {table.name} are marked in {name!r}, which can be read in two ways. If they are the "
        f"validation split: {column_flag}. If they are the rows to use: {column_flag} {roles_flag}."
    )
