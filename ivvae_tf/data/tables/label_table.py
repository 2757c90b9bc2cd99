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
from ivvae_tf.data import split_names
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.options import Options
from ivvae_tf.data.tables import label_cells, table_columns, table_files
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
        for row, file in enumerate(self.source.column(self.source.files)):
            labels = {column: own[row] for column, own in self.labels.items()}
            part, group = self.parts[row] if self.parts else None, self.groups[row] if self.groups else ""
            yield Row(self.source.place(row), file, labels, part, group, self.sites[row] if self.sites else "")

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
    has_it = [table_columns.has_heading(grid, options.file_column) for grid in grids]
    tables = [
        table_columns.of_grid(grid, options.file_column if has or not any(has_it) else None, is_file)
        for grid, has in zip(grids, has_it, strict=True)
    ]

    def named(table: Columns, *names: str | None) -> list[int]:
        return [table.named(n) for n in names if n and (table.has(n) or not any(other.has(n) for other in tables))]

    read_tables = []
    for table in tables:
        findings, labels = Findings(), named(table, *options.label_columns)
        groups, splits = named(table, options.group_column), named(table, options.split_column)
        sites = named(table, options.site_column)
        splits = splits or table_columns.split_columns(table, [*labels, *groups, *sites])
        if not labels and (not sites or _may_hold_labels(table, [*splits, *groups, *sites], known_classes)):
            labels = table_columns.label_columns(table, [*splits, *groups, *sites])
        _note_columns(table, {"labels": labels, "splits": splits, "groups": groups, "sites": sites}, findings)
        read_tables.append(
            Table(
                table,
                _one_hot(table, labels, options, findings)
                or {table.header[i].casefold(): _labels(table, i, options, known_classes, findings) for i in labels},
                _parts(table, splits, options) if splits else None,
                [label_cells.plain(cell) for cell in table.column(groups[0])] if groups else None,
                findings,
                table.column(sites[0]) if sites else None,
            )
        )
    return read_tables


def first_rows(source: Path | pd.DataFrame, options: Options, is_file: Callable[[str], bool]) -> list[Row]:
    """The start of a text table without its labels, so that a mistake there is found before a million rows are read."""
    if not (isinstance(source, Path) and source.suffix.lower() in (".csv", ".tsv", ".txt")):
        return []
    try:
        table = table_columns.of_grid(table_files.read(source, None, _FIRST_LINES), options.file_column, is_file)
    except InputError:
        # Reading the whole table, beside the others, tells whether this is a mistake.
        return []
    return list(Table(table, {}, None, None, Findings()).rows)


def _may_hold_labels(table: Columns, taken: list[int], known_classes: Collection[str]) -> bool:
    """Beside class folders, a table of sites may well have a date or a note, and no labels."""
    if not any(known_classes) or any(map(table.matching, table_columns.LABEL_HEADERS)):
        return True
    others = set(range(len(table.header))) - set(taken)
    return any(table.header[i] in known_classes or not table.values(i).isdisjoint(known_classes) for i in others)


def _note_columns(table: Columns, used: dict[str, list[int]], findings: Findings) -> None:
    used = {"files": [table.files], **used}
    taken = [*(index for indices in used.values() for index in indices), *table.matching(table_columns.NEVER_LABELS)]
    unused = [name for index, name in enumerate(table.header) if name and index not in taken]
    jobs = ", ".join(f"{job} in {some(table.header[i] for i in indices)}" for job, indices in used.items() if indices)
    findings.notices.append(
        f"{table.name} has {counted(len(table.cells), 'row')}, with {jobs}."
        + (f" It also has {some(unused)}, for --label_columns, --site_column or --group_column." if unused else "")
    )


