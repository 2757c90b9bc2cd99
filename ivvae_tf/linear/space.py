"""How images lie among their features, whatever their labels: their principal components and their neighbours."""

import dataclasses

import numpy as np
import scipy.sparse
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.extmath import randomized_svd

_COMPONENTS = 256
# Of more images than this, a sample stands for the unlabelled ones. Every label counts.
_MOST_IN_GRAPH = 10_000
_ROWS_AT_ONCE = 2048
_NEIGHBOURS = 6
# Neighbours are found after dividing each component by this power of its variance. Whitening would be 0.5.
_WHITENING = 0.2
_TINY = 1e-12


@dataclasses.dataclass(frozen=True)
class Graph:
    """M of the images, each joined to its nearest neighbours.

    Attributes:
        rows: which images they are, [M].
        inputs: their principal components and a 1 for the bias, [M, K + 1].
        averaging: the sparse matrix [M, M] that takes the mean over each image's neighbours.
        moments: the mean outer product of the inputs, [K + 1, K + 1].
        pulls: the step from each image's inputs to the mean of those around it, [M, K + 1].
    """

    rows: np.ndarray
    inputs: np.ndarray
    averaging: scipy.sparse.csr_array
    moments: np.ndarray
    pulls: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> "Graph":
        """The graph of principal components [N, K]."""
        rows = np.sort(np.random.default_rng(0).permutation(len(points))[:_MOST_IN_GRAPH])
        averaging, inputs = _averaging(points[rows]), with_ones(points[rows])
        return cls(rows, inputs, averaging, inputs.T @ inputs / len(rows), averaging @ (averaging @ inputs) - inputs)


@dataclasses.dataclass(frozen=True)
class Space:
    """All that does not depend on the labels.

    The images' principal components are `points` [N, K] = (features - `mean` [F]) @ `axes` [F, K].
    """

    mean: np.ndarray
    axes: np.ndarray
    points: np.ndarray
    graph: Graph

    @classmethod
    def of(cls, features: np.ndarray) -> "Space":
        """The space of features [N, F], whose scale does not matter."""
        mean, axes = principal_axes(features, _COMPONENTS)
        parts = [features[start : start + _ROWS_AT_ONCE] for start in range(0, len(features), _ROWS_AT_ONCE)]
        points = np.concatenate([(part - mean) @ axes for part in parts], dtype=np.float32)
        return cls(mean, axes, points, Graph.of(points))


def principal_axes(features: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean [F] of features [N, F], and up to `count` axes [F, K] along which their whole variance would be 1."""
    rows = np.sort(np.random.default_rng(0).permutation(len(features))[:_MOST_IN_GRAPH])
    centred = features[rows].astype(np.float32, copy=False)
    centred -= (mean := centred.mean(0, dtype=np.float64).astype(np.float32))
    length = max(float(np.linalg.norm(centred)) / len(centred) ** 0.5, 1e-6)
    axes = randomized_svd(centred, min(count, *centred.shape), n_iter=3, random_state=0)[2]
    return mean, (axes.T / length).astype(np.float32)


def _averaging(points: np.ndarray) -> scipy.sparse.csr_array:
    if len(points) == 1:
        return scipy.sparse.csr_array(np.ones((1, 1), np.float32))
    evened = points / (points.var(0) + _TINY) ** _WHITENING
    directions = evened / (np.linalg.norm(evened, axis=1, keepdims=True) + _TINY)
    # In a small set, so many neighbours would reach into other classes.
    count = int(np.clip(len(points) // 20, 1, _NEIGHBOURS))
    edges = scipy.sparse.csr_array(kneighbors_graph(directions, count), dtype=np.float32)
    edges = edges + edges.T
    return scipy.sparse.csr_array(edges.multiply(1 / edges.sum(1)[:, None]))


def with_ones(points: np.ndarray) -> np.ndarray:
    return np.pad(points, [(0, 0), (0, 1)], constant_values=1)
