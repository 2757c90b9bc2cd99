"""Label propagation: a linear classifier from a few labels and the geometry of all the images.

A ridge regression on the labels gives every image a pseudo-label. The pseudo-labels spread over the kNN graph, and the
regression is fitted again to labels and pseudo-labels together. Least squares on class indicators finds the directions
of linear discriminant analysis, so each round acts as a step of EM for classes that share one covariance.

Every function takes `labels` as class ids [N], with -1 for an image that has none. Any `name_logits` [N, C] are
what the names of the classes say of each image. They have a share in the pseudo-labels, which the labels decide.
"""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np
import scipy.special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ivvae_tf.probe import zero_shot
from ivvae_tf.probe.folds import has_other_groups
from ivvae_tf.probe.space import FeatureSpace, NeighbourGraph, with_bias_column

# The logit of a class that no label shows.
NEVER = -20
# A labelled image is moved this far toward its neighbours, which takes away some of what is its own alone.
_SMOOTHING = 0.3
_RIDGE = 0.05
_RIDGE_PER_LABEL = 0.0005
_BIAS_RIDGE = 0.001
# A regression that looks for label errors must follow the wrong labels less.
_LEAVE_ONE_OUT_RIDGE = 1.0
_LEAVE_ONE_OUT_BIAS_RIDGE = 0.02
_ROUNDS = 2
_PROPAGATION_STEPS = 3
_PSEUDO_LABEL_SHARPNESS = 2.0
# At 1 the pseudo-labels would be pushed to even class shares, which users' images seldom have.
_BALANCING_POWER = 0.1
# All the pseudo-labels together weigh as much as this many labels a class, so that many labels outvote them.
_PSEUDO_LABEL_WEIGHT = 50
# For the scale of the logits, names at their full weight are worth so many labels a class.
_LABELS_A_NAME = 5
_MAX_LABELS_TESTING_NAMES = 2000
_MIN_LOGISTIC_LABELS = 250
_MAX_LOGISTIC_LABELS = 10_000
_LOGISTIC_STEPS = 20
_EPSILON = 1e-12


@dataclasses.dataclass(frozen=True)
class LinearClassifier:
    """Class logits as `features @ weights + bias`, with `weights` [F, C] and `bias` [C]."""

    weights: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        """[N, C], of features [N, F]."""
        return features @ self.weights + self.bias

    def probs(self, features: np.ndarray) -> np.ndarray:
        """[N, C], of features [N, F]."""
        return scipy.special.softmax(self.logits(features), -1)

    def reweighted(self, class_weights: np.ndarray) -> "LinearClassifier":
        """As if each class's labels had those weights [C], which by Bayes's rule multiply its odds."""
        shift = np.log(np.maximum(class_weights, np.exp(NEVER)))
        return LinearClassifier(self.weights, (self.bias + shift).astype(np.float32))


class _NamePrior(NamedTuple):
    """The names' `logits` [M, C] for the images of the graph, and their `weight` in a pseudo-label."""

    logits: np.ndarray
    weight: float

    def combine(self, logits: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        """With a regression's logits [M, C], which have a say only among the classes that it knows, bool [C]."""
        combined = self.logits.copy()
        if is_known.any():
            by_names = self.logits[:, is_known]
            among_known = scipy.special.log_softmax((1 - self.weight) * logits[:, is_known] + self.weight * by_names, 1)
            combined[:, is_known] = among_known + scipy.special.logsumexp(by_names, 1, keepdims=True)
        return combined


def can_learn(labels: np.ndarray) -> bool:
    """Whether the labels show two classes or more."""
    return len(np.unique(labels[labels >= 0])) >= 2


def fit_classifier(
    space: FeatureSpace, labels: np.ndarray, classes: int, name_logits: np.ndarray | None = None
) -> LinearClassifier:
    """The classifier of features. A class with no label is never chosen, unless the names are trusted."""
    of_points = _fit_on_points(space, labels, classes, name_logits)
    weights = space.axes @ of_points.weights
    classifier = LinearClassifier(weights, of_points.bias - space.mean @ weights)
    return _blend_with_logistic(classifier, space.features, labels)


def quick_probs(
    space: FeatureSpace, labels: np.ndarray, classes: int, name_logits: np.ndarray | None = None
) -> np.ndarray:
    """The probabilities [N, classes] of the space's own images, fast enough for a refit after every label.

    It leaves out the logistic regression, which only many labels bring on. Until two classes have labels or names, all
    classes are equally likely.
    """
    if not (can_learn(labels) or name_weight(space, labels, name_logits)):
        return np.full((len(labels), classes), 1 / max(classes, 1), np.float32)
    return _fit_on_points(space, labels, classes, name_logits).probs(space.points)


def name_weight(space: FeatureSpace, labels: np.ndarray, name_logits: np.ndarray | None) -> float:
    """The share of the names in a pseudo-label, by how well they predict the labels beside a regression on those."""
    if name_logits is None or name_logits.shape[1] < 2:
        return 0.0
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:_MAX_LABELS_TESTING_NAMES])
    if not len(rows):
        return zero_shot.FULL_WEIGHT
    by_labels = leave_one_out_scores(space, rows, labels[rows]).argmax(1)
    return zero_shot.name_weight(name_logits, rows, labels[rows], by_labels)


