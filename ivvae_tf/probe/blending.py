"""Blends two classifiers by their cross-validated logits, and tests whether the blend is better beyond chance."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

_SHARES = np.linspace(0, 1, 11)
_LOG_TEMPERATURES = (-2.0, 3.0)
# One wrong label must not decide, so each is taken to be random with this probability.
_LABEL_NOISE = 0.02
_MIN_STANDARD_ERRORS = 1.5
# Saving a smaller share of the mistakes would not be worth a slower model.
_MIN_RELATIVE_GAIN = 0.05
# Mistakes are counted with much noise, so a loss that falls to this share needs only about as few of them.
_LARGE_GAIN_LOSS_RATIO = 0.9
_EPSILON = 1e-12


class Blend(NamedTuple):
    """The newcomer's `share` of the logits, and whether that `pays`."""

    share: float
    pays: bool


class Comparison(NamedTuple):
    """One classifier's log loss and mistakes over another's, and by how many `standard_errors` its loss is lower."""

    loss_ratio: float
    mistake_ratio: float
    standard_errors: float


def mix(current: np.ndarray, newcomer: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    return (1 - share) * current + share * newcomer


def choose_blend(current: np.ndarray, newcomer: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Blend:
    """The share with the lowest log loss, from two classifiers' logits [K, C] for `labels` [K] that neither has seen.

    It pays if the loss falls beyond the noise between `groups` [K], and either it or the mistakes fall by much.
    """
    if len(np.unique(groups)) < 2:
        return Blend(0.0, False)
    losses = np.array([_calibrated_losses(mix(current, newcomer, share), labels) for share in _SHARES])
    best = losses.sum(1).argmin()
    share = round(float(_SHARES[best]), 1)
    gain = compare(current, mix(current, newcomer, share), labels, groups)
    has_fewer_mistakes = gain.mistake_ratio <= 1 - _MIN_RELATIVE_GAIN
    has_far_lower_loss = gain.loss_ratio <= _LARGE_GAIN_LOSS_RATIO and gain.mistake_ratio <= 1 + _MIN_RELATIVE_GAIN
    return Blend(share, gain.standard_errors > _MIN_STANDARD_ERRORS and (has_fewer_mistakes or has_far_lower_loss))


def compare(before: np.ndarray, after: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Comparison:
    """From two classifiers' logits [K, C] for `labels` [K] that neither has seen, and their `groups` [K]."""
    if len(np.unique(groups)) < 2:
        return Comparison(1.0, 1.0, 0.0)
    losses_before = _calibrated_losses(before, labels)
    losses_after = _calibrated_losses(after, labels)
    gains = np.bincount(np.unique(groups, return_inverse=True)[1], losses_before - losses_after)
    standard_error = gains.std(ddof=1) * len(gains) ** 0.5
    mistakes_before = np.sum(before.argmax(1) != labels)
    mistakes_after = np.sum(after.argmax(1) != labels)
    return Comparison(
        loss_ratio=float(losses_after.sum() / losses_before.sum()),
        mistake_ratio=float((mistakes_after + _EPSILON) / (mistakes_before + _EPSILON)),
        standard_errors=float(gains.sum() / (standard_error + _EPSILON)),
    )


def _calibrated_losses(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's log loss [K] at the best temperature, so that a blend gains nothing by its scale alone."""

    def losses(log_temperature: float) -> np.ndarray:
        probs = special.softmax(logits / np.exp(log_temperature), 1)[np.arange(len(labels)), labels]
        return -np.log((1 - _LABEL_NOISE) * probs + _LABEL_NOISE / logits.shape[1])

    best = optimize.minimize_scalar(lambda value: losses(value).sum(), bounds=_LOG_TEMPERATURES, method="bounded")
    return losses(best.x)
