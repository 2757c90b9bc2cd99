"""Finds the source that a dataset's name or path stands for."""

import difflib
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError, check_choice, check_integer, check_number
from ivvae_tf.data import first_release
from ivvae_tf.data.dataset import AUTO_PRESET, Dataset
from ivvae_tf.data.findings import DataWarning
from ivvae_tf.data.images.image_arrays import checked_shape
from ivvae_tf.data.layout import class_folders as layout
from ivvae_tf.data.options import Options
from ivvae_tf.data.sources import archives, arrays, dsprites, folders, mnist, npz, tfds
from ivvae_tf.data.tables import factor_table

NAMES = ("mnist_sample", "mnist", "fashion_mnist", "dsprites")
LARGEST_SIDE = 256


def load(
    dataset: str | Path | pd.DataFrame | np.ndarray | tuple[Any, Any],
    data_dir: str | Path | None = None,
    *,
    labels: str | Path | pd.DataFrame | Sequence[str | Path | pd.DataFrame] | np.ndarray | None = (),
    file_column: str | None = None,
    label_columns: Sequence[str] = (),
    image_shape: Sequence[int] | None = None,
    holdout: float = 0.2,
    classes: int | None = None,
    cache_dir: str | Path | None = None,
    allow_unlabelled: bool = False,
    sheet: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    split_names: Sequence[str] = (),
    class_folders: str | None = None,
    one_hot: bool = False,
    literal_labels: bool = False,
    factors: str | Path | pd.DataFrame | Sequence[str | Path | pd.DataFrame] | None = (),
    reader: int = 2,
) -> Dataset:
    """Loads a dataset. Those of the paper get the paper's splits. `docs/own-data.md` describes the layouts.

    Print the result to see what was found. For your own images, each of its warnings is also a `DataWarning`.

    Args:
        dataset: a folder of images or a zip of one, a folder of IDX files, an npz, "mnist_sample", or the name of an
            image classification dataset in TensorFlow Datasets. From Python also a DataFrame of paths and labels,
            images [N, H, W] or [N, H, W, C], or a tuple of those images and their labels [N].
        data_dir: where TensorFlow Datasets keeps its data.
        labels: for a folder of images, one table of labels or several: CSV, xlsx, JSON or a DataFrame. For an array of
            images, their labels [N].
        file_column: the column with the files, where that is not clear.
        label_columns: the column of each class head, where that is not clear.
        image_shape: (H, W, C) to bring your own images to. By default it is chosen from them.
        holdout: the share of your images whose labels are tested on, where there is no test split.
        classes: how many classes to look for, where no image has a label.
        cache_dir: where decoded image files are kept. By default, in the user's cache folder.
        allow_unlabelled: whether to load data with too few labels to train on, as a labelling tool must.
        sheet: the sheet of a workbook that has several.
        split_column: the column that gives each row's split, where that is not clear.
        group_column: a column, such as the patient, whose images must all lie on one side of the hold-out.
        split_names: the role of folders or split cells whose name does not say, each as "extra=train". The roles are
            train, validation, test, unlabelled and ignore.
        class_folders: which folders are the classes, where that is not clear: "outer", "inner" or "none".
        one_hot: whether columns of 0 and 1 are one head even though some rows have no 1.
        literal_labels: whether every cell is a class, even -1, None, a list of tags or a measurement.
        factors: for a folder of images, tables of their known factors: numbers or names, complete or not.
        reader: 1 reads and holds out as the first release did, which runs stored by it need.
    """
    if check_number("data.holdout", holdout, allow_zero=True) >= 1:
        raise InputError(f"data.holdout must be below 1; received {holdout}.")
    shape = None if image_shape is None else checked_shape(image_shape)
    if shape and (max(shape) > LARGEST_SIDE or shape[2] not in (1, 3)):
        raise InputError(
            f"image_shape takes up to {LARGEST_SIDE} pixels a side, and 1 or 3 channels; received {shape}."
        )
    if class_folders:
        check_choice("value of --class_folders:", class_folders, layout.CLASS_FOLDERS)
    if (
        isinstance(dataset, np.ndarray)
        and isinstance(labels, np.ndarray | pd.Series | list | tuple | dict)
        and len(labels)
    ):
        dataset, labels = (dataset, labels), None
    options = Options(
        labels=_tables("labels", labels),
        file_column=file_column,
        label_columns=[label_columns] if isinstance(label_columns, str) else label_columns,
        image_shape=shape,
        holdout=holdout,
        classes=classes,
        cache_dir=cache_dir,
        allow_unlabelled=allow_unlabelled,
        sheet=sheet or None,
        split_column=split_column,
        group_column=group_column,
        split_names=split_names.split(",") if isinstance(split_names, str) else split_names,
        class_folders=class_folders,
        one_hot=one_hot,
        literal_labels=literal_labels,
        reader=check_integer("reader", reader, 1, 2),
    )
    loaded = _load(dataset, data_dir, options)
    if tables := _tables("factors", factors):
        loaded = factor_table.added(loaded, tables, options)
    for warning in loaded.description.warnings if loaded.preset == AUTO_PRESET else ():
        warnings.warn(warning, DataWarning, stacklevel=2)
    return loaded


