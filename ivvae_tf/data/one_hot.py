"""Turns one-hot labels, as `keras.utils.to_categorical` makes them, into class ids."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ClassHead


def one_hot_heads(labels: Any, heads: Sequence[ClassHead]) -> list[ClassHead]:
    """The heads whose labels have a column for each class, [N, C]. Several heads need a dict by head name."""
    if isinstance(labels, Mapping):
        return [head for head in heads if _shape(labels.get(head.name))[1:] == (head.size,)]
    if len(heads) == 1 and _shape(labels)[1:] == (heads[0].size,):
        return list(heads)
    return []


def without_one_hot(labels: Any, heads: Sequence[ClassHead]) -> Any:
    """The labels, with class ids [N] in place of any one-hot rows [N, C]. A row of 0, -1 or NaN becomes -1."""
    for head in one_hot_heads(labels, heads):
        if isinstance(labels, Mapping):
            labels = {**labels, head.name: _class_ids(labels[head.name], head)}
        else:
            labels = _class_ids(labels, head)
    return labels


def _shape(labels: Any) -> tuple[int, ...]:
    return tuple(labels.shape) if hasattr(labels, "shape") else np.asarray(labels, object).shape


def _class_ids(labels: Any, head: ClassHead) -> np.ndarray:
    # `pd.get_dummies` sorts its columns, whatever the order of the classes is.
    if isinstance(labels, pd.DataFrame) and set(map(str, labels.columns)) == set(head.class_names):
        labels = labels.rename(columns=str)[list(head.class_names)]
    rows = np.asarray(labels)
    rows = np.where(pd.isna(rows), 0, rows) if rows.dtype.kind in "fO" else rows
    is_one = rows == 1
    is_zero = rows == 0
    is_labelled = (is_one.sum(1) == 1) & (is_one | is_zero).all(1)
    is_unlabelled = is_zero.all(1) | (rows == -1).all(1)
    is_invalid = ~(is_labelled | is_unlabelled)
    if is_invalid.any():
        row = is_invalid.argmax()
        raise InputError(
            f"A one-hot label of {head.name!r} must have one 1 among zeros, or only zeros for no label; received "
            f"{rows[row].tolist()} at row {row}. For smoothed or mixed labels, pass their argmax."
        )
    return np.where(is_labelled, is_one.argmax(1), -1)
