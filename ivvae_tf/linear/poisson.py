"""Spreads a few labels along chains of similar images (Poisson learning; Calder et al. 2020).

A classifier gives a kind of image that no label shows to the class that it resembles. A chain of small steps leads
instead to the class that it shades into, as a seven with a bar shades into one without.
"""

import numpy as np
import scipy.sparse
from sklearn.neighbors import kneighbors_graph

_NEIGHBOURS, _FLOW_STEPS = 10, 100
# An image is guessed only if so many of the random walks of that length from it end in one class.
_VOTES, _WALK_STEPS, _AGREEMENT = 2, 20, 0.8
_FOLDS, _MOST_HIDDEN, _ENOUGH_CHECKED, _MOST_WRONG = 5, 200, 100, 0.04
_TINY = 1e-6


class Chains:
    """Joins each of N `points` [N, D] to its nearest by angle. Labels are class ids [N], with -1 for none."""

    def __init__(self, points: np.ndarray) -> None:
        directions = points / (np.linalg.norm(points, axis=1, keepdims=True) + _TINY)
        edges = kneighbors_graph(directions, min(_NEIGHBOURS, len(points) - 1), mode="distance")
        distances = edges.data.reshape(len(points), -1)
        edges.data = np.exp(-4 * (distances / (distances.max(1, keepdims=True) + _TINY)) ** 2).ravel()
        edges = scipy.sparse.csr_array(edges + edges.T, dtype=np.float32)
        self._degrees = edges.sum(1)[:, None]
        self._averaging = scipy.sparse.csr_array(edges.multiply(1 / self._degrees))

    def guesses(self, labels: np.ndarray) -> np.ndarray:
        """The class of each image whose surroundings agree on one, and -1 for the rest; [N]."""
        known = np.flatnonzero(labels >= 0)
        classes, ids = np.unique(labels[known], return_inverse=True)
        if len(classes) < 2:
            return np.full_like(labels, -1)
        one_hots = np.eye(len(classes), dtype=np.float32)
        # Labels are sources, not fixed values, whose effect would fade within a few neighbours.
        sources = np.zeros((len(labels), len(classes)), np.float32)
        sources[known] = (one_hots[ids] - one_hots[ids].mean(0)) / self._degrees[known]
        scores = sources
        for _ in range(_FLOW_STEPS):
            scores = self._averaging @ scores + sources
        for _ in range(_VOTES):
            scores = one_hots[scores.argmax(1)] * (scores.max(1, keepdims=True) > 0)
            scores[known] = one_hots[ids]
            for _ in range(_WALK_STEPS):
                scores = self._averaging @ scores
        return np.where(scores.max(1) >= _AGREEMENT, classes[scores.argmax(1)], -1).astype(labels.dtype)

    def are_reliable(self, labels: np.ndarray) -> bool:
        """Whether the guesses for labels that are hidden in turn are nearly all right."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))
        rows, checked, wrong = rows[np.argsort(labels[rows], kind="stable")], 0, 0
        for fold in range(_FOLDS):
            hidden, others = rows[fold :: max(_FOLDS, len(rows) // _MOST_HIDDEN)], labels.copy()
            # A labelled copy among the neighbours would give the answer away.
            others[hidden] = others[self._averaging[hidden].indices] = -1
            guessed = self.guesses(others)[hidden]
            checked += np.sum(guessed >= 0)
            wrong += np.sum((guessed >= 0) & (guessed != labels[hidden]))
            if checked >= _ENOUGH_CHECKED:
                break
        # Half a mistake is imagined, so that a handful of right answers proves nothing.
        return bool((wrong + 0.5) / (checked + 1) <= _MOST_WRONG)
