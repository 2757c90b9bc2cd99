"""How well the class is found: by the class code, as it should be, and by the style, as it should not."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize
from sklearn.metrics import confusion_matrix, mutual_info_score
from sklearn.model_selection import GroupShuffleSplit
from sklearn.neighbors import KNeighborsClassifier

from ivvae_tf.core.errors import InputError
from ivvae_tf.metrics import arrays
from ivvae_tf.metrics.intervals import share_interval

_NEIGHBOURS = 15


def error(labels: Any, predicted: Any) -> float:
    """The share of wrong predictions among the labelled images, from class ids [N]. A label of -1 is left out."""
    labels, predicted = _labelled(labels, predicted)
    return float(np.mean(labels != predicted))


def error_interval(labels: Any, predicted: Any, groups: Any = None) -> tuple[float, float]:
    """Wilson's 95% interval of `error`. With the `groups` [N] of related images, a bootstrap over those widens it."""
    is_labelled = _ids("labels", labels) >= 0
    if groups is not None:
        groups = arrays.columns("groups", pd.factorize(np.asarray(groups))[0], len(is_labelled))[is_labelled, 0]
    labels, predicted = _labelled(labels, predicted)
    return share_interval(labels != predicted, groups)


def confusion(labels: Any, predicted: Any, classes: int) -> np.ndarray:
    """Counts [classes, classes] from class ids [N], with a row for each true class."""
    labels, predicted = _labelled(labels, predicted)
    if (highest := max(labels.max(), predicted.max())) >= classes:
        raise InputError(f"With {classes} classes, ids must be below {classes}; received {highest}.")
    return confusion_matrix(labels, predicted, labels=np.arange(classes))


def match_classes(labels: Any, predicted: Any, classes: int) -> np.ndarray:
    """The one-to-one map [classes] from predicted ids to labels that has the lowest error.

    A model trained without labels numbers its classes as it likes: score `match_classes(...)[predicted]`.
    """
    return optimize.linear_sum_assignment(confusion(labels, predicted, classes).T, maximize=True)[1]


def leakage(labels: Any, style_mean: Any, seed: int = 0, groups: np.ndarray | None = None) -> float:
    """The accuracy with which 15 nearest neighbours guess the class [N] from the style alone, [N, J].

    Four fifths of the labelled images are the neighbours and the rest are asked. Chance is the ideal.
    Related images, which share a number in `groups` [N], are not each other's neighbours.
    """
    labels = _ids("labels", labels)
    style = arrays.columns("style_mean", style_mean, len(labels))[labels >= 0]
    known, asked = arrays.held_out(len(style), seed)
    if groups is not None and 1 < len(np.unique(groups[labels >= 0])) < len(style):
        known, asked = next(
            GroupShuffleSplit(1, test_size=0.2, random_state=seed).split(style, groups=groups[labels >= 0])
        )
    labels = labels[labels >= 0]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        neighbours = KNeighborsClassifier(min(_NEIGHBOURS, len(known))).fit(style[known], labels[known])
    return float(neighbours.score(style[asked], labels[asked]))


def _ids(name: str, values: Any, count: int | None = None) -> np.ndarray:
    array = arrays.columns(name, values, count)
    if array.shape[1] != 1 or (array % 1).any():
        raise InputError(f"{name} must be class ids of shape [N]. For probabilities, pass their argmax.")
    return array[:, 0].astype(int)


def _labelled(labels: Any, predicted: Any) -> tuple[np.ndarray, np.ndarray]:
    labels = _ids("labels", labels)
    known = labels >= 0
    if not known.any():
        raise InputError("No image has a label, so there is no error to measure.")
    return labels[known], _ids("predicted", predicted, len(labels))[known]


def share_told(values: np.ndarray, by: np.ndarray) -> float:
    """From 0 to 1, how much of the entropy of ids [N] other ids [N] tell, beyond chance. A -1 does not count."""
    values, by = (own[(values >= 0) & (by >= 0)] for own in (values, by))
    if len(np.unique(values)) < 2:
        return 0.0
    generator = np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        chance = np.mean([mutual_info_score(values, generator.permutation(by)) for _ in range(10)])
        told, whole = mutual_info_score(values, by), mutual_info_score(values, values)
    return float(np.clip((told - chance) / max(whole - chance, 1e-9), 0, 1))
