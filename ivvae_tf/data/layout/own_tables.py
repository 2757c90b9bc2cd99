"""Finds the tables of labels that a folder holds without being told: the labelling page's, and a data set's own."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ivvae_tf.core import files
from ivvae_tf.data.options import Options
from ivvae_tf.data.tables.table_files import OWN_NAMES, PAGE_NAME

PAGE_HEADER = "path,label"


def of(
    folder: Path, others: Sequence[str], has_classes: bool, options: Options
) -> tuple[list[Path | pd.DataFrame], list[Path]]:
    """All the tables to read, and those of them that are the data set's own, which a later table may correct.

    `others` are the folder's files that are no images.
    """
    if options.classes and not options.labels:
        return [], []
    default = (folder / PAGE_NAME).resolve()
    given = [table for table in options.labels if not (isinstance(table, Path) and table.resolve() == default)]
    is_named = len(given) < len(options.labels)
    is_there = PAGE_NAME in others and default.stat().st_size > 0
    is_used = is_named or (is_there and (not given or is_of_page(default)))
    # A labels.csv that the user has brought takes the place of the data set's own tables.
    is_enough = has_classes or (is_used and not is_of_page(default)) or not all(map(is_of_page, given))
    names = () if is_enough else set(OWN_NAMES) - {PAGE_NAME}
    found = [folder / path for path in others if path.rpartition("/")[2] in names]
    return [*found, *options.labels, *[folder / PAGE_NAME] * (is_used and not is_named)], found


def is_of_page(table: Path | pd.DataFrame) -> bool:
    """Whether the labelling page has written to it."""
    if not isinstance(table, Path) or not table.is_file():
        return False
    if _level_file(table).exists():
        return True
    with table.open(encoding="utf-8-sig", errors="replace") as lines:
        return table.name == PAGE_NAME and lines.readline(100).strip() == PAGE_HEADER


def level_of(folder: Path, options: Options) -> str | None:
    """The `class_folders` that the page's answers were given under."""
    for table in [*options.labels, folder / PAGE_NAME]:
        if isinstance(table, Path) and table.is_file():
            with contextlib.suppress(FileNotFoundError):
                return _level_file(table).read_text(encoding="utf-8").strip() or None
    return None


def note_level(table: Path, level: str | None) -> None:
    """Keeps the page's `class_folders` beside its table, since answers can make the folders look like anything."""
    files.write_text(_level_file(table), level or "")


def _level_file(table: Path) -> Path:
    return table.resolve().with_name(f".{table.resolve().name}.folders")
