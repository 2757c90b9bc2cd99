"""Finds the image file that a table's cell names, however the path was typed."""

import collections
import functools
import re
import unicodedata
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.text import decode_file_names
from ivvae_tf.data.images.image_files import SUFFIXES

# Label Studio puts eight hex digits before the name of an upload.
_UPLOAD = r".*/upload/\d+/[0-9a-f]{8}-([^/]+)"


class ExactPath(str):
    """A cell that names the file at just that path, or none. Another file of the same name never stands in for it."""


def normal(text: str) -> str:
    # macOS stores "é" in file names as two characters, where a spreadsheet has one.
    return unicodedata.normalize("NFC", decode_file_names(text))


class FileIndex:
    """Looks up the `paths` of a `folder`, each in a time that does not grow with their number.

    A table may also name the files that are `left_out`, to no effect.
    """

    def __init__(self, folder: Path, paths: Sequence[str], left_out: Sequence[str] = ()) -> None:
        self.folder = folder
        self.paths = paths
        self._left_out = FileIndex(folder, left_out) if left_out else None
        self._top = _parts(folder.resolve().as_posix())
        self._exact = {normal(path): row for row, path in enumerate(paths)}
        self._endings: dict[tuple[int | None, bool], dict[str, list[int]]] = {}

    def subfolder(self, table: object) -> str:
        """Where within the folder a table lies, or ""."""
        if not isinstance(table, Path) or not table.parent.resolve().is_relative_to(self.folder.resolve()):
            return ""
        return "/".join(table.parent.resolve().relative_to(self.folder.resolve()).parts)

    def has(self, cell: str, beside: str = "") -> bool:
        return bool(self.rows_of(cell, beside) or (self._left_out and self._left_out.has(cell, beside)))

    def file_of(self, cell: str, place: str, beside: str = "") -> int | None:
        """The file that the cell at that `place` of a table names, or None if it is left out."""
        if not cell:
            raise InputError(f"{place} names no file. Fill it in, or delete the row.")
        files = self.rows_of(cell, beside)
        left_out = self._left_out.rows_of(cell, beside) if self._left_out else []
        if self._left_out and left_out:
            if not files:
                return None
            path = self._left_out.paths[left_out[0]]
            # The cell `masks/1.png` also ends in the path of the photo `1.png`.
            if "/".join(_parts(cell)).endswith(path) and len(path) > len(self.paths[files[0]]):
                return None
        if not files:
            raise InputError(f"{place} names {cell!r}, which is no image in {self.folder}. Correct or delete the row.")
        if len(files) > 1:
            fits = " and ".join(self.paths[file] for file in files[:2])
            raise InputError(f"{place} names {cell!r}, which fits both {fits}. Give its path within the folder.")
        return files[0]

    def rows_of(self, cell: str, beside: str = "") -> list[int]:
        """The files that fit a path best: one, none, or several if it is ambiguous.

        The path may start above or below the folder, have backslashes, lack its extension or its leading zeros,
        or be part of a URL. `beside` is the subfolder that holds the table, whose files come first.
        """
        if isinstance(cell, ExactPath):
            return self._at_exact_path(cell, beside)
        if beside and _parts(cell):
            rows = self._within(self.rows_of(f"{beside}/{cell}"), beside)
            if rows:
                return rows
        rows = self._matching_path(cell) or self._matching_url(cell) or self._matching_number(cell)
        return self._within(rows, beside) or rows

    def _at_exact_path(self, cell: str, beside: str) -> list[int]:
        path = normal(cell).removeprefix("./")
        for candidate in (normal(f"{beside}/{path}"), path):
            if candidate in self._exact:
                return [self._exact[candidate]]
        return []

    def _within(self, rows: list[int], subfolder: str) -> list[int]:
        return [row for row in rows if self.paths[row].startswith(f"{subfolder}/")]

    def _matching_path(self, cell: str) -> list[int]:
        parts = _parts(cell)
        if not parts:
            return []
        exact = self._exact.get("/".join(parts))
        if exact is not None:
            return [exact]
        has_suffix = parts[-1].lower().endswith(SUFFIXES)
        # Either the file's path ends in the cell, or the cell ends in the file's path.
        rows = set(self._by_ending(len(parts), has_suffix).get(_key(parts), ()))
        by_whole_path = self._by_ending(None, has_suffix)
        for start in range(len(parts)):
            rows.update(by_whole_path.get(_key(parts[start:]), ()))
        fits = {row: _fit(parts, [*self._top, *self._path_parts(row, has_suffix)]) for row in sorted(rows)}
        best = max(fits.values(), default=None)
        return [row for row, fit in fits.items() if fit == best]

    def _matching_url(self, cell: str) -> list[int]:
        without_query = re.sub(r".*[?&]d=|\?.*", "", cell)
        path = urllib.parse.unquote(without_query)
        rows = self._matching_path(path)
        upload = re.fullmatch(_UPLOAD, path)
        if upload and not rows:
            return self._by_upload_name.get(_upload_name(upload[1]), [])
        return rows

    def _matching_number(self, cell: str) -> list[int]:
        """A spreadsheet takes the zeros off an id."""
        number = re.fullmatch(r"0*(\d+)(\.0)?", cell)
        return self._by_number.get(number[1], []) if number else []

    def _path_parts(self, row: int, with_suffix: bool) -> list[str]:
        *folders, name = _parts(self.paths[row])
        if not with_suffix and name.lower().endswith(SUFFIXES):
            name = name.rpartition(".")[0]
        return [*folders, name]

    def _by_ending(self, length: int | None, with_suffix: bool) -> dict[str, list[int]]:
        """The files with more parts than `length` by their last `length` parts, or for None all files by all."""
        if (length, with_suffix) not in self._endings:
            rows = collections.defaultdict(list)
            for row in range(len(self.paths)):
                parts = self._path_parts(row, with_suffix)
                if length is None:
                    rows[_key(parts)].append(row)
                elif len(parts) > length:
                    rows[_key(parts[-length:])].append(row)
            self._endings[length, with_suffix] = rows
        return self._endings[length, with_suffix]

    @functools.cached_property
    def _by_number(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row in range(len(self.paths)):
            stem = self._path_parts(row, with_suffix=False)[-1]
            number = re.fullmatch(r"0*(\d+)", stem)
            if number:
                rows[number[1]].append(row)
        return rows

    @functools.cached_property
    def _by_upload_name(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, path in enumerate(self.paths):
            rows[_upload_name(path.rpartition("/")[2])].append(row)
        return rows


def _fit(cell_parts: list[str], file_parts: list[str]) -> tuple[int, bool]:
    """How many trailing parts agree, and whether in letter case too."""
    agreeing = 0
    case_agrees = True
    for cell_part, file_part in zip(reversed(cell_parts), reversed(file_parts), strict=False):
        if cell_part.casefold() != file_part.casefold():
            break
        agreeing += 1
        case_agrees = case_agrees and cell_part == file_part
    return agreeing, case_agrees


def _parts(path: str) -> list[str]:
    return [part for part in normal(path).replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _key(parts: list[str]) -> str:
    return "/".join(parts).casefold()


def _upload_name(name: str) -> str:
    """A web server stores an upload with underscores for spaces, and without other punctuation."""
    return re.sub(r"[^-\w.]", "", normal(name).replace(" ", "_"))
