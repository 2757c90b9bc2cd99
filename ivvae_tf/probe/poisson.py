"""Poisson learning (Calder et al. 2020): spreads a few labels along chains of similar images.

A classifier gives a kind of image that no label shows to the class that it resembles. A chain of small steps leads
instead to the class that it shades into, as a seven with a bar shades into one without.
"""

import numpy as np
import scipy.sparse
from scipy.stats import binom
from sklearn.neighbors import kneighbors_graph

_NEIGHBOURS = 10
_POISSON_STEPS = 100
# An image gets a pseudo-label only if this share of the random walks of that length from it end in one class.
_MIN_AGREEMENT = 0.8
_WALK_STEPS = 20
_VOTING_ROUNDS = 2
_FOLDS = 5
_MAX_HIDDEN_LABELS = 200
_ENOUGH_CHECKED = 100
_MAX_ERROR = 0.04
_EPSILON = 1e-6

_MBO_ROUNDS = 3
# Walks this long carry a small kind of image, such as the sevens with a bar, out of a wrong class.
_MBO_STEPS = 160
_SETTLING_ROUNDS = 3
_BALANCING_ROUNDS = 6
_BALANCING_IMAGES = 10_000
# Both are multiples of an even share. A cluster that ends between them owes its size to the constraint.
_VOLUME_CONSTRAINT = 1.25
_MAX_CLUSTER_SIZE = 1.2
_MIN_CONFIDENT_SHARE = 0.4
_SIGNIFICANCE = 0.01


class PoissonGraph:
    """Joins each of N `points` [N, D] to its nearest by angle. Labels are class ids [N], with -1 for none."""

    def __init__(self, points: np.ndarray) -> None:
        directions = points / (np.linalg.norm(points, axis=1, keepdims=True) + _EPSILON)
        edges = kneighbors_graph(directions, min(_NEIGHBOURS, len(points) - 1), mode="distance")
        distances = edges.data.reshape(len(points), -1)
        edges.data = np.exp(-4 * (distances / (distances.max(1, keepdims=True) + _EPSILON)) ** 2).ravel()
        edges = scipy.sparse.csr_array(edges + edges.T, dtype=np.float32)
        self._degrees = edges.sum(1)[:, None]
        self._averaging = scipy.sparse.csr_array(edges.multiply(1 / self._degrees))

    def pseudo_labels(self, labels: np.ndarray) -> np.ndarray:
        """The class of each image whose surroundings agree on one, and -1 for the rest; [N]."""
        labelled = np.flatnonzero(labels >= 0)
        classes, class_ids = np.unique(labels[labelled], return_inverse=True)
        if len(classes) < 2:
            return np.full_like(labels, -1)
        one_hots = np.eye(len(classes), dtype=np.float32)
        scores = self._poisson_scores(labelled, one_hots[class_ids])
        for _ in range(_VOTING_ROUNDS):
            is_reached = scores.max(1, keepdims=True) > 0
            scores = np.where(is_reached, one_hots[scores.argmax(1)], np.float32(0))
            scores[labelled] = one_hots[class_ids]
            scores = self._diffuse(scores, _WALK_STEPS)
        return _confident_classes(scores, classes)

    def cluster_labels(self, labels: np.ndarray) -> np.ndarray | None:
        """Like `pseudo_labels`, where each class is one cluster and all are about as large; None where they are not.

        This is PoissonMBO, from the same paper. The labels only give it a start, so one a class is enough, and an
        atypical one does little harm. They are too few to cross-validate, so the clusters are checked instead.
        """
        labelled = np.flatnonzero(labels >= 0)
        classes, class_ids = np.unique(labels[labelled], return_inverse=True)
        if len(classes) < 2:
            return None
        one_hots = np.eye(len(classes), dtype=np.float32)
        scores = self._poisson_scores(labelled, one_hots[class_ids])
        for _ in range(_MBO_ROUNDS):
            scores = self._diffuse(one_hots[_balanced_classes(scores)], _MBO_STEPS)
        clusters = _balanced_classes(scores)
        # Without the constraint the borders settle into the gaps between clusters, if there are any.
        for _ in range(_SETTLING_ROUNDS):
            scores = self._diffuse(one_hots[clusters], _WALK_STEPS)
            clusters = scores.argmax(1)
        guesses = _confident_classes(scores, classes)

        relative_sizes = one_hots[clusters].mean(0) * len(classes)
        are_even = relative_sizes.min() > 1 / _MAX_CLUSTER_SIZE and relative_sizes.max() < _MAX_CLUSTER_SIZE
        are_apart = np.mean(guesses >= 0) >= _MIN_CONFIDENT_SHARE
        misplaced_labels = np.sum(clusters[labelled] != class_ids)
        fit_the_labels = misplaced_labels <= binom.isf(_SIGNIFICANCE, len(labelled), _MAX_ERROR)
        return guesses if are_even and are_apart and fit_the_labels else None

    def is_reliable(self, labels: np.ndarray) -> bool:
        """Whether nearly all the cross-validated pseudo-labels of the labelled images are right."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))
        rows = rows[np.argsort(labels[rows], kind="stable")]
        checked = 0
        wrong = 0
        for fold in range(_FOLDS):
            hidden = rows[fold :: max(_FOLDS, len(rows) // _MAX_HIDDEN_LABELS)]
            visible = labels.copy()
            visible[hidden] = -1
            # A labelled duplicate among the neighbours would give the answer away.
            visible[self._averaging[hidden].indices] = -1
            predicted = self.pseudo_labels(visible)[hidden]
            checked += int(np.sum(predicted >= 0))
            wrong += int(np.sum((predicted >= 0) & (predicted != labels[hidden])))
            if checked >= _ENOUGH_CHECKED:
                break
        # Half a mistake is imagined, so that a handful of right answers proves nothing.
        return (wrong + 0.5) / (checked + 1) <= _MAX_ERROR

    def _poisson_scores(self, labelled: np.ndarray, one_hots: np.ndarray) -> np.ndarray:
        """Class scores [N, C] from the `one_hots` [L, C] of the rows `labelled`."""
        # Labels are sources, not fixed values, whose effect would fade within a few neighbours.
        sources = np.zeros((len(self._degrees), one_hots.shape[1]), np.float32)
        sources[labelled] = (one_hots - one_hots.mean(0)) / self._degrees[labelled]
        scores = sources
        for _ in range(_POISSON_STEPS):
            scores = self._averaging @ scores + sources
        return scores

    def _diffuse(self, scores: np.ndarray, steps: int) -> np.ndarray:
        for _ in range(steps):
            scores = self._averaging @ scores
        return scores


def _confident_classes(shares: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return np.where(shares.max(1) >= _MIN_AGREEMENT, classes[shares.argmax(1)], -1).astype(classes.dtype)


def _balanced_classes(scores: np.ndarray) -> np.ndarray:
    """The best class [N] by `scores` [N, C], after the least offsets that keep each class near an even share."""
    sample = scores[:: max(len(scores) // _BALANCING_IMAGES, 1)]
    count = scores.shape[1]
    share_limits = np.array([1 / _VOLUME_CONSTRAINT, _VOLUME_CONSTRAINT]) / count
    offsets = np.zeros(count, np.float32)
    for _ in range(_BALANCING_ROUNDS):
        for class_id in range(count):
            best_rival = np.delete(sample + offsets, class_id, 1).max(1)
            least, most = np.quantile(best_rival - sample[:, class_id], share_limits)
            offsets[class_id] = np.clip(0, least, most)
    return np.argmax(scores + offsets, 1)
