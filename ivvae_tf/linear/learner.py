"""Learns a linear classifier of features from a few labels and the way that all the images lie.

A ridge regression on the labels guesses every image's class. The guesses spread between neighbours, and the regression
is fitted again to labels and guesses together. Least squares on class indicators finds the directions of linear
discriminant analysis, so each round acts as a step of EM for classes that share one covariance.
"""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np
import scipy.special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ivvae_tf.linear.space import Graph, Space, with_ones

# A labelled image is moved this far toward its neighbours, which takes away some of what is its own alone.
_SMOOTHING = 0.3
_RIDGE, _RIDGE_PER_LABEL, _BIAS_RIDGE = 0.05, 0.0005, 0.001
# A regression that judges labels must follow the wrong ones less.
_JUDGING_RIDGE, _JUDGING_BIAS_RIDGE = 1.0, 0.02
_ROUNDS, _SPREAD_STEPS = 2, 3
_GUESS_SHARPNESS = 2.0
# At 1 the guesses would be pushed to even class shares, which users' images seldom have.
_EVENING = 0.1
# All the guesses together weigh as much as this many labels a class, so that many labels outvote them.
_GUESS_WEIGHT = 50
_MANY_LABELS, _MOST_LOGISTIC_LABELS, _LOGISTIC_STEPS = 250, 10_000, 20
_FOLDS = 10
_NEVER = -20
_TINY = 1e-12


@dataclasses.dataclass(frozen=True)
class Linear:
    """Class logits as `features @ weights + bias`, with `weights` [F, C] and `bias` [C]."""

    weights: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.bias

    def probs(self, features: np.ndarray) -> np.ndarray:
        """The class probabilities [N, C] of features [N, F]."""
        return scipy.special.softmax(self.logits(features), -1)


