"""Poisson learning (Calder et al. 2020): spreads a few labels along chains of similar images.

A classifier gives a kind of image that no label shows to the class that it resembles. A chain of small steps leads
instead to the class that it shades into, as a seven with a bar shades into one without.
"""

import numpy as np
import scipy.sparse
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
        # Labels are sources, not fixed values, whose effect would fade within a few neighbours.
        sources = np.zeros((len(labels), len(classes)), np.float32)
        sources[labelled] = (one_hots[class_ids] - one_hots[class_ids].mean(0)) / self._degrees[labelled]
        scores = sources
        for _ in range(_POISSON_STEPS):
            scores = self._averaging @ scores + sources
        for _ in range(_VOTING_ROUNDS):
            is_reached = scores.max(1, keepdims=True) > 0
            scores = np.where(is_reached, one_hots[scores.argmax(1)], np.float32(0))
            scores[labelled] = one_hots[class_ids]
            for _ in range(_WALK_STEPS):
                scores = self._averaging @ scores
        return np.where(scores.max(1) >= _MIN_AGREEMENT, classes[scores.argmax(1)], -1).astype(labels.dtype)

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
