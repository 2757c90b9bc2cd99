"""Ranks labels by how likely they are to be wrong."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from ivvae_tf.core.errors import check_integer
from ivvae_tf.labelling import checks
from ivvae_tf.linear.learner import Learner, can_learn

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
    """Up to `count` labels, the likeliest wrong first. Each is judged by a regression on all the others.

    Args:
        features: [N, F], such as a backbone's features. A run's own class probabilities have seen the labels.
        labels: class ids [N], with -1 where there is none. With fewer than two classes in use, none is doubted.
        classes: the number of classes.
        count: how many labels to return.
    """
    features = checks.features(features)
    labels, count = checks.labels(labels, [classes], len(features))[:, 0], check_integer("count", count, 0)
    return judged(Learner(features), labels, count)


def judged(learner: Learner, labels: np.ndarray, count: int, reserved: np.ndarray | bool = False) -> Doubts:
    """As `doubts`, with a learner that is at hand.

    The labels that are `reserved` [N] for testing neither judge nor are judged. To correct only those that the
    features dispute would flatter the error.
    """
    labels = np.where(reserved, -1, labels)
    if not can_learn(labels):
        return Doubts(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
    rows = np.flatnonzero(labels >= 0)
    seen, ids = np.unique(labels[rows], return_inverse=True)
    scores, positions = learner.left_out_scores(rows, ids), np.arange(len(rows))
    own = scores[positions, ids]
    scores[positions, ids] = -np.inf
    doubt = scipy.special.expit(_LOGIT_SCALE * (scores.max(1) - own))
    order = np.argsort(-doubt, kind="stable")[:count]
    return Doubts(rows[order], seen[scores.argmax(1)[order]], doubt[order])
