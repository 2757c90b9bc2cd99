"""From a folder to the labelling page, or to a table of the images to label next."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.layout import own_tables
from ivvae_tf.data.options import Options
from ivvae_tf.data.tables.table_files import PAGE_NAME
from ivvae_tf.labelling import pool as pools
from ivvae_tf.labelling import suggestions, table_file
from ivvae_tf.labelling.server import Page
from ivvae_tf.labelling.store import Store


def page(folder: Path, options: Options, classes: Sequence[str] = (), backbone: str = "auto", seed: int = 0) -> Page:
    """The page that writes to the one table in `options.labels`, which need not exist yet."""
    if options.labels[1:]:
        raise InputError("The page writes to one table. Give --labels once, or put the rows of all in one file.")
    path = Path(str(options.labels[0])) if options.labels else folder / PAGE_NAME
    table_file.check(path)
    is_new = not path.exists() or not path.stat().st_size
    pool = pools.load(folder, options.changed(labels=[] if is_new else [path]), backbone, classes)
    if is_new:
        table_file.create(path)
    own_tables.note_level(path, pool.options.class_folders)
    store = Store(path, folder, pool.options)
    store.declare(classes)
    return Page(pool, store, backbone, seed)


def suggested(
    folder: Path, options: Options, count: int, classes: Sequence[str] = (), backbone: str = "auto", seed: int = 0
) -> pd.DataFrame:
    """The `count` images most worth labelling, none of them held out."""
    pool = pools.load(folder, options, backbone, classes)
    return suggestions.suggestion_table(
        pool.paths, pool.weighed(pool.learnt_labels), pool.learnt_labels, pool.heads, count, pool.learnable, seed
    )
