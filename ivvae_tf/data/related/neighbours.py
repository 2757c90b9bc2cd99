"""Approximate nearest neighbours from random projection trees, in a time that grows about as the number of points."""

from collections.abc import Iterator

import numpy as np

_TREES = 6
_LEAF_SIZE = 2048


def find_neighbours(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For N > 1 unit vectors [N, D], the rows of the nearest others and their cosines, both [N, min(count, N - 1)]."""
    count = min(count, len(vectors) - 1)
    generator = np.random.default_rng(0)
    trees = _TREES if len(vectors) > _LEAF_SIZE else 1
    rows = np.zeros((len(vectors), trees, count), np.int32)
    cosines = np.zeros(rows.shape, np.float32)
    for tree in range(trees):
        for leaf in _split_into_leaves(vectors, np.arange(len(vectors)), generator):
            members = vectors[leaf]
            products = members @ members.T
            np.fill_diagonal(products, -np.inf)
            nearest = np.argpartition(products, -count)[:, -count:]
            rows[leaf, tree] = leaf[nearest]
            cosines[leaf, tree] = np.take_along_axis(products, nearest, 1)
    return _keep_nearest(rows.reshape(len(vectors), -1), cosines.reshape(len(vectors), -1), count)


def _split_into_leaves(vectors: np.ndarray, rows: np.ndarray, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Halves the rows along the line through two of them, again and again. Near points mostly stay together."""
    if len(rows) <= _LEAF_SIZE:
        yield rows
        return
    one, other = vectors[generator.choice(rows, 2, replace=False)]
    blocks = np.array_split(rows, len(rows) // _LEAF_SIZE)
    positions = np.concatenate([vectors[block] @ (one - other) for block in blocks])
    for half in np.array_split(rows[np.argsort(positions, kind="stable")], 2):
        yield from _split_into_leaves(vectors, half, generator)


def _keep_nearest(rows: np.ndarray, cosines: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Several trees find the same neighbour, which counts once."""
    by_row = np.argsort(rows, axis=1)
    rows = np.take_along_axis(rows, by_row, 1)
    cosines = np.take_along_axis(cosines, by_row, 1)
    cosines[:, 1:][rows[:, 1:] == rows[:, :-1]] = -np.inf
    nearest = np.argsort(-cosines, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(rows, nearest, 1), np.take_along_axis(cosines, nearest, 1)
