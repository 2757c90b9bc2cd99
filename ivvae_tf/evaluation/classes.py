"""Scores the answers of one class head against the labels."""

import math
from typing import Any

import numpy as np

from ivvae_tf import metrics
from ivvae_tf.core.predictions import DECIMALS
from ivvae_tf.metrics.calibration import FEWEST_LABELS

_PRECISIONS = (0.95, 0.99)
_MOST_PAIRS = 5


def class_scores(labels: np.ndarray, probs: np.ndarray, match: bool) -> dict[str, Any]:
    """The scores of one head, ready for JSON. Without any label there is only `predicted_counts`.

    Args:
        labels: class ids [N], with -1 for none.
        probs: calibrated probabilities [N, C].
        match: first match the model's classes to the labels, for a model trained without any.
    """
    classes, predicted, known = probs.shape[1], probs.argmax(1), labels >= 0
    scores: dict[str, Any] = {}
    if known.any():
        if match:
            predicted = metrics.match_classes(labels, predicted, classes)[predicted]
        counts = metrics.confusion(labels, predicted, classes)
        scores = {
            "error": metrics.error(labels, predicted),
            "error_interval": list(metrics.error_interval(labels, predicted)),
            "confusion": counts.tolist(),
            **confusion_scores(counts),
            "mean_confidence": float(probs.max(1)[known].mean()),
        }
    return scores | {"predicted_counts": np.bincount(predicted, minlength=classes).tolist()}


def confusion_scores(counts: np.ndarray) -> dict[str, Any]:
    """What follows from counts [C, C] with a row for each true class. A share of no images is None."""

    def shares(totals: np.ndarray) -> list[float | None]:
        return [float(right / total) if total else None for right, total in zip(np.diag(counts), totals, strict=True)]

    mistakes = counts - np.diag(np.diag(counts))
    worst = np.column_stack(np.unravel_index(np.argsort(-mistakes, None, kind="stable")[:_MOST_PAIRS], counts.shape))
    return {
        "majority_error": float((counts.sum() - counts.sum(1).max()) / counts.sum()),
        "class_precision": shares(counts.sum(0)),
        "class_recall": shares(counts.sum(1)),
        "confused_pairs": [
            {"true": true, "predicted": predicted, "images": int(mistakes[true, predicted])}
            for true, predicted in worst.tolist()
            if mistakes[true, predicted]
        ],
    }


def confidence_needed(
    labels: np.ndarray, probs: np.ndarray, other_labels: np.ndarray, other_probs: np.ndarray
) -> list[dict[str, Any]]:
    """For each precision, a threshold on the confidence that is chosen on other images and measured on these.

    Args:
        labels: class ids [N] of the test images, with -1 for none.
        probs: their calibrated probabilities [N, C].
        other_labels: class ids [M] that are neither learnt from nor tested on, with -1 for none.
        other_probs: theirs, [M, C].

    Returns:
        Each `target`; the `fewest` other labels that could show it; how many it was `chosen_on`; the threshold
        `confidence`, or None; and the test `images` of the `labelled` ones that reach it. If any do, their
        `precision` and its 95% `precision_interval` follow.
    """
    (confidence, is_right), others, found = _judged(labels, probs), _judged(other_labels, other_probs), []
    for target in _PRECISIONS:
        fewest = max(round(1 / (1 - target)), FEWEST_LABELS)
        threshold = _threshold(*others, target) if len(others[0]) >= fewest else None
        kept = is_right[confidence >= (np.inf if threshold is None else threshold)]
        needed = {"target": target, "fewest": fewest, "chosen_on": len(others[0]), "confidence": threshold}
        found.append(needed | {"labelled": len(confidence), "images": len(kept)} | _precision(kept))
    return found


def _judged(labels: np.ndarray, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The confidence of each labelled image, and whether its answer is right."""
    known = labels >= 0
    # Rounded as in the tables, so that filtering one by a threshold gives the count stated.
    return probs.max(1)[known].astype(float).round(DECIMALS), (probs.argmax(1) == labels)[known]


def _threshold(confidence: np.ndarray, is_right: np.ndarray, target: float) -> float | None:
    """The lowest confidence from which the share `target` would be right even with one mistake more.

    Without that allowance the search would stop wherever luck ran best, and new images would fall short.
    """
    # A threshold cannot part images of equal confidence.
    negated, level_of = np.unique(-confidence, return_inverse=True)
    levels, images, right = -negated, np.bincount(level_of).cumsum(), np.bincount(level_of, is_right).cumsum()
    enough = np.flatnonzero((right - 1) / images >= target)
    return _shortest_between(np.append(levels, -1)[enough[-1] + 1], levels[enough[-1]]) if len(enough) else None


def _precision(is_right: np.ndarray) -> dict[str, Any]:
    if not len(is_right):
        return {}
    least_error, most_error = metrics.error_interval(np.ones(len(is_right)), is_right.astype(int))
    return {"precision": float(is_right.mean()), "precision_interval": [1 - most_error, 1 - least_error]}


def _shortest_between(low: float, high: float) -> float:
    """A number above `low` and at most `high`, with few decimals."""
    candidates = (math.floor(high * 10**decimals) / 10**decimals for decimals in range(2, DECIMALS))
    return next((candidate for candidate in candidates if low < candidate <= high), float(high))
