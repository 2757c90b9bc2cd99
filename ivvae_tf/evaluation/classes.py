"""Scores the predictions of one class head against the labels. Every interval goes by group."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ivvae_tf import metrics
from ivvae_tf.metrics.intervals import bootstrap_interval, margins_of_mean, share_interval

_MAX_CONFUSED_PAIRS = 5

# From how many images of each class are right, are labelled with it, and are predicted as it; all [C].
_Score = Callable[[np.ndarray, np.ndarray, np.ndarray], float]


def class_scores(
    labels: np.ndarray, probs: np.ndarray, match: bool, groups: np.ndarray | None = None
) -> dict[str, Any]:
    """The scores of one head, ready for JSON. Without any label there is only `predicted_counts`.

    Args:
        labels: class ids [N], with -1 for none.
        probs: calibrated probabilities [N, C].
        match: first match the model's classes to the labels, for a model trained without any.
        groups: a number [N] that related images share.
    """
    class_count = probs.shape[1]
    predicted = probs.argmax(1)
    is_labelled = labels >= 0
    scores: dict[str, Any] = {}
    if is_labelled.any():
        if match:
            predicted = metrics.match_classes(labels, predicted, class_count)[predicted]
        groups = np.arange(len(labels)) if groups is None else groups
        scores = _labelled_scores(labels[is_labelled], predicted[is_labelled], groups[is_labelled], class_count)
        scores["mean_confidence"] = float(probs.max(1)[is_labelled].mean())
    return scores | {"predicted_counts": np.bincount(predicted, minlength=class_count).tolist()}


def confusion_scores(counts: np.ndarray) -> dict[str, Any]:
    """What follows from counts [C, C] with a row for each true class. A share of no images is None."""
    right = np.diag(counts)

    def shares_of(totals: np.ndarray) -> list[float | None]:
        return [float(count / total) if total else None for count, total in zip(right, totals, strict=True)]

    mistakes = counts - np.diag(right)
    pairs = []
    for cell in np.argsort(-mistakes, None, kind="stable")[:_MAX_CONFUSED_PAIRS].tolist():
        true, predicted = divmod(cell, len(counts))
        if mistakes[true, predicted]:
            pairs.append({"true": true, "predicted": predicted, "images": int(mistakes[true, predicted])})
    return {
        "balanced_error": _balanced_error(right, counts.sum(1), counts.sum(0)),
        "macro_f1": _macro_f1(right, counts.sum(1), counts.sum(0)),
        "majority_error": float((counts.sum() - counts.sum(1).max()) / counts.sum()),
        "class_precision": shares_of(counts.sum(0)),
        "class_recall": shares_of(counts.sum(1)),
        "confused_pairs": pairs,
    }


def _labelled_scores(labels: np.ndarray, predicted: np.ndarray, groups: np.ndarray, class_count: int) -> dict[str, Any]:
    counts = metrics.confusion(labels, predicted, class_count)
    is_right = labels == predicted
    error_interval = share_interval(~is_right, groups)

    recalls = []
    recall_intervals: list[list[float] | None] = [None] * class_count
    for class_id in np.unique(labels):
        rows = labels == class_id
        recalls.append(is_right[rows].mean())
        recall_intervals[class_id] = list(share_interval(is_right[rows], groups[rows]))
    # The bootstrap alone would be certain of a rare class that happens to show no mistake.
    worse, better = margins_of_mean(recalls, [interval for interval in recall_intervals if interval])

    def interval_of(score: _Score, below: float, above: float) -> list[float]:
        def of_weights(weights: np.ndarray) -> float:
            right = np.bincount(labels, weights * is_right, class_count)
            return score(right, np.bincount(labels, weights, class_count), np.bincount(predicted, weights, class_count))

        value = of_weights(np.ones(len(labels)))
        low, high = bootstrap_interval(of_weights, groups)
        return [max(min(low, value - below), 0.0), min(max(high, value + above), 1.0)]

    return {
        "error": float(np.mean(~is_right)),
        "error_interval": list(error_interval),
        "groups": len(np.unique(groups)),
        "confusion": counts.tolist(),
        **confusion_scores(counts),
        "balanced_error_interval": interval_of(_balanced_error, better, worse),
        "macro_f1_interval": interval_of(_macro_f1, worse, better),
        "class_recall_interval": recall_intervals,
    }


def _balanced_error(right: np.ndarray, labelled: np.ndarray, predicted: np.ndarray) -> float:
    """Over the classes that have labels."""
    return float(1 - np.mean(right[labelled > 0] / labelled[labelled > 0]))


def _macro_f1(right: np.ndarray, labelled: np.ndarray, predicted: np.ndarray) -> float:
    """Over the classes that are labelled or predicted, as in scikit-learn."""
    totals = labelled + predicted
    return float(np.mean(2 * right[totals > 0] / totals[totals > 0]))
