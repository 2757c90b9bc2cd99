"""Finds the image file that a table's cell names, however the path was typed."""

import collections
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ivvae_tf.data.image_files import SUFFIXES


def normal(text: str) -> str:
    # macOS stores "é" in file names as two characters, where a spreadsheet has one.
    return unicodedata.normalize("NFC", text)


class FileIndex:
    """Looks up the `paths` of a `folder`."""

    def __init__(self, folder: Path, paths: Sequence[str]) -> None:
        self._paths = paths
        self._top = _parts(folder.resolve().as_posix())
        self._exact = {normal(path): row for row, path in enumerate(paths)}
        self._by_stem: dict[str, list[int]] = collections.defaultdict(list)
        for row, path in enumerate(paths):
            self._by_stem[_stem(path.rpartition("/")[2])].append(row)

    def rows_of(self, cell: str) -> list[int]:
        """The files that fit a path best: one, none, or several if it is ambiguous.

        The path may start above or below the folder, have backslashes, or lack its extension.
        """
        parts = _parts(cell)
        if (exact := self._exact.get("/".join(parts))) is not None:
            return [exact]
        if not parts:
            return []
        fits = {row: self._fit(parts, _parts(self._paths[row])) for row in self._by_stem.get(_stem(parts[-1]), [])}
        best = max(filter(None, fits.values()), default=None)
        return [row for row, fit in fits.items() if fit and fit == best]

    def _fit(self, asked: list[str], own: list[str]) -> tuple[int, bool] | None:
        """How many trailing parts agree, and whether in letter case too; None if the paths contradict."""
        full = [*self._top, *own]
        if not asked[-1].lower().endswith(SUFFIXES):
            full[-1] = full[-1].rpartition(".")[0]
        pairs = list(zip(reversed(asked), reversed(full), strict=False))
        agreeing = next((count for count, (a, b) in enumerate(pairs) if a.casefold() != b.casefold()), len(pairs))
        if agreeing < min(len(asked), len(own)):
            return None
        return agreeing, all(a == b for a, b in pairs[:agreeing])


def _parts(path: str) -> list[str]:
    return [part for part in normal(path).replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _stem(name: str) -> str:
    name = normal(name).casefold()
    return name.rpartition(".")[0] if name.endswith(SUFFIXES) else name
