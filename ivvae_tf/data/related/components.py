"""Connected components, and the size at which one is too large to be one object."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

_ALWAYS_SMALL = 8
_SHARE_OF_IMAGES = 1 / 8
_SHARE_OF_CLASS = 1 / 4
_FEWEST_LABELS = 5


def join_pairs(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """`groups` [N], numbers below N, once the groups of each pair of rows [M, 2] are one. They count from 0."""
    first, second = groups[pairs].T
    links = sparse.coo_array((np.ones(len(pairs), bool), (first, second)), shape=(len(groups), len(groups)))
    _, components = csgraph.connected_components(links, directed=False)
    return pd.factorize(components[groups])[0]


def measure_chains(pairs: np.ndarray, count: int) -> np.ndarray:
    """For each pair [M, 2] of `count` rows, the number of rows [M] that the pairs connect it with."""
    chains = join_pairs(np.arange(count), pairs)
    return np.bincount(chains)[chains[pairs[:, 0]]]


def is_oversized(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which images [N] are in a group that holds so much of the data, or of a class, that a split would suffer.

    The square roots allow for chance in small sets and among few labels.
    """
    sizes = np.bincount(groups)
    is_large = sizes > _SHARE_OF_IMAGES * len(groups) + np.sqrt(len(groups))
    for classes in labels.T:
        is_labelled = classes >= 0
        cells, counts = np.unique(np.stack([groups, classes])[:, is_labelled], axis=1, return_counts=True)
        cell_groups, cell_classes = cells
        totals = np.bincount(classes[is_labelled])[cell_classes]
        holds_class = (counts >= _FEWEST_LABELS) & (counts > _SHARE_OF_CLASS * totals + np.sqrt(totals))
        is_large[cell_groups[holds_class]] = True
    return (is_large & (sizes > _ALWAYS_SMALL))[groups]
