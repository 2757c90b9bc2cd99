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
        self.folder, self.paths = folder, paths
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
        if self._left_out and (others := self._left_out.rows_of(cell, beside)):
            own = self._left_out.paths[others[0]]
            # The cell `masks/1.png` also ends in the path of the photo `1.png`.
            if not files or ("/".join(_parts(cell)).endswith(own) and len(own) > len(self.paths[files[0]])):
                return None
        if not files:
            raise InputError(f"{place} names {cell!r}, which is no image in {self.folder}. Correct or delete the row.")
        if files[1:]:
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
        if beside and _parts(cell) and (rows := self._within(self.rows_of(f"{beside}/{cell}"), beside)):
            return rows
        rows = self._fitting(_parts(cell))
        if not rows:
            address = re.sub(r".*[?&]d=|\?.*", "", cell)
            path = urllib.parse.unquote(address)
            upload = re.fullmatch(_UPLOAD, path)
            rows = self._fitting(_parts(path)) or (
                self._by_upload_name.get(_upload_name(upload[1]), []) if upload else []
            )
        if not rows and (number := re.fullmatch(r"0*(\d+)(\.0)?", cell)):
            # A spreadsheet takes the zeros off an id.
            rows = self._by_number.get(number[1], [])
        return self._within(rows, beside) or rows

    def _at_exact_path(self, cell: str, beside: str) -> list[int]:
        path = normal(cell).removeprefix("./")
        for candidate in (normal(f"{beside}/{path}"), path):
            if candidate in self._exact:
                return [self._exact[candidate]]
        return []

    def _within(self, rows: list[int], subfolder: str) -> list[int]:
        return [row for row in rows if self.paths[row].startswith(f"{subfolder}/")]

    def _fitting(self, asked: list[str]) -> list[int]:
        if (exact := self._exact.get("/".join(asked))) is not None:
            return [exact]
        if not asked:
            return []
        has_suffix = asked[-1].lower().endswith(SUFFIXES)
        # Either the file's path ends in the cell, or the cell ends in the file's path.
        rows, whole = (
            set(self._by_ending(len(asked), has_suffix).get(_key(asked), ())),
            self._by_ending(None, has_suffix),
        )
        rows.update(row for start in range(len(asked)) for row in whole.get(_key(asked[start:]), ()))
        fits = {row: _fit(asked, [*self._top, *self._own(row, has_suffix)]) for row in sorted(rows)}
        best = max(fits.values(), default=None)
        return [row for row, fit in fits.items() if fit == best]

    def _own(self, row: int, with_suffix: bool) -> list[str]:
        *folders, name = _parts(self.paths[row])
        return [*folders, name if with_suffix or not name.lower().endswith(SUFFIXES) else name.rpartition(".")[0]]

    def _by_ending(self, length: int | None, with_suffix: bool) -> dict[str, list[int]]:
        """The files with more parts than `length` by their last `length` parts, or for None all files by all."""
        if (length, with_suffix) not in self._endings:
            rows = self._endings[length, with_suffix] = collections.defaultdict(list)
            for row in range(len(self.paths)):
                own = self._own(row, with_suffix)
                if len(own) > (length or 0):
                    rows[_key(own[-length:] if length else own)].append(row)
        return self._endings[length, with_suffix]

    @functools.cached_property
    def _by_number(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row in range(len(self.paths)):
            if number := re.fullmatch(r"0*(\d+)", self._own(row, False)[-1]):
                rows[number[1]].append(row)
        return rows

    @functools.cached_property
    def _by_upload_name(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, path in enumerate(self.paths):
            rows[_upload_name(path.rpartition("/")[2])].append(row)
        return rows


def _fit(asked: list[str], full: list[str]) -> tuple[int, bool]:
    """How many trailing parts agree, and whether in letter case too."""
    pairs = list(zip(reversed(asked), reversed(full), strict=False))
    agreeing = next((count for count, (a, b) in enumerate(pairs) if a.casefold() != b.casefold()), len(pairs))
    return agreeing, all(a == b for a, b in pairs[:agreeing])


def _parts(path: str) -> list[str]:
    return [part for part in normal(path).replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _key(parts: list[str]) -> str:
    return "/".join(parts).casefold()


def _upload_name(name: str) -> str:
    """A web server stores an upload with underscores for spaces, and without other punctuation."""
    return re.sub(r"[^-\w.]", "", normal(name).replace(" ", "_"))
