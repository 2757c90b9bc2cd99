"""Reads known factors as categories: a measurement is cut into bins, and an unknown value is marked."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from ivvae_tf.core.errors import InputError
from ivvae_tf.metrics import arrays

UNKNOWN = -1
FEW_IMAGES = 500
BINS = 20
# The grids of dSprites and MPI3D have up to 40 steps, and each step stays a category.
_MAX_STEPS = 50
_MIN_IMAGES_PER_VALUE = 5


def as_ids(factors: ArrayLike, count: int) -> np.ndarray:
    """Factors [N] or [N, M] as ids without gaps, [N, M], with -1 for unknown. Each has at least two values."""
    values = arrays.columns("factors", factors, count, allow_nan=True)
    ids = np.stack([_ids(column) for column in values.T], 1)
    sizes = ids.max(0) + 1
    known = (ids != UNKNOWN).sum(0)
    is_constant = sizes < 2
    is_sparse = known < _MIN_IMAGES_PER_VALUE * sizes
    if is_constant.any():
        index = is_constant.argmax()
        amount = "only one value" if sizes[index] else "no known value"
        raise InputError(f"Factor {index} has {amount}, so nothing can be learnt of it. Remove it.")
    if known.min() < FEW_IMAGES:
        warnings.warn(
            f"Information estimated from only {known.min()} images is unreliable: it reads too high. "
            f"Use {FEW_IMAGES} or more.",
            stacklevel=3,
        )
    elif is_sparse.any():
        index = is_sparse.argmax()
        warnings.warn(
            f"Factor {index} has {sizes[index]:,} whole values among {known[index]:,} images, too many for reliable "
            f"scores. If it is a measurement, scale it to 0-1, and it is cut into {BINS} bins.",
            stacklevel=3,
        )
    return ids


def binned(values: np.ndarray, bins: int = BINS) -> np.ndarray:
    """The bin of each value [N], among equally wide ones."""
    return np.digitize(values, np.histogram_bin_edges(values, bins)[:-1])


def is_known(column: np.ndarray) -> np.ndarray:
    """Whether each value [N] of a factor is one, and no mark for unknown."""
    distinct = np.unique(column[~np.isnan(column)])
    # Beside other negative numbers, or as the no of a yes and no, -1 is a value like any other.
    is_mark = distinct[distinct < 0].tolist() == [UNKNOWN] and distinct.tolist() != [-1, 1]
    known = ~np.isnan(column)
    if is_mark:
        known &= column != UNKNOWN
    return known


def _ids(column: np.ndarray) -> np.ndarray:
    column = column.astype(float)
    known = is_known(column)
    values = column[known]
    if len(np.unique(values)) > _MAX_STEPS and (values % 1).any():
        values = binned(values)
    ids = np.full(len(column), UNKNOWN)
    ids[known] = np.unique(values, return_inverse=True)[1]
    return ids
