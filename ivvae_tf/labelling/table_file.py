"""Edits the label cells of a user's CSV file, and leaves every other row exactly as it is."""

import codecs
import csv
import io
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import split_names
from ivvae_tf.data.findings import some
from ivvae_tf.data.layout.own_tables import PAGE_HEADER
from ivvae_tf.data.options import Options
from ivvae_tf.data.sources import folders
from ivvae_tf.data.tables import label_table
from ivvae_tf.data.tables.file_index import normal

_HEADER = f"{PAGE_HEADER}\n"
_SEPARATORS = ",;\t|"
_MARK = codecs.BOM_UTF8.decode()


class TableFile:
    """The table at `path` as it was when it was read, with what `write` has changed since.

    Attributes:
        labels: by image path, the label that `train` would read from the table or else from a class folder, or "".
    """

    def __init__(self, path: Path, folder: Path, options: Options) -> None:
        self._path, self._stamp = path, _stamp(path)
        options = options.changed(labels=[path], allow_unlabelled=True)
        contents = folders.Contents.of(folder, options)
        given, self._index, paths = contents.records(options), contents.index, contents.index.paths
        (table,) = label_table.read_all([path], options, self._index.has, contents.layout.labels)
        self._file_column, self._label_column = table.source.files, _label_column(table)
        self.labels = dict(zip(given.paths, given.labels(next(iter(given.factors))), strict=True))
        self._paths = paths

        text = path.read_bytes().decode()
        self._start = _MARK if text.startswith(_MARK) else ""
        self._ending = "\r\n" if "\r\n" in text else "\n"
        self._separator, self._records = _split(text.removeprefix(_MARK), table)
        self._width = len(table.source.header)
        self._beside = self._index.subfolder(path)
        self._records_of: dict[str, list[int]] = {}
        self._unlabelled_split = set()
        for row, number in zip(table.rows, table.source.numbers.tolist(), strict=True):
            is_there = self._index.has(row.file, self._beside)
            if not is_there or (file := self._index.file_of(row.file, row.place, self._beside)) is None:
                continue
            self._records_of.setdefault(paths[file], []).append(number - 1)
            if row.part == split_names.UNLABELLED:
                self._unlabelled_split.add(number - 1)

    @property
    def is_current(self) -> bool:
        """Whether no other program has changed the file."""
        return self._stamp == _stamp(self._path)

    def has_row(self, image: str) -> bool:
        return image in self._records_of

    def write(self, changes: Mapping[str, str], needless: Collection[str] = ()) -> None:
        """Gives each image its label, or none for "". If this raises, neither the file nor `labels` has changed.

        The `needless` among them have that label without a row, so theirs goes unless it holds something else.
        """
        records, added = self._records.copy(), {}
        for image, label in changes.items():
            if image not in self.labels:
                raise InputError(f"{image} is no longer in the folder. Skip it.")
            if image not in self._records_of:
                cells = [""] * self._width
                cells[self._file_column] = self._cell_for(image)
                added[image] = [len(records)]
                records.append(self._joined(cells))
            for number in added.get(image) or self._records_of[image]:
                records[number] = self._relabelled(records[number], label, number in self._unlabelled_split)
        dropped = [image for image in needless if self._is_bare(records, image)]
        for image in dropped:
            records[self._records_of[image][0]] = ""
        with files.replacing(self._path) as partial:
            partial.write_bytes((self._start + "".join(records)).encode())
            shutil.copymode(self._path, partial)
            stamp = _stamp(partial)
        self._records, self._stamp = records, stamp
        self._records_of |= added
        self.labels |= changes
        for image in dropped:
            del self._records_of[image]

    def _is_bare(self, records: list[str], image: str) -> bool:
        numbers, own = self._records_of.get(image, []), (self._file_column, self._label_column)
        cells = _cells(records[numbers[0]], self._separator) if len(numbers) == 1 else None
        return cells is not None and not any(cell for column, cell in enumerate(cells) if column not in own)

    def _cell_for(self, image: str) -> str:
        text = image.encode(errors="replace").decode()
        cell = f"./{text}" if files.needs_guard(text) or text != text.lstrip() else text
        if [self._paths[row] for row in self._index.rows_of(cell.strip(), self._beside)] != [image]:
            raise InputError(f"{self._path.name} cannot name the file {image!r} so that it is found again. Rename it.")
        return cell

    def _relabelled(self, record: str, label: str, leaves_split: bool) -> str:
        cells = _cells(record, self._separator)
        cells += [""] * (self._width - len(cells))
        if leaves_split:
            # The label of a row in the split "unlabelled" would not be read.
            is_split = [n != self._file_column and split_names.is_unlabelled(cell) for n, cell in enumerate(cells)]
            cells = ["train" if marked else cell for cell, marked in zip(cells, is_split, strict=True)]
        cells[self._label_column] = f"'{label}" if files.needs_guard(label) else label
        return self._joined(cells)

    def _joined(self, cells: list[str]) -> str:
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator).writerow(cells)
        return text.getvalue().removesuffix("\r\n") + self._ending


def check(path: Path) -> None:
    """Raises unless the page could write its labels there."""
    if path.suffix.lower() not in (".csv", ".tsv") or path.is_dir():
        raise InputError(f"The page writes to a .csv file; --labels is {path}. Save the table as CSV, and give that.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only. Allow writing to it, or give --labels a copy.")


def create(path: Path) -> None:
    try:
        files.write_text(path, _HEADER.replace(",", "\t") if path.suffix.lower() == ".tsv" else _HEADER)
    except OSError as error:
        raise InputError(f"{error} Choose another place for the labels with --labels=FILE.csv.") from error


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def _label_column(table: label_table.Table) -> int:
    name = table.source.name
    if table.columns[1:]:
        raise InputError(
            f"The page fills in one column, and {name} has the label columns {some(table.columns)}. "
            "Choose one with --label_columns=NAME."
        )
    if not table.columns or not table.source.has(table.columns[0]):
        raise InputError(f"The page needs a column of class names, and {name} has none. Add one called label.")
    return table.source.named(table.columns[0])


def _split(text: str, table: label_table.Table) -> tuple[str, list[str]]:
    """The separator under which the rows are those that were read, and the text of each row."""
    source = table.source
    for separator in _SEPARATORS:
        rows = list(_rows(text, separator))
        named = zip(source.numbers.tolist(), source.cells[:, source.files], strict=True)
        if any(cells[1:] for cells, _ in rows) and all(
            number <= len(rows) and _holds(rows[number - 1][0], source.files, file) for number, file in named
        ):
            ending = "\r\n" if "\r\n" in text else "\n"
            return separator, [record if record.endswith(("\n", "\r")) else record + ending for _, record in rows]
    raise InputError(f"The page cannot edit {source.name}. Save it as CSV, with commas between the cells.")


def _holds(cells: list[str], column: int, file: str) -> bool:
    return column < len(cells) and normal(cells[column]).strip() in (file, f"'{file}")


def _rows(text: str, separator: str) -> Iterator[tuple[list[str], str]]:
    lines = list(io.StringIO(text, newline=""))
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        yield cells, "".join(lines[start : reader.line_num])
        start = reader.line_num


def _cells(record: str, separator: str) -> list[str]:
    return next(_rows(record, separator))[0]