class Learner:
    """Learns from the images with these `features` [N, F]. What does not depend on the labels is done once.

    Its methods take `labels` as class ids [N], with -1 for an image that has none.
    """

    def __init__(self, features: np.ndarray) -> None:
        self.features = features
        self.space = Space.of(features)

    @property
    def points(self) -> np.ndarray:
        """The images' places [N, D] in the space where the learner measures distance."""
        return self.space.points

    def fit(self, labels: np.ndarray, classes: int, *, quick: bool = False) -> Linear:
        """The classifier. A class with no label is never chosen.

        `quick` is for a refit after every answer. It leaves out the last stage, which only many labels bring on.
        """
        space, seen = self.space, np.unique(labels[labels >= 0])
        weights, bias = np.zeros((len(space.mean), classes), np.float32), np.zeros(classes, np.float32)
        if len(seen):
            bias[:] = _NEVER
            bias[seen] = 0
        if len(seen) > 1:
            ids = np.where(labels >= 0, np.searchsorted(seen, labels), -1)
            solution = self._regression(ids, len(seen))
            solution = (solution - solution.mean(1, keepdims=True)) * _logit_scale(int(np.sum(ids >= 0)))
            slopes = space.axes @ solution[:-1]
            learnt = Linear(slopes, solution[-1] - space.mean @ slopes)
            learnt = learnt if quick else self._with_logistic(learnt, ids)
            weights[:, seen], bias[seen] = learnt.weights, learnt.bias
        return Linear(weights, bias)

    def probs(self, labels: np.ndarray, classes: int, *, quick: bool = False) -> np.ndarray:
        """Its own images' probabilities [N, classes]. Until two classes have labels, all are equally likely."""
        if not can_learn(labels):
            return np.full((len(labels), classes), 1 / max(classes, 1), np.float32)
        return self.fit(labels, classes, quick=quick).probs(self.features)

    def completed(self, labels: np.ndarray) -> np.ndarray:
        """Each image's label, or a quick guess where it has none; [N]."""
        return np.where(labels >= 0, labels, self.probs(labels, labels.max() + 1, quick=True).argmax(1))

    def probs_by_head(self, labels: np.ndarray, class_sizes: Sequence[int]) -> list[np.ndarray]:
        """The `probs` of each head, from labels [N, heads]."""
        return [self.probs(own, size) for own, size in zip(labels.T, class_sizes, strict=True)]

    def left_out_logits(
        self, labels: np.ndarray, classes: int, copies: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """K labelled rows, and the logits [K, classes] that `fit` gives each when its label is hidden.

        A tenth of each class's labels is hidden at a time. Images that share a number in `copies` [N] are hidden
        together, or each would give the others away. The only image of a class never is, and gets no answer.
        """
        rows = np.flatnonzero(labels >= 0)
        groups = np.random.default_rng(0).permutation(len(labels)) if copies is None else copies
        pairs, pair_of = np.unique(np.stack([labels[rows], groups[rows]], 1), axis=0, return_inverse=True)
        ids = pairs[:, 0]
        has_others = (np.bincount(ids)[ids] > 1)[pair_of]
        rows, folds = (
            rows[has_others],
            ((np.arange(len(ids)) - np.searchsorted(ids, ids)) % _FOLDS)[pair_of][has_others],
        )
        logits = np.empty((len(rows), classes), np.float32)
        for fold in np.unique(folds):
            hidden, others = rows[folds == fold], labels.copy()
            others[hidden] = -1
            logits[folds == fold] = self.fit(others, classes).logits(self.features[hidden])
        return rows, logits

    def left_out_scores(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """For the labelled `rows` [K], in order, with class `ids` [K], what the regression says without each: [K, C].

        This stops before the guesses, since they would spread a wrong label. One fit gives every row's answer exactly.
        """
        inputs, sizes = self._inputs(rows).astype(float), np.bincount(ids)
        # Classes weigh alike, or every label of a rare class would be doubted.
        weighted, targets = inputs * (sizes.mean() / sizes[ids])[:, None], np.eye(len(sizes))[ids]
        influence = weighted @ np.linalg.inv(weighted.T @ inputs + self._ridge(_JUDGING_RIDGE, _JUDGING_BIAS_RIDGE))
        leverage = (inputs * influence).sum(1, keepdims=True)
        return (inputs @ (influence.T @ targets) - leverage * targets) / (1 - leverage)

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        """What the regression reads of the labelled `rows` [K], which are in order: [K, D + 1]."""
        graph, inputs = self.space.graph, with_ones(self.points[rows])
        is_known = np.isin(graph.rows, rows)
        inputs[np.searchsorted(rows, graph.rows[is_known])] += _SMOOTHING * graph.pulls[is_known]
        return inputs

    def _ridge(self, of_weights: float, of_bias: float) -> np.ndarray:
        return np.diag([of_weights] * self.points.shape[1] + [of_bias])

    def _regression(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """The weights and, in the last row, the bias [D + 1, C] that predict class indicators from the points."""
        graph, rows = self.space.graph, np.flatnonzero(labels >= 0)
        inputs = self._inputs(rows)
        system = inputs.T @ inputs + self._ridge(_RIDGE + _RIDGE_PER_LABEL * len(rows), _BIAS_RIDGE)
        evidence = inputs.T @ np.eye(classes, dtype=np.float32)[labels[rows]]
        solution = np.linalg.solve(system, evidence)
        weight = min(_GUESS_WEIGHT * classes, int(np.sum(labels < 0)))
        system += weight * graph.moments
        for _ in range(_ROUNDS if weight else 0):
            guesses = _guesses(graph, graph.inputs @ solution.astype(np.float32), labels[graph.rows])
            solution = np.linalg.solve(system, evidence + weight / len(guesses) * (graph.inputs.T @ guesses))
        return solution

    def _with_logistic(self, learnt: Linear, labels: np.ndarray) -> Linear:
        """Mixes in the logistic loss's answer, which makes better use of many labels than least squares does."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:_MOST_LOGISTIC_LABELS]
        if len(rows) < _MANY_LABELS or len(np.unique(labels[rows])) < len(learnt.bias):
            return learnt
        scaler, share = StandardScaler(copy=False), min(len(rows) / (len(rows) + 1000), 0.6)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.filterwarnings("ignore", "The number of unique classes")
            standard = scaler.fit_transform(self.features[rows])
            fitted = LogisticRegression(C=0.03, max_iter=_LOGISTIC_STEPS).fit(standard, labels[rows])
        # Of two classes, it gives only the second's lead over the first.
        missing = len(learnt.bias) - len(fitted.coef_)
        weights = np.pad(fitted.coef_ / scaler.scale_, [(missing, 0), (0, 0)]).T
        bias = np.pad(fitted.intercept_, (missing, 0)) - scaler.mean_ @ weights
        return Linear(share * weights + (1 - share) * learnt.weights, share * bias + (1 - share) * learnt.bias)


def can_learn(labels: np.ndarray) -> bool:
    return len(np.unique(labels[labels >= 0])) >= 2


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


def _shares(values: np.ndarray) -> np.ndarray:
    return values / values.sum(1, keepdims=True)
