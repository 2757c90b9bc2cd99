"""Checks the arrays that the metrics take."""

import numpy as np
from numpy.typing import ArrayLike

from ivvae_tf.core.errors import InputError


def columns(name: str, values: ArrayLike, count: int | None = None, allow_nan: bool = False) -> np.ndarray:
    """Finite numbers [N] or [N, D] as [N, D]. `count` is N, where another array has fixed it."""
    array = np.asarray(values)
    if array.ndim not in (1, 2) or not array.size or count not in (None, len(array)):
        rows = count or "N"
        raise InputError(f"{name} must have shape [{rows}] or [{rows}, D]; received {array.shape}.")
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} must be numbers; received dtype {array.dtype}.")
    is_bad = np.isinf(array) if allow_nan else ~np.isfinite(array)
    if is_bad.any():
        raise InputError(f"{name} must be finite; received {array[is_bad][0]}.")
    return array.reshape(len(array), -1)


def categories(name: str, values: ArrayLike, count: int | None = None) -> np.ndarray:
    """Discrete values [N] or [N, M] as ids without gaps, [N, M]."""
    ids = []
    for column in columns(name, values, count).T:
        _, column_ids = np.unique(column, return_inverse=True)
        ids.append(column_ids)
    return np.stack(ids, 1)


def one_hot(ids: np.ndarray) -> np.ndarray:
    return (ids[:, None] == np.arange(ids.max() + 1)).astype(np.float32)


def held_out(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Random training and test rows, 4:1, of at most 10,000 in all."""
    if count < 2:
        raise InputError(f"A score that holds images out needs at least 2; received {count}.")
    rows = np.random.default_rng(seed).permutation(count)[:10_000]
    train_count = 4 * len(rows) // 5
    return rows[:train_count], rows[train_count:]
