"""The quick learner, for labels as a person gives them: from none at all upward."""

import functools
from collections.abc import Sequence

import numpy as np
import scipy.linalg

from ivvae_tf.linear import transduction

_LEFT_OUT_RIDGE, _BIAS_RIDGE = 3.0, 0.03


class Learner:
    """Learns from the images with these `features` [N, F]. What does not depend on the labels is done once."""

    def __init__(self, features: np.ndarray) -> None:
        self.features = features
        self._space = transduction.Space.of(features)

    @property
    def points(self) -> np.ndarray:
        """The images' places [N, D] in the space where the learner measures distance."""
        return self._space.points

    def probs(self, labels: np.ndarray, classes: int, features: np.ndarray | None = None) -> np.ndarray:
        """Probabilities [M, classes] of other `features` [M, F], or else of its own, learnt from class ids [N].

        A class without labels gets none. Until two classes have labels, every class is as likely as any other.
        """
        features = self.features if features is None else features
        if not can_learn(labels):
            return np.full((len(features), classes), 1 / max(classes, 1), np.float32)
        seen = np.unique(labels[labels >= 0])
        ids = np.where(labels >= 0, np.searchsorted(seen, labels), -1)
        probs = np.zeros((len(features), classes), np.float32)
        probs[:, seen] = transduction.learn(self._space, ids, len(seen)).probs(features)
        return probs

    def left_out_scores(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """For the labelled `rows` [K] with class `ids` [K], what a ridge regression on the other rows says: [K, C].

        It takes no guesses in, since they would spread a wrong label. One fit gives every row's answer exactly.
        """
        inputs = np.pad(self.points[rows].astype(float), [(0, 0), (0, 1)], constant_values=1)
        sizes = np.bincount(ids)
        # Classes weigh alike, or every label of a rare class would be doubted.
        weighted, targets = inputs * (sizes.mean() / sizes[ids])[:, None], np.eye(len(sizes))[ids]
        influence = weighted @ np.linalg.inv(weighted.T @ inputs + self._left_out_ridge)
        leverage = (inputs * influence).sum(1, keepdims=True)
        return (inputs @ (influence.T @ targets) - leverage * targets) / (1 - leverage)

    @functools.cached_property
    def _left_out_ridge(self) -> np.ndarray:
        """Half of it falls on the directions in which neighbours differ, which are seldom those of the class."""
        graph, size = self._space.graph, self.points.shape[1]
        steps = (graph.inputs - graph.averaging @ graph.inputs)[:, :size]
        differences = steps.T @ steps
        penalty = (np.eye(size) + differences * size / (np.trace(differences) + 1e-12)) / 2
        return scipy.linalg.block_diag(_LEFT_OUT_RIDGE * penalty, _BIAS_RIDGE)

    def probs_by_head(self, labels: np.ndarray, class_sizes: Sequence[int]) -> list[np.ndarray]:
        return [self.probs(own, size) for own, size in zip(labels.T, class_sizes, strict=True)]


def can_learn(labels: np.ndarray) -> bool:
    return len(np.unique(labels[labels >= 0])) >= 2
