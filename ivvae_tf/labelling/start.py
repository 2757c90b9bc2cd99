"""From a folder to the labelling page, or to a table of the images to label next."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.layout import own_tables
from ivvae_tf.data.options import Options
from ivvae_tf.data.tables import table_files
from ivvae_tf.data.tables.table_columns import has_heading, names_labels
from ivvae_tf.data.tables.table_files import PAGE_NAME
from ivvae_tf.labelling import pool as pools
from ivvae_tf.labelling import suggestions, table_file
from ivvae_tf.labelling.server import Page
from ivvae_tf.labelling.store import Store


def page(folder: Path, options: Options, classes: Sequence[str] = (), backbone: str = "auto", seed: int = 0) -> Page:
    """The page that writes to the one table of labels in `options.labels`, which need not exist yet.

    A table of sites alone is only read.
    """
    of_sites = [table for table in options.labels if _has_sites_alone(table, options)]
    if (of_labels := [table for table in options.labels if table not in of_sites])[1:]:
        raise InputError("The page writes to one table. Give --labels once, or put the rows of all in one file.")
    path = Path(str(of_labels[0])) if of_labels else folder / PAGE_NAME
    table_file.check(path)
    is_new = not path.exists() or not path.stat().st_size
    pool = pools.load(folder, options.changed(labels=of_sites + [path] * (not is_new)), backbone, classes)
    if is_new:
        table_file.create(path)
    own_tables.note_level(path, pool.options.class_folders)
    store = Store(path, folder, pool.options.changed(site_column=None) if of_sites else pool.options)
    store.declare(classes)
    return Page(pool, store, backbone, seed)


def suggested(
    folder: Path, options: Options, count: int, classes: Sequence[str] = (), backbone: str = "auto", seed: int = 0
) -> pd.DataFrame:
    """The `count` images most worth labelling, none of them held out."""
    pool = pools.load(folder, options, backbone, classes)
    return suggestions.suggestion_table(
        pool.paths,
        pool.weighed(pool.learnt_labels),
        pool.learnt_labels,
        pool.heads,
        count,
        pool.learnable,
        seed,
        sites=pool.sites,
    )


def _has_sites_alone(table: Path, options: Options) -> bool:
    if not (options.site_column and table.is_file() and table.stat().st_size):
        return False
    grid = table_files.read(table, options.sheet)
    has_labels = names_labels(grid, options.file_column) or any(has_heading(grid, n) for n in options.label_columns)
    return has_heading(grid, options.site_column) and not has_labels
