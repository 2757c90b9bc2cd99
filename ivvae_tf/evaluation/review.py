"""Measures `needs_review` on labelled images: what passes with a wrong class, and what goes to a person."""

import dataclasses
from typing import Any

import numpy as np

from ivvae_tf.core.decision import groups_needed
from ivvae_tf.core.predictions import Predictions
from ivvae_tf.metrics.intervals import share_interval

_CURVE = (0.0, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)


def review_scores(predictions: Predictions, head: int, labels: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """One head's, from class ids [N] with -1 for none. `docs/decisions.md` defines each."""
    decision = predictions.decision
    class_count = predictions.logits[head].shape[1]
    scores: dict[str, Any] = {
        "min_recall": decision.min_recall,
        "labels_needed": groups_needed(decision.min_recall),
        "class_labels": [margins.groups for margins in decision.head_margins(head, class_count)],
    }
    rows = np.flatnonzero(labels >= 0)
    if not len(rows):
        return scores
    predictions = predictions[rows]
    labels = labels[rows]
    passed_wrongly = _passed_wrongly(predictions, head, labels)
    classes: list[dict[str, Any] | None] = [None] * class_count
    for class_id in np.unique(labels):
        is_own = labels == class_id
        classes[class_id] = {
            "passed_wrongly": float(passed_wrongly[is_own].mean()),
            "passed_wrongly_interval": list(share_interval(passed_wrongly[is_own], groups[rows][is_own])),
            "reviewed": float(predictions.needs_review[is_own].mean()),
        }
    curve = []
    for min_recall in sorted({*_CURVE, decision.min_recall}):
        other = dataclasses.replace(predictions, decision=decision.with_min_recall(min_recall))
        curve.append({"min_recall": min_recall} | _totals(other, head, labels))
    out_of_distribution = predictions.novelty > (np.inf if decision.novelty_limit is None else decision.novelty_limit)
    details = {"out_of_distribution": float(out_of_distribution.mean()), "classes": classes, "curve": curve}
    return scores | _totals(predictions, head, labels) | details


def _passed_wrongly(predictions: Predictions, head: int, labels: np.ndarray) -> np.ndarray:
    return (predictions.classes[:, head] != labels) & ~predictions.needs_review


def _totals(predictions: Predictions, head: int, labels: np.ndarray) -> dict[str, float]:
    """The share of all images that is `reviewed`, and the mean over the classes of the share `passed_wrongly`."""
    passed_wrongly = _passed_wrongly(predictions, head, labels)
    by_class = [passed_wrongly[labels == class_id].mean() for class_id in np.unique(labels)]
    return {"reviewed": float(predictions.needs_review.mean()), "passed_wrongly": float(np.mean(by_class))}
