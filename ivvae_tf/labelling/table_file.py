"""Edits the label cells of a user's CSV file, and leaves every other row exactly as it is."""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.text import decode_file_names
from ivvae_tf.data import split_names
from ivvae_tf.data.findings import some
from ivvae_tf.data.options import Options
from ivvae_tf.data.sources import folders
from ivvae_tf.data.tables import label_table, page_table
from ivvae_tf.data.tables.page_table import PAGE_HEADER
from ivvae_tf.labelling.csv_lines import split_lines


class TableFile:
    """The table at `path` as it was when it was read, with what `write` has changed since.

    Attributes:
        labels: by image path, the label that `train` would read from the table or else from a class folder, or "".
    """

    def __init__(self, path: Path, folder: Path, options: Options) -> None:
        self._path = path
        self._version = _file_version(path)
        options = options.changed(labels=[path], allow_unlabelled=True)
        contents = folders.Contents.scan(folder, options)
        records = contents.records(options)
        self._index = contents.index
        self._subfolder = self._index.subfolder(path)

        (table,) = label_table.read_all([path], options, self._index.has, contents.layout.labels)
        self._file_column = table.source.files
        self._label_column = _find_label_column(table)
        self._width = len(table.source.header)
        head = next(iter(records.factors))
        self.labels = dict(zip(records.paths, records.labels(head), strict=True))

        self._format, self._lines = split_lines(path.read_bytes(), table.source)
        # Both hold positions in `_lines`.
        self._rows_by_image: dict[str, list[int]] = {}
        self._rows_in_unlabelled_split: set[int] = set()
        self._locate_rows(table)

    @property
    def is_current(self) -> bool:
        """Whether no other program has changed the file."""
        return self._version == _file_version(self._path)

    def has_row(self, image: str) -> bool:
        return image in self._rows_by_image

    def write(self, changes: Mapping[str, str], rows_to_drop: Collection[str] = ()) -> None:
        """Gives each image its label, or none for "". If this raises, neither the file nor `labels` has changed.

        The images in `rows_to_drop` have that label without a row, so theirs goes unless it holds something else.
        """
        lines = self._lines.copy()
        rows_by_image = self._rows_by_image.copy()
        for image, label in changes.items():
            if image not in self.labels:
                raise InputError(f"{image} is no longer in the folder. Skip it.")
            if image not in rows_by_image:
                rows_by_image[image] = [len(lines)]
                lines.append(self._new_line(image))
            for row in rows_by_image[image]:
                lines[row] = self._with_label(lines[row], label, row in self._rows_in_unlabelled_split)
        for image in rows_to_drop:
            rows = rows_by_image[image]
            if len(rows) == 1 and not self._has_other_cells(lines[rows[0]]):
                # An empty text keeps the positions of the later rows.
                lines[rows[0]] = ""
                del rows_by_image[image]

        added = [self._format.parse(line)[self._file_column] for line in lines[len(self._lines) :] if line]
        page_table.note_added_paths(self._path, added)
        with files.replacing(self._path) as partial:
            partial.write_bytes(self._format.encode(lines))
            shutil.copymode(self._path, partial)
            version = _file_version(partial)
        self._lines = lines
        self._rows_by_image = rows_by_image
        self._version = version
        self.labels |= changes

    def _locate_rows(self, table: label_table.Table) -> None:
        for row, number in zip(table.rows, table.source.numbers.tolist(), strict=True):
            if not self._index.has(row.file, self._subfolder):
                continue
            file = self._index.file_of(row.file, row.place, self._subfolder)
            if file is None:
                continue
            self._rows_by_image.setdefault(self._index.paths[file], []).append(number - 1)
            if row.part == split_names.UNLABELLED:
                self._rows_in_unlabelled_split.add(number - 1)

    def _new_line(self, image: str) -> str:
        """A row that names the image, and has no label yet."""
        cell = decode_file_names(image).encode(errors="replace").decode()
        if files.needs_guard(cell) or cell != cell.lstrip():
            cell = f"./{cell}"
        matches = self._index.rows_of(cell.strip(), self._subfolder)
        if [self._index.paths[file] for file in matches] != [image]:
            raise InputError(f"{self._path.name} cannot name the file {image!r} so that it is found again. Rename it.")
        cells = [""] * self._width
        cells[self._file_column] = cell
        return self._format.format(cells)

    def _with_label(self, line: str, label: str, is_in_unlabelled_split: bool) -> str:
        cells = self._format.parse(line)
        cells += [""] * (self._width - len(cells))
        # The label of a row in the split "unlabelled" would not be read.
        if is_in_unlabelled_split:
            for column, cell in enumerate(cells):
                if column != self._file_column and split_names.is_unlabelled(cell):
                    cells[column] = "train"
        cells[self._label_column] = f"'{label}" if files.needs_guard(label) else label
        return self._format.format(cells)

    def _has_other_cells(self, line: str) -> bool:
        """Whether a row holds more than its file and its label."""
        own_columns = (self._file_column, self._label_column)
        return any(cell for column, cell in enumerate(self._format.parse(line)) if column not in own_columns)


def check(path: Path) -> None:
    """Raises unless the page could write its labels there."""
    if path.suffix.lower() not in (".csv", ".tsv") or path.is_dir():
        raise InputError(f"The page writes to a .csv file; --labels is {path}. Save the table as CSV, and give that.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only. Allow writing to it, or give --labels a copy.")


def create(path: Path) -> None:
    """Writes a table that has only its header."""
    header = PAGE_HEADER.replace(",", "\t") if path.suffix.lower() == ".tsv" else PAGE_HEADER
    try:
        files.write_text(path, f"{header}\n")
    except OSError as error:
        raise InputError(f"{error} Choose another place for the labels with --labels=FILE.csv.") from error


def _file_version(path: Path) -> tuple[int, int, int]:
    """Changes whenever the file is written or replaced."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def _find_label_column(table: label_table.Table) -> int:
    name = table.source.name
    if len(table.columns) > 1:
        raise InputError(
            f"The page fills in one column, and {name} has the label columns {some(table.columns)}. "
            "Choose one with --label_columns=NAME."
        )
    if not table.columns or not table.source.has(table.columns[0]):
        raise InputError(f"The page needs a column of class names, and {name} has none. Add one called label.")
    return table.source.named(table.columns[0])
