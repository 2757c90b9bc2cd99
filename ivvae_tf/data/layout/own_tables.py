"""Finds the tables of labels that a folder holds without being told: the labelling page's, and a data set's own."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ivvae_tf.core import files
from ivvae_tf.data.options import Options
from ivvae_tf.data.tables import page_table
from ivvae_tf.data.tables.page_table import PAGE_HEADER as PAGE_HEADER
from ivvae_tf.data.tables.page_table import is_edited_by_page
from ivvae_tf.data.tables.table_files import OWN_NAMES, PAGE_NAME


def find_tables(
    folder: Path, other_files: Sequence[str], has_classes: bool, options: Options
) -> tuple[list[Path | pd.DataFrame], list[Path]]:
    """All the tables to read, and those of them that are the data set's own, which a later table may correct.

    `other_files` are the folder's files that are no images.
    """
    if options.classes and not options.labels:
        return [], []
    default = (folder / PAGE_NAME).resolve()
    given = [table for table in options.labels if not (isinstance(table, Path) and table.resolve() == default)]
    default_is_named = len(given) < len(options.labels)
    default_exists = PAGE_NAME in other_files and default.stat().st_size > 0
    default_is_used = default_is_named or (default_exists and (not given or is_edited_by_page(default)))

    # A table that the user has brought takes the place of the data set's own.
    used = [*given, default] if default_is_used else given
    dataset_tables = []
    if not has_classes and all(map(is_edited_by_page, used)):
        names = set(OWN_NAMES) - {PAGE_NAME}
        dataset_tables = [folder / path for path in other_files if path.rpartition("/")[2] in names]

    tables = [*dataset_tables, *options.labels]
    if default_is_used and not default_is_named:
        tables.append(folder / PAGE_NAME)
    return tables, dataset_tables


def level_of(folder: Path, options: Options) -> str | None:
    """The `class_folders` that the page's answers were given under."""
    for table in [*options.labels, folder / PAGE_NAME]:
        if isinstance(table, Path) and table.is_file():
            with contextlib.suppress(FileNotFoundError):
                return page_table.sidecar(table, "folders").read_text(encoding="utf-8").strip() or None
    return None


def note_page_start(table: Path, level: str | None) -> None:
    """Notes that the page has opened the table, and under which `class_folders`.

    Predictions can make the folders look like anything, so that choice is kept.
    """
    page_table.mark_if_new(table)
    files.write_text(page_table.sidecar(table, "folders"), level or "")