def _one_hot(table: Columns, indices: list[int], options: Options, findings: Findings) -> dict[str, list[str]] | None:
    """One head, if the columns are its classes."""
    marks = label_cells.marks(table.cells[:, indices]) if indices[1:] else None
    names = [table.header[index] for index in indices]
    if marks is None or (ones := (marks == 1).sum(1)).max(initial=0) != 1:
        if options.one_hot and indices[1:]:
            raise InputError(f"--one_hot needs 0 and 1 in {some(names)} of {table.name}, and one 1 a row at most.")
        return None
    if len(unmarked := np.flatnonzero((ones == 0) & (marks == 0).any(1))):
        if options.label_columns and not options.one_hot:
            return None
        if not options.one_hot:
            raise InputError(
                f"{table.place(unmarked[0])} has no 1, and no row has two, so the table can be read in two ways. "
                f"With --one_hot, {some(names)} are the classes of one head, and a row without a 1 has no label. "
                f"With --label_columns={','.join(names)} each is a yes-or-no head."
            )
        findings.notices.append(
            f"{table.name} has {counted(len(unmarked), 'row')} without a 1, and so without a label."
        )
    findings.notices.append(f"The columns of 0 and 1 in {table.name} are the classes of one head.")
    classes = np.array(["" if split_names.is_unlabelled(name) else name for name in names], object)
    if empty := [name for name in classes[~(marks == 1).any(0)] if name]:
        findings.notices.append(f"No row of {table.name} has a 1 for {some(empty)}, which is left out.")
    return {"label": np.where(ones == 1, classes[marks.argmax(1)], "").tolist()}


def _labels(table: Columns, index: int, options: Options, known: Collection[str], findings: Findings) -> list[str]:
    cells, title = table.column(index), f"The column {table.header[index]!r} of {table.name}"
    sizes = collections.Counter(cells)
    if broken := next((cell for cell in sizes if "\n" in cell), None):
        place = table.place(cells.index(broken))
        raise InputError(f"{place} has a label that runs over several lines. A quotation mark may be unclosed.")
    meanings = {cell: label_cells.plain(cell) for cell in sizes}
    values, said = set(meanings.values()) - {""}, set(map(label_cells.plain, options.no_label))
    missing = set() if options.literal_labels else label_cells.missing(values - said) - set(known)
    if unclear := label_cells.maybe_classes(missing, values - said):
        raise InputError(
            f"{title} has {some(unclear)} beside {some(sorted(values - missing))}, which can be read in two ways. "
            f"If it is a class: --literal_labels. If those rows have no label: --no_label={','.join(unclear)}."
        )
    if count := sum(size for cell, size in sizes.items() if meanings[cell] in missing):
        findings.warnings.append(
            f"{title} has {some(sorted(missing))} in {counted(count, 'row')}, taken as unlabelled. "
            "To take every cell as a class: --literal_labels."
        )
    meanings = {cell: "" if meaning in missing | said else meaning for cell, meaning in meanings.items()}
    labels = [meanings[cell] for cell in cells]
    is_called_label = any(re.fullmatch(p, table_columns.key(table.header[index])) for p in table_columns.LABEL_HEADERS)
    counts = collections.Counter(filter(None, labels))
    if not options.literal_labels and (objection := label_cells.objection(counts, is_called_label)):
        raise InputError(f"{title} {objection}; or take every cell as a class with --literal_labels.")
    return labels


def _parts(table: Columns, indices: list[int], options: Options) -> list[int | None]:
    cells, roles = table.column(indices[0]), {}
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
            name, yes = table.header[index], label_cells.plain(table.cells[is_marked.argmax(), index])
            no = next((label_cells.plain(cell) for cell in table.cells[~is_marked, index] if cell), "False")
            raise InputError(
                f"Most rows of {table.name} are marked in {name!r}, which can be read in two ways. If they are the "
                f"validation split: --split_column={name}. If they are the rows to use: --split_column={name} "
                f"--split_names={yes}=train,{no}=ignore."
            )
        parts[is_marked] = role
    return parts.tolist()
