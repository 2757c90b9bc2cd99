"""Label errors: ranks labels by how likely they are to be wrong."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from ivvae_tf.analysis import checks
from ivvae_tf.core.errors import check_integer
from ivvae_tf.probe.propagation import can_learn, leave_one_out_scores
from ivvae_tf.probe.space import FeatureSpace

# Spreads the doubts over 0-1. It changes neither their order nor which are above one half.
_LOGIT_SCALE = 8.0


class Doubts(NamedTuple):
    """Labelled `rows` [K], the likeliest other class of each, and a `doubt` from 0 to 1.

    Above one half, the other class is likelier than the label.
    """

    rows: np.ndarray
    classes: np.ndarray
    doubt: np.ndarray


def doubts(features: Any, labels: Any, classes: int, count: int) -> Doubts:
    """Up to `count` likely label errors, the likeliest first. Each label is judged by a regression on all the others.

    Args:
        features: [N, F], such as a backbone's features. A run's own class probabilities have seen the labels.
        labels: class ids [N], with -1 where there is none. With fewer than two classes in use, none is doubted.
        classes: the number of classes.
        count: how many labels to return.
    """
    features = checks.features(features)
    labels = checks.labels(labels, [classes], len(features))[:, 0]
    return find_label_errors(FeatureSpace.build(features), labels, check_integer("count", count, 0))


def find_label_errors(
    space: FeatureSpace,
    labels: np.ndarray,
    count: int,
    held_out: np.ndarray | bool = False,
    groups: np.ndarray | None = None,
) -> Doubts:
    """As `doubts`, in a probe's feature space.

    The labels that are `held_out` [N] for testing neither judge nor are judged. To correct only those that the
    features dispute would flatter the error. Nor does a label vouch for a related image, which shares its number
    in `groups` [N].
    """
    labels = np.where(held_out, -1, labels)
    if not can_learn(labels):
        return Doubts(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
    rows = np.flatnonzero(labels >= 0)
    seen, among_seen = np.unique(labels[rows], return_inverse=True)
    scores = leave_one_out_scores(space, rows, among_seen, None if groups is None else groups[rows])
    positions = np.arange(len(rows))
    label_scores = scores[positions, among_seen]
    scores[positions, among_seen] = -np.inf
    doubt = scipy.special.expit(_LOGIT_SCALE * (scores.max(1) - label_scores))
    order = np.argsort(-doubt, kind="stable")[:count]
    return Doubts(rows[order], seen[scores.argmax(1)[order]], doubt[order])
