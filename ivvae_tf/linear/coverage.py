"""Finds the images that lie far from every label, for which an error measured elsewhere does not speak."""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from ivvae_tf.linear.learner import Learner, can_learn
from ivvae_tf.linear.space import Graph

# By chance this share of the images is called far: those with fewer labels around them than all but it of the labelled.
_BY_CHANCE = 0.1
_STEPS, _MOST_LABELS, _MOST_IMAGES = 8, 500, 5000
_SIZEABLE, _STANDARD_ERRORS, _WARY = 0.3, 5, 0.4


def far(learner: Learner, labels: np.ndarray, is_wary: bool = False) -> np.ndarray:
    """Marks the far ones among N images, if they are a sizeable part and too many for chance; else none.

    Each label is spread over the graph of neighbours. `labels` are class ids [N], with -1 for none. With
    `is_wary`, fewer are enough.
    """
    marks, order = np.zeros(len(labels), bool), np.random.default_rng(0).permutation(len(labels))
    # The learner's own sample of a large set would miss most labels.
    rows = np.union1d(order[:_MOST_IMAGES], order[labels[order] >= 0][:_MOST_LABELS])
    ids, is_whole = labels[rows], len(rows) == len(labels)
    known = np.random.default_rng(0).permutation(np.flatnonzero(ids >= 0))[:_MOST_LABELS]
    if not can_learn(ids[known]) or (ids >= 0).all():
        return marks
    graph = learner.space.graph if is_whole else Graph.of(learner.points[rows])
    # People label a rare class as often as a common one, so a label weighs as much as the images that it stands for.
    guesses = learner.completed(labels)[rows]
    reach = np.zeros((len(ids), len(known)), np.float32)
    reach[known, np.arange(len(known))] = np.bincount(guesses)[ids[known]] / np.bincount(ids[known])[ids[known]]
    for _ in range(_STEPS):
        reach = (reach + graph.averaging @ reach) / 2
    reach[known, np.arange(len(known))] = 0
    nearness = reach.sum(1)
    is_far = (nearness < np.quantile(nearness[known], _BY_CHANCE)) & (ids < 0)
    noise = np.sqrt(_BY_CHANCE * (1 - _BY_CHANCE) / len(known))
    if is_far.mean() < _BY_CHANCE + max(_SIZEABLE - _BY_CHANCE, _STANDARD_ERRORS * noise) * (_WARY if is_wary else 1):
        return marks
    return (
        is_far if is_whole else is_far[pairwise_distances_argmin(learner.points, learner.points[rows])] & (labels < 0)
    )