def needs_tensorflow(dataset: str, data_dir: str | Path | None) -> bool:
    """Whether `load` would read these data through TensorFlow Datasets."""
    if dataset in NAMES:
        return dataset != "mnist_sample"
    return not Path(dataset).expanduser().exists() and tfds.knows(dataset, data_dir)


def _tables(argument: str, given: Any) -> list[Path | pd.DataFrame]:
    """The tables of an argument that takes none, one or several."""
    if given is None:
        return []
    is_several = isinstance(given, Iterable) and not isinstance(given, str | pd.DataFrame)
    tables = list(given) if is_several else [given]
    if not all(isinstance(table, str | os.PathLike | pd.DataFrame) for table in tables):
        raise InputError(
            f"{argument} takes the file of a table, a DataFrame, or a list of them; received {type(given).__name__}."
        )
    return [table if isinstance(table, pd.DataFrame) else Path(table).expanduser() for table in tables]


def _load(dataset: Any, data_dir: str | Path | None, options: Options) -> Dataset:
    if isinstance(dataset, pd.DataFrame):
        return folders.from_frame(dataset, options)
    if isinstance(dataset, str | Path) and not (isinstance(dataset, str) and dataset in NAMES):
        path = Path(dataset).expanduser()
        if path.suffix.lower() == ".zip" and path.is_file():
            return folders.load(archives.unpacked(path, options.cache_dir), options)
        if path.is_dir() and not mnist.is_idx_folder(path):
            return (first_release if options.reader == 1 else folders).load(path, options)
    if options.labels or options.split_column or options.group_column:
        name = dataset if isinstance(dataset, str | Path) else "an array"
        raise InputError(f"--labels and its columns go with a folder of image files, and {name} is not one.")
    return _named(dataset, data_dir, options) if isinstance(dataset, str | Path) else arrays.load(dataset, options)


def _named(dataset: str | Path, data_dir: str | Path | None, options: Options) -> Dataset:
    path = Path(dataset).expanduser()
    if dataset == "mnist_sample":
        return mnist.from_sample()
    if isinstance(dataset, str) and dataset in NAMES:
        return (dsprites if dataset == "dsprites" else mnist).from_tfds(tfds.prepared(str(dataset), data_dir))
    if path.exists():
        return mnist.from_idx_folder(path) if path.is_dir() else npz.load(path, options)
    if not (isinstance(dataset, str) and tfds.knows(dataset, data_dir)):
        names = ", ".join(NAMES)
        hint = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(str(dataset), NAMES, 1))
        raise InputError(f"There is no file, folder or dataset called {dataset}.{hint} The paper's are: {names}.")
    return tfds.classification(dataset, data_dir, options)
