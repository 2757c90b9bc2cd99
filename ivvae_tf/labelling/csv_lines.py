"""Splits a CSV file into the text of its rows, so that one row can be edited and the others stay byte for byte."""

import codecs
import csv
import dataclasses
import io
from collections.abc import Iterator, Sequence

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.tables.file_index import normal
from ivvae_tf.data.tables.table_columns import Columns

_SEPARATORS = ",;\t|"
_BYTE_ORDER_MARK = codecs.BOM_UTF8.decode()


@dataclasses.dataclass(frozen=True)
class CsvFormat:
    """How a file is written. `prefix` is its byte order mark, or ""."""

    prefix: str
    separator: str
    line_ending: str

    def parse(self, line: str) -> list[str]:
        cells, _ = next(_read_rows(line, self.separator))
        return cells

    def format(self, cells: Sequence[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self.separator).writerow(cells)
        return line.getvalue().removesuffix("\r\n") + self.line_ending

    def encode(self, lines: Sequence[str]) -> bytes:
        return (self.prefix + "".join(lines)).encode()


def split_lines(content: bytes, table: Columns) -> tuple[CsvFormat, list[str]]:
    """The format under which the file's rows are those of `table`, and the text of each row with its line ending."""
    text = content.decode()
    prefix = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    line_ending = "\r\n" if "\r\n" in text else "\n"

    for separator in _SEPARATORS:
        rows = list(_read_rows(text.removeprefix(prefix), separator))
        if not _match_table([cells for cells, _ in rows], table):
            continue
        lines = [line for _, line in rows]
        if not lines[-1].endswith(("\n", "\r")):
            lines[-1] += line_ending
        return CsvFormat(prefix, separator, line_ending), lines
    raise InputError(f"The page cannot edit {table.name}. Save it as CSV, with commas between the cells.")


def _match_table(rows: Sequence[list[str]], table: Columns) -> bool:
    """Whether the rows have several columns, and name the files where the table does."""
    if all(len(cells) < 2 for cells in rows):
        return False
    for number, file in zip(table.numbers.tolist(), table.cells[:, table.files], strict=True):
        if number > len(rows) or table.files >= len(rows[number - 1]):
            return False
        cell = normal(rows[number - 1][table.files]).strip()
        if cell not in (file, f"'{file}"):
            return False
    return True


def _read_rows(text: str, separator: str) -> Iterator[tuple[list[str], str]]:
    """Each row's cells and its text, which a quoted cell can spread over several lines."""
    lines = list(io.StringIO(text, newline=""))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    for cells in reader:
        yield cells, "".join(lines[start : reader.line_num])
        start = reader.line_num
