"""The geometry of a set of features, which owes nothing to the labels: principal components and a kNN graph."""

import dataclasses
from typing import Self

import numpy as np
import scipy.sparse
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.extmath import randomized_svd

_COMPONENTS = 256
# In a larger set, a sample of this many stands for the unlabelled images. Every label still counts.
_MAX_GRAPH_NODES = 10_000
_CHUNK_ROWS = 2048
_NEIGHBOURS = 6
# Neighbours are found after dividing each component by this power of its variance. Whitening would be 0.5.
_WHITENING_POWER = 0.2
_EPSILON = 1e-12


@dataclasses.dataclass(frozen=True)
class NeighbourGraph:
    """The k-nearest-neighbour graph of M of the images.

    Attributes:
        rows: which images they are, in ascending order; [M].
        inputs: their principal components and a 1 for the bias, [M, K + 1].
        averaging: the sparse matrix [M, M] that takes the mean over each image's neighbours.
        moments: the mean outer product of the inputs, [K + 1, K + 1].
        smoothing_steps: from each image's inputs to the mean of those within two edges, [M, K + 1].
    """

    rows: np.ndarray
    inputs: np.ndarray
    averaging: scipy.sparse.csr_array
    moments: np.ndarray
    smoothing_steps: np.ndarray

    @classmethod
    def build(cls, points: np.ndarray) -> Self:
        """From principal components [N, K]."""
        rows = _sample_rows(len(points))
        averaging = _neighbour_averaging(points[rows])
        inputs = with_bias_column(points[rows])
        moments = inputs.T @ inputs / len(rows)
        smoothed = averaging @ (averaging @ inputs)
        return cls(rows, inputs, averaging, moments, smoothed - inputs)


@dataclasses.dataclass(frozen=True)
class FeatureSpace:
    """N images' `features` [N, F], and their principal components `points` [N, K] = (features - `mean`) @ `axes`."""

    features: np.ndarray
    mean: np.ndarray
    axes: np.ndarray
    points: np.ndarray
    graph: NeighbourGraph

    @classmethod
    def build(cls, features: np.ndarray) -> Self:
        """From features [N, F], whose scale does not matter."""
        mean, axes = principal_axes(features, _COMPONENTS)
        points = np.empty((len(features), axes.shape[1]), np.float32)
        for start in range(0, len(features), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            points[chunk] = (features[chunk] - mean) @ axes
        return cls(features, mean, axes, points, NeighbourGraph.build(points))


def principal_axes(features: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean [F] of features [N, F], and up to `count` axes [F, K] along which their whole variance would be 1."""
    centred = features[_sample_rows(len(features))].astype(np.float32, copy=False)
    mean = centred.mean(0, dtype=np.float64).astype(np.float32)
    centred -= mean
    typical_length = max(float(np.linalg.norm(centred)) / len(centred) ** 0.5, 1e-6)
    _, _, axes = randomized_svd(centred, min(count, *centred.shape), n_iter=3, random_state=0)
    return mean, (axes.T / typical_length).astype(np.float32)


def with_bias_column(points: np.ndarray) -> np.ndarray:
    return np.pad(points, [(0, 0), (0, 1)], constant_values=1)


def _sample_rows(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:_MAX_GRAPH_NODES])


def _neighbour_averaging(points: np.ndarray) -> scipy.sparse.csr_array:
    if len(points) == 1:
        return scipy.sparse.csr_array(np.ones((1, 1), np.float32))
    whitened = points / (points.var(0) + _EPSILON) ** _WHITENING_POWER
    directions = whitened / (np.linalg.norm(whitened, axis=1, keepdims=True) + _EPSILON)
    # In a small set, so many neighbours would reach into other classes.
    neighbours = int(np.clip(len(points) // 20, 1, _NEIGHBOURS))
    edges = scipy.sparse.csr_array(kneighbors_graph(directions, neighbours), dtype=np.float32)
    edges = edges + edges.T
    return scipy.sparse.csr_array(edges.multiply(1 / edges.sum(1)[:, None]))
