"""Learns a linear classifier of features from a few labels and the way that all the images lie.

A ridge regression on the labels guesses every image's class. The guesses spread between neighbours, and the regression
is fitted again to labels and guesses together. Least squares on class indicators finds the directions of linear
discriminant analysis, so each round acts as a step of EM for classes that share one covariance.
"""

import dataclasses

import numpy as np
import scipy.sparse
import scipy.special
from sklearn.neighbors import kneighbors_graph

_COMPONENTS = 256
# Of more images than this, a sample stands for the unlabelled ones. Every label counts.
_MOST_IN_GRAPH = 10_000
_ROWS_AT_ONCE = 8192
_NEIGHBOURS = 6
# Neighbours are found after dividing each component by this power of its variance. Whitening would be 0.5.
_WHITENING = 0.2
# A labelled image is moved this far toward its neighbours, which takes away some of what is its own alone.
_SMOOTHING = 0.3
_RIDGE, _RIDGE_PER_LABEL, _BIAS_RIDGE = 0.05, 0.0005, 0.001
_ROUNDS, _SPREAD_STEPS = 2, 3
_GUESS_SHARPNESS = 2.0
# At 1 the guesses would be pushed to even class shares, which users' images seldom have.
_EVENING = 0.1
# All the guesses together weigh as much as this many labels a class, so that many labels outvote them.
_GUESS_WEIGHT = 50
_TINY = 1e-12


@dataclasses.dataclass(frozen=True)
class Linear:
    """Class logits as `features @ weights + bias`, with `weights` [F, C] and `bias` [C]."""

    weights: np.ndarray
    bias: np.ndarray

    def probs(self, features: np.ndarray) -> np.ndarray:
        """The class probabilities [N, C] of features [N, F]."""
        return scipy.special.softmax(features @ self.weights + self.bias, -1)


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
        averaging, inputs = _averaging(points[rows]), _with_ones(points[rows])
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
        mean = features.mean(0, dtype=np.float64).astype(np.float32)
        parts = [features[start : start + _ROWS_AT_ONCE] for start in range(0, len(features), _ROWS_AT_ONCE)]
        scatter = sum(centred.T @ centred for centred in (part - mean for part in parts))
        length = max(float(np.trace(scatter) / len(features)) ** 0.5, 1e-6)
        axes = (np.linalg.eigh(scatter)[1][:, ::-1][:, :_COMPONENTS] / length).astype(np.float32)
        points = np.concatenate([(part - mean) @ axes for part in parts], dtype=np.float32)
        return cls(mean, axes, points, Graph.of(points))


def learn(space: Space, labels: np.ndarray, classes: int) -> Linear:
    """The classifier for `labels` [N], with -1 for an image that has none. A class with no label is never chosen."""
    weights, bias = np.zeros((len(space.mean), classes), np.float32), np.zeros(classes, np.float32)
    seen = np.unique(labels[labels >= 0])
    if len(seen):
        bias[:] = -20
        bias[seen] = 0
    if len(seen) > 1:
        ids = np.where(labels >= 0, np.searchsorted(seen, labels), -1)
        solution = _regression(space, ids, len(seen))
        solution = (solution - solution.mean(1, keepdims=True)) * _logit_scale(int(np.sum(ids >= 0)))
        weights[:, seen] = space.axes @ solution[:-1]
        bias[seen] = solution[-1] - space.mean @ weights[:, seen]
    return Linear(weights, bias)


def _regression(space: Space, labels: np.ndarray, classes: int) -> np.ndarray:
    """The weights and, in the last row, the bias [K + 1, C] that predict class indicators from the points."""
    graph, rows = space.graph, np.flatnonzero(labels >= 0)
    inputs, is_known = _with_ones(space.points[rows]), labels[graph.rows] >= 0
    inputs[np.searchsorted(rows, graph.rows[is_known])] += _SMOOTHING * graph.pulls[is_known]
    ridge = np.diag([_RIDGE + _RIDGE_PER_LABEL * len(rows)] * space.points.shape[1] + [_BIAS_RIDGE])
    system, evidence = inputs.T @ inputs + ridge, inputs.T @ np.eye(classes, dtype=np.float32)[labels[rows]]
    solution = np.linalg.solve(system, evidence)
    weight = min(_GUESS_WEIGHT * classes, int(np.sum(labels < 0)))
    system += weight * graph.moments
    for _ in range(_ROUNDS if weight else 0):
        guesses = _guesses(graph, graph.inputs @ solution.astype(np.float32), labels[graph.rows])
        solution = np.linalg.solve(system, evidence + weight / len(guesses) * (graph.inputs.T @ guesses))
    return solution


def _guesses(graph: Graph, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Class probabilities [M, C] on which the regression's scores [M, C], the neighbours and the labels [M] agree."""
    known = np.flatnonzero(labels >= 0)
    truth = np.eye(scores.shape[1], dtype=np.float32)[labels[known]]
    scores = scores - scores.mean(1, keepdims=True)
    spread = scipy.special.softmax(scores * (_GUESS_SHARPNESS / (scores.std() + _TINY)), 1)
    spread[known] = truth
    for _ in range(_SPREAD_STEPS):
        spread = graph.averaging @ spread
        spread[known] = truth
    sharpened = _shares(spread**2)
    return _shares(sharpened / (sharpened.mean(0) + _TINY) ** _EVENING)


def _logit_scale(labels: int) -> float:
    """Turns the regression's scores into logits. It follows the scale that gave unseen photos the best likelihood."""
    return min(1.8 * float(np.log1p(labels / 2)), 10.0)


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


def _with_ones(points: np.ndarray) -> np.ndarray:
    return np.pad(points, [(0, 0), (0, 1)], constant_values=1)


def _shares(values: np.ndarray) -> np.ndarray:
    return values / values.sum(1, keepdims=True)
