"""Confidence thresholds at which the accepted predictions reach a target accuracy."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ivvae_tf.core.predictions import DECIMALS
from ivvae_tf.metrics.calibration import FEWEST_LABELS
from ivvae_tf.metrics.intervals import share_interval

_TARGETS = (0.95, 0.99)


class Outcomes(NamedTuple):
    """For K labelled images: the `confidence`, whether the prediction `is_right`, and their `groups`; each [K]."""

    confidence: np.ndarray
    is_right: np.ndarray
    groups: np.ndarray

    @classmethod
    def measure(cls, labels: np.ndarray, probs: np.ndarray, groups: np.ndarray | None = None) -> Self:
        """From class ids [N] with -1 for none, and calibrated probabilities [N, C]."""
        rows = np.flatnonzero(labels >= 0)
        # Rounded as in the tables, so that filtering one by a threshold gives the count stated.
        confidence = probs[rows].max(1).astype(float).round(DECIMALS)
        return cls(confidence, probs[rows].argmax(1) == labels[rows], rows if groups is None else groups[rows])


def confidence_needed(tested: Outcomes, unseen: Outcomes) -> list[dict[str, Any]]:
    """For each target, a threshold that is chosen on `unseen` images and measured on the `tested` ones.

    Returns:
        Each `target`; the `fewest` unrelated labels that could show it; how many it was `chosen_on`; the threshold
        `confidence`, or None; and the test `images` of the `labelled` ones that reach it. If any do, their
        `precision` and its 95% `precision_interval` follow.
    """
    group_count = len(np.unique(unseen.groups))
    results = []
    for target in _TARGETS:
        fewest = max(round(1 / (1 - target)), FEWEST_LABELS)
        threshold = _lowest_threshold(unseen, target) if group_count >= fewest else None
        is_accepted = tested.confidence >= (np.inf if threshold is None else threshold)
        result: dict[str, Any] = {"target": target, "fewest": fewest, "chosen_on": group_count, "confidence": threshold}
        result |= {"labelled": len(is_accepted), "images": int(is_accepted.sum())}
        if is_accepted.any():
            result["precision"] = float(tested.is_right[is_accepted].mean())
            result["precision_interval"] = list(
                share_interval(tested.is_right[is_accepted], tested.groups[is_accepted])
            )
        results.append(result)
    return results


def _lowest_threshold(unseen: Outcomes, target: float) -> float | None:
    """The lowest confidence from which the share `target` would be right even with one wrong group more.

    Without that allowance the search would stop wherever luck ran best, and new images would fall short.
    """
    allowance = len(unseen.groups) / len(np.unique(unseen.groups))
    # A threshold cannot part images of equal confidence.
    negated, level_of_row = np.unique(-unseen.confidence, return_inverse=True)
    levels = -negated
    accepted = np.bincount(level_of_row).cumsum()
    right = np.bincount(level_of_row, unseen.is_right).cumsum()
    enough = np.flatnonzero((right - allowance) / accepted >= target)
    if not len(enough):
        return None
    next_lower = np.append(levels, -1)[enough[-1] + 1]
    return _shortest_between(next_lower, levels[enough[-1]])


def _shortest_between(low: float, high: float) -> float:
    """A number above `low` and at most `high`, with few decimals."""
    candidates = (math.floor(high * 10**decimals) / 10**decimals for decimals in range(2, DECIMALS))
    return next((candidate for candidate in candidates if low < candidate <= high), float(high))