def complete_labels(space: FeatureSpace, labels: np.ndarray) -> np.ndarray:
    """Each image's label, or a pseudo-label where it has none; [N]."""
    pseudo_labels = quick_probs(space, labels, labels.max() + 1).argmax(1)
    return np.where(labels >= 0, labels, pseudo_labels)


def leave_one_out_scores(
    space: FeatureSpace, rows: np.ndarray, class_ids: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """For the labelled `rows` [K], in ascending order, what the regression says of each without its label; [K, C].

    The labels of related images, which share a number in `groups` [K], are left out together.
    This stops before the pseudo-labels, since they would spread a wrong label. One fit gives every row exactly.
    """
    inputs = _smoothed_inputs(space, rows).astype(float)
    class_sizes = np.bincount(class_ids)
    targets = np.eye(len(class_sizes))[class_ids]
    # Classes weigh alike, or every label of a rare class would look wrong.
    weighted = inputs * (class_sizes.mean() / class_sizes[class_ids])[:, None]
    ridge = _ridge(space, _LEAVE_ONE_OUT_RIDGE, _LEAVE_ONE_OUT_BIAS_RIDGE)
    system = weighted.T @ inputs + ridge
    influence = weighted @ np.linalg.inv(system)
    leverage = (inputs * influence).sum(1, keepdims=True)
    fitted = inputs @ (influence.T @ targets)
    scores = (fitted - leverage * targets) / (1 - leverage)

    for members in [] if groups is None else _shared_groups(class_ids, groups):
        if len(members) <= len(system):
            leverages = inputs[members] @ influence[members].T
            without = fitted[members] - leverages @ targets[members]
            scores[members] = np.linalg.solve(np.eye(len(members)) - leverages, without)
        else:
            others = np.delete(np.arange(len(rows)), members)
            smaller_system = system - weighted[members].T @ inputs[members]
            scores[members] = inputs[members] @ np.linalg.solve(smaller_system, weighted[others].T @ targets[others])
    return scores


def _shared_groups(class_ids: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """The positions of each group of several labels. A class's only group stays, as nothing else could predict it."""
    positions = np.flatnonzero(has_other_groups(class_ids, groups))
    positions = positions[np.argsort(groups[positions], kind="stable")]
    by_group = np.split(positions, np.flatnonzero(np.diff(groups[positions])) + 1)
    return [members for members in by_group if len(members) > 1]


def _fit_on_points(
    space: FeatureSpace, labels: np.ndarray, classes: int, name_logits: np.ndarray | None
) -> LinearClassifier:
    """The classifier of principal components."""
    known = np.unique(labels[labels >= 0])
    label_count = float(np.sum(labels >= 0))
    prior = None
    weight = name_weight(space, labels, name_logits)
    if name_logits is not None and weight:
        known = np.arange(classes)
        label_count += _LABELS_A_NAME * classes * weight / zero_shot.FULL_WEIGHT
        prior = _NamePrior(name_logits[space.graph.rows], weight)

    weights = np.zeros((space.points.shape[1], classes), np.float32)
    bias = np.zeros(classes, np.float32)
    if len(known):
        bias[:] = NEVER
        bias[known] = 0
    if len(known) > 1:
        among_known = np.where(labels >= 0, np.searchsorted(known, labels), -1)
        solution = _propagate(space, among_known, len(known), prior)
        solution -= solution.mean(1, keepdims=True)
        solution *= _logit_scale(label_count)
        weights[:, known] = solution[:-1]
        bias[known] = solution[-1]
    return LinearClassifier(weights, bias)


def _propagate(space: FeatureSpace, labels: np.ndarray, classes: int, prior: _NamePrior | None) -> np.ndarray:
    """The weights and, in the last row, the bias [K + 1, C] that predict class indicators from the points."""
    graph = space.graph
    rows = np.flatnonzero(labels >= 0)
    inputs = _smoothed_inputs(space, rows)
    system = inputs.T @ inputs + _ridge(space, _RIDGE + _RIDGE_PER_LABEL * len(rows), _BIAS_RIDGE)
    from_labels = inputs.T @ np.eye(classes, dtype=np.float32)[labels[rows]]
    solution = np.linalg.solve(system, from_labels)

    weight = min(_PSEUDO_LABEL_WEIGHT * classes, int(np.sum(labels < 0)))
    if not weight:
        return solution
    system += weight * graph.moments
    # At first the regression knows only the classes that have labels.
    is_known = np.isin(np.arange(classes), labels[rows])
    for _ in range(_ROUNDS):
        logits = _as_logits(graph.inputs @ solution.astype(np.float32))
        if prior:
            logits = prior.combine(logits, is_known)
        pseudo_labels = _pseudo_labels(graph, logits, labels[graph.rows])
        from_pseudo_labels = weight / len(pseudo_labels) * (graph.inputs.T @ pseudo_labels)
        solution = np.linalg.solve(system, from_labels + from_pseudo_labels)
        is_known[:] = True
    return solution


def _as_logits(scores: np.ndarray) -> np.ndarray:
    centred = scores - scores.mean(1, keepdims=True)
    return centred * (_PSEUDO_LABEL_SHARPNESS / (centred.std() + _EPSILON))


def _pseudo_labels(graph: NeighbourGraph, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Class probabilities [M, C] on which the `logits` [M, C], the neighbours and the labels [M] agree."""
    labelled = np.flatnonzero(labels >= 0)
    one_hot = np.eye(logits.shape[1], dtype=np.float32)[labels[labelled]]
    probs = scipy.special.softmax(logits, 1)
    probs[labelled] = one_hot
    for _ in range(_PROPAGATION_STEPS):
        probs = graph.averaging @ probs
        probs[labelled] = one_hot
    sharpened = _normalise(probs**2)
    return _normalise(sharpened / (sharpened.mean(0) + _EPSILON) ** _BALANCING_POWER)


def _blend_with_logistic(classifier: LinearClassifier, features: np.ndarray, labels: np.ndarray) -> LinearClassifier:
    """Mixes in a logistic regression, which makes better use of many labels than least squares does."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:_MAX_LOGISTIC_LABELS]
    seen = np.unique(labels[labels >= 0])
    if len(rows) < _MIN_LOGISTIC_LABELS or len(seen) < 2 or len(np.unique(labels[rows])) < len(seen):
        return classifier
    scaler = StandardScaler(copy=False)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", "The number of unique classes")
        standardised = scaler.fit_transform(features[rows])
        logistic = LogisticRegression(C=0.03, max_iter=_LOGISTIC_STEPS).fit(standardised, labels[rows])
    # Of two classes, it gives only the second's lead over the first.
    missing = len(seen) - len(logistic.coef_)
    logistic_weights = np.pad(logistic.coef_ / scaler.scale_, [(missing, 0), (0, 0)]).T
    logistic_bias = np.pad(logistic.intercept_, (missing, 0)) - scaler.mean_ @ logistic_weights

    share = min(len(rows) / (len(rows) + 1000), 0.6)
    weights = classifier.weights.copy()
    bias = classifier.bias.copy()
    weights[:, seen] += share * (logistic_weights - weights[:, seen])
    bias[seen] += share * (logistic_bias - bias[seen])
    return LinearClassifier(weights, bias)


def _smoothed_inputs(space: FeatureSpace, rows: np.ndarray) -> np.ndarray:
    """What the regression reads of the labelled `rows` [K], which are in ascending order."""
    graph = space.graph
    inputs = with_bias_column(space.points[rows])
    is_labelled_node = np.isin(graph.rows, rows)
    positions = np.searchsorted(rows, graph.rows[is_labelled_node])
    inputs[positions] += _SMOOTHING * graph.smoothing_steps[is_labelled_node]
    return inputs


def _ridge(space: FeatureSpace, of_weights: float, of_bias: float) -> np.ndarray:
    return np.diag([of_weights] * space.points.shape[1] + [of_bias])


def _logit_scale(label_count: float) -> float:
    """Turns the regression's scores into logits. It follows the scale that gave unseen photos the best likelihood."""
    return min(1.8 * float(np.log1p(label_count / 2)), 10.0)


def _normalise(values: np.ndarray) -> np.ndarray:
    return values / values.sum(1, keepdims=True)
