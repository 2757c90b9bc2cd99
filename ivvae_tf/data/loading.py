"""Finds the source that a dataset's name or path stands for, and loads it."""

import difflib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data.dataset import Dataset
from ivvae_tf.data.findings import DataWarning
from ivvae_tf.data.holdout import assign_splits
from ivvae_tf.data.options import Options
from ivvae_tf.data.reading import read_images
from ivvae_tf.data.records import AUTO_PRESET, Records
from ivvae_tf.data.sources import archives, arrays, dsprites, folders, mnist, npz, parquet, tfds

NAMES = ("mnist_sample", "mnist", "fashion_mnist", "dsprites")
# Marks a DataFrame that was made here, whose columns need no guessing.
_LABEL_COLUMNS = "ivvae_tf.label_columns"


def load(
    dataset: str | Path | pd.DataFrame | np.ndarray | tuple[Any, Any],
    data_dir: str | Path | None = None,
    *,
    labels: str | Path | pd.DataFrame | Sequence[str | Path | pd.DataFrame] | np.ndarray | None = (),
    **options: Any,
) -> Dataset:
    """Loads a dataset. Those of the paper get the paper's splits. `docs/own-data.md` describes the layouts.

    Print the result to see what was found. For your own images, each of its warnings is also a `DataWarning`.

    Args:
        dataset: a folder of images or a zip of one, parquet files of images, a folder of IDX files, an npz,
            "mnist_sample", or the name of an image classification dataset in TensorFlow Datasets. From Python also a
            DataFrame of paths and labels, images [N, H, W] or [N, H, W, C], a list of file names, or a
            tuple of images or file names and their labels [N].
        data_dir: where TensorFlow Datasets keeps its data.
        labels: for a folder of images, one table of labels or several, as files or DataFrames. For an array of
            images, their labels [N].
        **options: any of the keywords below.
    """
    is_of_rows = isinstance(labels, np.ndarray | pd.Series | list | tuple | dict) and len(labels)
    if isinstance(dataset, np.ndarray) and is_of_rows:
        dataset, labels = (dataset, labels), None
    given = Options.from_keywords(options | {"labels": labels, "data_dir": data_dir})
    table = read_images(records_of(dataset, given), given)
    loaded = Dataset.from_table(assign_splits(table, given))
    for warning in loaded.description.warnings if loaded.preset == AUTO_PRESET else ():
        warnings.warn(warning, DataWarning, stacklevel=2)
    return loaded


def files_as_frame(dataset: Any) -> Any:
    """The names of image files, alone or in a tuple with their labels, as a DataFrame. Other data stay as they are."""
    names, labels = dataset if isinstance(dataset, tuple) and len(dataset) == 2 else (dataset, None)
    is_listed = isinstance(names, list | tuple | pd.Series) or getattr(names, "ndim", 0) == 1
    if not is_listed or not len(names) or not all(isinstance(name, str | os.PathLike) for name in names):
        return dataset
    columns = arrays.label_texts(labels, len(names))
    if list(columns) == [ONLY_HEAD]:
        columns = {"label": columns[ONLY_HEAD]}
    frame = pd.DataFrame({"path": [os.fspath(name) for name in names], **columns})
    frame.attrs[_LABEL_COLUMNS] = tuple(columns)
    return frame


def records_of(dataset: Any, options: Options) -> Records:
    dataset = files_as_frame(dataset)
    if isinstance(dataset, pd.DataFrame) and _LABEL_COLUMNS in dataset.attrs:
        options = options.changed(label_columns=dataset.attrs[_LABEL_COLUMNS], literal_labels=True)
    if isinstance(dataset, pd.DataFrame):
        return folders.from_frame(dataset, options)
    if folder := folder_of(dataset, options):
        return folders.records(folder, options)
    name = dataset if isinstance(dataset, str | Path) else "an array"
    columns = options.split_column or options.group_column or options.group_pattern or options.site_column
    if options.labels or columns or options.site_level or options.exclude or options.bands:
        raise InputError(
            f"--labels and its columns, --group_pattern, --site_level, --exclude and --bands go with a folder of image "
            f"files, and {name} is not one."
        )
    if options.factors:
        raise InputError(
            f"--factors names image files, and {name} is no folder of them. For arrays, give the factors to "
            "ivvae_tf.evaluation.evaluate as style_factors."
        )
    return _named(dataset, options) if isinstance(dataset, str | Path) else arrays.records(dataset)


def folder_of(dataset: Any, options: Options) -> Path | None:
    """The folder of image files that a path is, or that it unpacks to. None for any other source."""
    if not isinstance(dataset, str | Path) or (isinstance(dataset, str) and dataset in NAMES):
        return None
    path = Path(dataset).expanduser()
    if path.suffix.lower() == ".zip" and path.is_file():
        path = archives.unpacked(path, options.cache_dir)
    if shards := parquet.with_images(path):
        return parquet.unpacked(path, shards, options.cache_dir)
    return path if path.is_dir() and not mnist.is_idx_folder(path) else None


def needs_tensorflow(dataset: str, data_dir: str | Path | None) -> bool:
    """Whether `load` would read these data through TensorFlow Datasets."""
    if dataset in NAMES:
        return dataset != "mnist_sample"
    return not Path(dataset).expanduser().exists() and tfds.knows(dataset, data_dir)


def _named(dataset: str | Path, options: Options) -> Records:
    path = Path(dataset).expanduser()
    if dataset == "mnist_sample":
        return mnist.from_sample()
    if isinstance(dataset, str) and dataset in NAMES:
        return (dsprites if dataset == "dsprites" else mnist).from_tfds(tfds.prepared(dataset, options.data_dir))
    if path.exists():
        return mnist.from_idx_folder(path) if path.is_dir() else npz.records(path)
    if not (isinstance(dataset, str) and tfds.knows(dataset, options.data_dir)):
        names = ", ".join(NAMES)
        hint = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(str(dataset), NAMES, 1))
        raise InputError(f"There is no file, folder or dataset called {dataset}.{hint} The paper's are: {names}.")
    return tfds.classification(dataset, options)
