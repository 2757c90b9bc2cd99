"""From a folder to the labelling page, or to a table of the images to label next."""

import functools
import re
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from ivvae_tf.analysis.acquisition import acquire
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.findings import DataWarning, some
from ivvae_tf.data.layout import own_tables
from ivvae_tf.data.options import Options
from ivvae_tf.data.sources import folders
from ivvae_tf.data.tables import table_files
from ivvae_tf.data.tables.table_columns import has_heading, names_labels
from ivvae_tf.data.tables.table_files import PAGE_NAME
from ivvae_tf.labelling import suggestions, table_file, train_command
from ivvae_tf.labelling.loading import load_table, probe_fitter
from ivvae_tf.labelling.server import Page
from ivvae_tf.labelling.store import Store

# What is left of names such as "day2", "batch_07" and "2024-05-01" without their digits.
_SESSION_STEM = r"(?i)[\W_]*(day|week|batch|session|shoot|roll|cam|camera)[\W_]*|[-_.]{2}"


def open_page(
    folder: Path, options: Options, classes: Sequence[str] = (), backbone: str = "auto", seed: int = 0
) -> Page:
    """The page that writes to the one table of labels in `options.labels`, which need not exist yet.

    A table of sites alone is only read.
    """
    classes = [*classes, *options.class_names]
    site_tables = [table for table in options.labels if _has_only_sites(table, options)]
    label_tables = [table for table in options.labels if table not in site_tables]
    if len(label_tables) > 1:
        raise InputError("The page writes to one table. Give --labels once, or put the rows of all in one file.")
    path = Path(str(label_tables[0])) if label_tables else folder / PAGE_NAME
    table_file.check(path)

    is_new = not path.exists() or path.stat().st_size == 0
    options = options.changed(labels=site_tables if is_new else [*site_tables, path])
    ignores_folders = _should_ignore_folders(folder, options, classes)
    if ignores_folders:
        options = options.changed(class_folders="none")
    table, options = load_table(folder, options)
    fit_probe = probe_fitter(table, options, backbone, classes)

    if is_new:
        table_file.create(path)
    # What --classes suggests holds for this start alone, so it hides no folder from a later one or from `train`.
    own_tables.note_page_start(path, None if ignores_folders else options.class_folders)
    store_options = options.changed(site_column=None) if site_tables else options
    store = Store(path, folder, store_options)
    store.declare(classes)
    command = functools.partial(train_command.build_command, folder, options, store.path, backbone)
    return Page(table, fit_probe, store, command, seed)


def suggest_images(
    folder: Path, options: Options, count: int, classes: Sequence[str] = (), backbone: str = "auto", seed: int = 0
) -> pd.DataFrame:
    """The `count` images most worth labelling, none of them held out."""
    if _should_ignore_folders(folder, options, [*classes, *options.class_names]):
        options = options.changed(class_folders="none")
    table, options = load_table(folder, options)
    fit_probe = probe_fitter(table, options, backbone, list(options.class_names))
    probe = fit_probe(table.learnable_labels)
    probe = probe.with_names(fit_probe.name_scores(probe, table.class_names.values()))
    rows = acquire(probe, table.learnable, count, seed=seed, sites=table.site_ids)
    return suggestions.to_fill_in(table.names[rows], table.class_names, suggestions.probe_guesses(probe, rows))


def _should_ignore_folders(folder: Path, options: Options, classes: Sequence[str]) -> bool:
    """Whether the subfolders are days or batches of photos that await the `classes`. Others keep their labels."""
    if len(classes) < 2:
        return False
    layout = folders.Contents.scan(folder, options.changed(allow_unlabelled=True)).layout
    names = sorted(set(layout.labels) - {""})
    given = {name.casefold() for name in classes}
    if not names or layout.is_chosen or any(name.casefold() in given for name in names):
        return False

    are_sessions = _are_numbered_sessions(names)
    if are_sessions:
        outcome = f"so those are not read as classes. To read them so: --class_folders={layout.level}."
    else:
        outcome = "which keep their labels. If they are no classes: --class_folders=none."
    warnings.warn(f"--classes names none of the folders {some(names)}, {outcome}", DataWarning, stacklevel=3)
    return are_sessions


def _are_numbered_sessions(names: Collection[str]) -> bool:
    for name in names:
        stem = re.sub(r"\d+", "", name)
        if stem == name or not re.fullmatch(_SESSION_STEM, stem):
            return False
    return True


def _has_only_sites(table: Path, options: Options) -> bool:
    if not options.site_column or not table.is_file() or table.stat().st_size == 0:
        return False
    grid = table_files.read(table, options.sheet)
    if names_labels(grid, options.file_column):
        return False
    if any(has_heading(grid, column) for column in options.label_columns):
        return False
    return has_heading(grid, options.site_column)
