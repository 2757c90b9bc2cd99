"""Checks the arrays that the labelling functions take. They go by position, whatever a pandas index says."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ivvae_tf.core.errors import InputError, check_integer
from ivvae_tf.metrics import arrays


def features(values: ArrayLike, name: str = "features") -> np.ndarray:
    """Finite float32 [N, F]."""
    return arrays.columns(name, values).astype(np.float32, copy=False)


def labels(values: ArrayLike, class_sizes: Sequence[int], count: int) -> np.ndarray:
    """Class ids [N, heads], with -1 where there is no label."""
    ids = np.asarray(values)
    sizes = [check_integer("A number of classes", size, 0) for size in class_sizes]
    is_single_head = len(sizes) == 1 and ids.shape == (count,)
    if not is_single_head and ids.shape != (count, len(sizes)):
        shape = f"[{count}]" if len(sizes) == 1 else f"[{count}, {len(sizes)}]"
        raise InputError(
            f"There are {count} images, so labels must have shape {shape}; received {ids.shape}. "
            "Give -1 for an image without a label."
        )
    if ids.dtype.kind not in "buif":
        raise InputError(f"labels must be class ids, with -1 for none; received values such as {ids.flat[0]!r}.")
    ids = ids.reshape(count, len(sizes))
    for column, size in zip(ids.T, sizes, strict=True):
        invalid = ~np.isin(column, np.arange(-1, size))
        if invalid.any():
            raise InputError(
                f"labels must be 0 to {size - 1}, or -1 for none; "
                f"received {column[invalid][0]} at row {invalid.argmax()}."
            )
    return ids.astype(np.int32)


def among(values: ArrayLike | None, count: int) -> np.ndarray:
    """Bool [N]. None stands for every image."""
    mask = np.ones(count, bool) if values is None else np.asarray(values)
    if mask.dtype != bool or mask.shape != (count,):
        raise InputError(f"among must be bool of shape [{count}]; received {mask.dtype} of shape {mask.shape}.")
    return mask
