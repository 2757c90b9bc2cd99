"""Runs a function of tensors over arrays in bounded memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

_BATCH_SIZE = 256


def in_batches(function: Callable[..., Any], *arrays: Any, size: int = _BATCH_SIZE) -> Any:
    """Applies `function` to arrays of N rows, `size` at a time, and joins its nest of results as arrays."""
    results = []
    for start in range(0, len(arrays[0]), size):
        batch = [array[start : start + size] for array in arrays]
        results.append(function(*batch))
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *results)
