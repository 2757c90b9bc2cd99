"""Disentanglement scores that fit a predictor of the factors: DCI, SAP and the FactorVAE score.

Each takes `factors` [N, M], `style_mean` [N, J] and optionally `class_ids` [N] or [N, heads]. A class
head counts as one latent variable.
"""

import concurrent.futures
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.svm import LinearSVC

from ivvae_tf.core.errors import InputError
from ivvae_tf.metrics import arrays, known_factors
from ivvae_tf.metrics.known_factors import UNKNOWN

_VOTES = 3000
_IMAGES_PER_VOTE = 64
_COLLAPSED_STDDEV = 0.05


class DCI(NamedTuple):
    """Each from 0 to 1: a variable serves one factor; a factor needs one variable; held-out accuracy."""

    disentanglement: float
    completeness: float
    informativeness: float


class _Task(NamedTuple):
    """A `factor` [N] to predict, and the rows to `train` and to `test` on, among those where it is known."""

    factor: np.ndarray
    train: np.ndarray
    test: np.ndarray


def dci(factors: ArrayLike, style_mean: ArrayLike, class_ids: ArrayLike | None = None, seed: int = 0) -> DCI:
    """Eastwood and Williams (2018), with disentanglement_lib's estimator: gradient-boosted trees for each factor.

    It fits 100 trees for each value of each factor, which takes minutes for dSprites.
    """
    ids, variables = _read(factors, style_mean, class_ids)
    if ids.shape[1] < 2:
        raise InputError("DCI needs two or more factors.")
    codes = np.concatenate(variables, 1)
    variable_of_column = np.repeat(np.arange(len(variables)), [variable.shape[1] for variable in variables])

    def fit(task: _Task) -> tuple[np.ndarray, float]:
        factor, train, test = task
        trees = GradientBoostingClassifier(random_state=seed).fit(codes[train], factor[train])
        return np.bincount(variable_of_column, trees.feature_importances_), trees.score(codes[test], factor[test])

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        importances, accuracies = zip(*pool.map(fit, _tasks(ids, seed)), strict=True)
    importance = np.abs(importances) + 1e-11

    def concentration(axis: int) -> float:
        spread = stats.entropy(importance, base=importance.shape[axis], axis=axis)
        return float(np.average(1 - spread, weights=importance.sum(axis)))

    return DCI(concentration(0), concentration(1), float(np.mean(accuracies)))


def sap(factors: ArrayLike, style_mean: ArrayLike, class_ids: ArrayLike | None = None, seed: int = 0) -> float:
    """Kumar et al. (2018), as disentanglement_lib has it for discrete factors.

    The mean over factors of how far the best single variable is ahead of the second, in the held-out
    accuracy of a linear classifier.
    """
    ids, variables = _read(factors, style_mean, class_ids)
    accuracies = []
    for factor, train, test in _tasks(ids, seed):
        by_variable = []
        for variable in variables:
            classifier = LinearSVC(C=0.01, class_weight="balanced", random_state=seed)
            classifier.fit(variable[train], factor[train])
            by_variable.append(classifier.score(variable[test], factor[test]))
        accuracies.append(by_variable)
    ranked = np.sort(accuracies, 1)
    return float(np.mean(ranked[:, -1] - ranked[:, -2]))


def factor_vae_score(
    factors: ArrayLike, style_mean: ArrayLike, class_ids: ArrayLike | None = None, seed: int = 0
) -> float:
    """Kim and Mnih (2018): how often the variable that varies least tells which factor was held fixed."""
    ids, variables = _read(factors, style_mean, class_ids)
    variables = [variable for variable in variables if variable.var(0).sum() >= _COLLAPSED_STDDEV**2]
    if not variables:
        return 0.0
    generator = np.random.default_rng(seed)
    fixed = generator.integers(ids.shape[1], size=_VOTES)
    rows = _rows_with_one_value(ids, fixed, generator)
    # The summed variance of a one-hot vector is the Gini variance that the authors use for a class.
    relative_variances = [variable[rows].var(1).sum(1) / variable.var(0).sum() for variable in variables]
    least_varying = np.argmin(relative_variances, 0)

    train, test = arrays.held_out(_VOTES, seed)
    votes = np.zeros((len(variables), ids.shape[1]))
    np.add.at(votes, (least_varying[train], fixed[train]), 1)
    factor_of_variable = votes.argmax(1)
    return float(np.mean(factor_of_variable[least_varying[test]] == fixed[test]))


def _rows_with_one_value(ids: np.ndarray, fixed: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """For each of the `fixed` factors [V], images that share the value of a random one; [V, 64]."""
    known_values = []
    rows_by_value = []
    for column in ids.T:
        known_values.append(column[column != UNKNOWN])
        rows_by_value.append([np.flatnonzero(column == value) for value in range(column.max() + 1)])
    known_counts = (ids != UNKNOWN).sum(0)
    positions = generator.integers(known_counts[fixed])
    rows = []
    for factor, position in zip(fixed, positions, strict=True):
        value = known_values[factor][position]
        rows.append(generator.choice(rows_by_value[factor][value], _IMAGES_PER_VOTE))
    return np.stack(rows)


def _tasks(ids: np.ndarray, seed: int) -> Iterator[_Task]:
    for index, factor in enumerate(ids.T):
        rows = np.flatnonzero(factor != UNKNOWN)
        train, test = arrays.held_out(len(rows), seed)
        if np.ptp(factor[rows[train]]) == 0:
            raise InputError(f"Factor {index} differs in too few images to fit a predictor. Use more, or remove it.")
        yield _Task(factor, rows[train], rows[test])


def _read(
    factors: ArrayLike, style_mean: ArrayLike, class_ids: ArrayLike | None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The factors [N, M], and each variable as columns: [N, 1] for a dimension, one-hot for a head."""
    mean = arrays.columns("style_mean", style_mean).astype(float)
    heads = [] if class_ids is None else list(arrays.categories("class_ids", class_ids, len(mean)).T)
    variables = [arrays.one_hot(head) for head in heads] + [column[:, None] for column in mean.T]
    if len(variables) < 2:
        raise InputError("A disentanglement score compares latent variables, and there is only one.")
    return known_factors.as_ids(factors, len(mean)), variables
