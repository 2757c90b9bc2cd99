"""Checks labels, and chooses which of them training may see. Inside the package they are int32 [N, heads]."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.latents import ClassHead
from ivvae_tf.data.one_hot import without_one_hot

UNLABELLED = -1


def as_labels(labels: Any, heads: Sequence[ClassHead], count: int | None = None) -> np.ndarray:
    """Checked class ids, int32 [N, heads], with -1 where there is no label.

    Args:
        labels: class ids or names of shape [N] or [N, heads], one-hot rows, a dict by head name, or None.
            NaN, None and pandas's NA mean -1, as does a head that the dict leaves out. A single value stands for
            every row.
        heads: the model's class heads.
        count: N, where it is known.
    """
    columns = _columns_by_head(without_one_hot(labels, heads), heads)
    if count is None:
        count = max((len(column) for column in columns if column.ndim), default=1)
    for column in columns:
        if column.shape not in ((), (count,), (count, 1)):
            raise InputError(f"There are {count} images but labels of shape {column.shape}.")
    ids = []
    for column, head in zip(columns, heads, strict=True):
        ids.append(np.broadcast_to(_class_ids(column.ravel(), head), count))
    return np.stack(ids, axis=1)


def _columns_by_head(labels: Any, heads: Sequence[ClassHead]) -> list[np.ndarray]:
    """Each head's labels: [N], or a single value for every row."""
    if isinstance(labels, Mapping):
        head_names = [head.name for head in heads]
        for name in labels:
            check_choice("class head", name, head_names)
        return [_fill_missing(labels.get(name)) for name in head_names]
    array = _fill_missing(labels)
    if array.ndim == 0 and (len(heads) == 1 or array == UNLABELLED):
        return [array] * len(heads)
    if array.ndim == 1 and len(heads) == 1:
        return [array]
    if array.shape[1:] == (len(heads),):
        return list(array.T)
    expected = "[N]" if len(heads) == 1 else f"[N, {len(heads)}], or a dict by head name"
    raise InputError(f"Labels must be ids of shape {expected}, or one-hot; received shape {array.shape}.")


def _fill_missing(labels: Any) -> np.ndarray:
    """An array with -1 for whatever is missing."""
    # In a list of names, NumPy would turn NaN into the name "nan".
    labels = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    return np.where(pd.isna(labels), UNLABELLED, labels) if labels.dtype.kind in "fO" else labels


def _class_ids(column: np.ndarray, head: ClassHead) -> np.ndarray:
    if column.dtype.kind in "OS":
        # A `tf.data` pipeline gives text as bytes.
        column = np.array([label.decode() if isinstance(label, bytes) else label for label in column])
    if column.dtype.kind not in "buif":
        # NumPy turns the -1 of a list of names into text.
        ids = {str(UNLABELLED): UNLABELLED} | {name: index for index, name in enumerate(head.class_names)}
        names = column.astype(str).tolist()
        for name in sorted(set(names) - ids.keys()):
            check_choice("class", name, head.class_names)
        return np.array([ids[name] for name in names], np.int32)
    invalid = ~np.isin(column, np.arange(UNLABELLED, head.size))
    if invalid.any():
        hint = f" A -1 does not fit {column.dtype}: use a signed type." if column.dtype.kind == "u" else ""
        if str(column[invalid][0]).removesuffix(".0") in head.class_names:
            hint = " Numbers are class ids. If they are meant as the classes' names, pass them as text."
        raise InputError(
            f"Labels of {head.name!r} must be 0 to {head.size - 1}, or -1 for none; "
            f"received {column[invalid][0]} at row {invalid.argmax()}.{hint}"
        )
    return column.astype(np.int32)


def as_groups(groups: Any, count: int) -> np.ndarray:
    """A number [N] that related images share, from names or numbers [N]. An image without one is a group by itself."""
    if groups is None:
        return np.arange(count)
    if np.shape(groups) != (count,):
        raise InputError(f"There are {count} images but groups of shape {np.shape(groups)}.")
    numbers, _ = pd.factorize(np.asarray(groups, object))
    return np.where(numbers >= 0, numbers, count + np.arange(count))


def class_counts(labels: np.ndarray, classes: int) -> np.ndarray:
    """How many of the class ids [N] name each class, [C]."""
    return np.bincount(labels[labels >= 0], minlength=classes)


def keep_labels(labels: Any, per_class: int, seed: int | Sequence[int] = 0) -> np.ndarray:
    """A copy of class ids [N] that keeps `per_class` random labels of each class and has -1 elsewhere."""
    labels = _fill_missing(labels).astype(np.int32)
    kept = np.full_like(labels, UNLABELLED)
    order = np.random.default_rng(seed).permutation(len(labels))
    for class_id in np.unique(labels[labels != UNLABELLED]):
        rows = order[labels[order] == class_id]
        if len(rows) < per_class:
            raise InputError(
                f"{per_class} labels a class were asked for, but class {class_id} has only {len(rows)} "
                "labelled training images. Ask for fewer."
            )
        kept[rows[:per_class]] = class_id
    return kept


def split_by_head(values: np.ndarray, class_sizes: Sequence[int]) -> list[np.ndarray]:
    """Values [..., C] for the classes of all heads side by side, as each head's own."""
    return np.split(values, np.cumsum(class_sizes)[:-1], -1)
