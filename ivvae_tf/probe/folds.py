"""Folds for cross-validation that keep related images together."""

import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

NO_FOLD = -1


def assign_folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Each image's fold [N], from its class id [N] and its group [N]. There are up to `count`, stratified by class.

    An image without a label is in `NO_FOLD`. So are the labels of a class with one group, which nothing could predict.
    """
    folds = np.full(len(labels), NO_FOLD)
    rows = np.flatnonzero(has_other_groups(labels, groups))
    if not len(rows):
        return folds
    count = min(count, len(np.unique(groups[rows])), np.bincount(labels[rows]).max())
    # The splitter takes groups of equal make-up in the order of their numbers.
    shuffled_groups = np.random.default_rng(seed).permutation(groups.max() + 1)[groups[rows]]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for fold, (_, members) in enumerate(StratifiedGroupKFold(count).split(rows, labels[rows], shuffled_groups)):
            folds[rows[members]] = fold
    return folds


def assign_folds_of_heads(labels: np.ndarray, groups: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """As `assign_folds`, for labels [N, heads]. An image's first label stratifies, which is as good as any."""
    first_heads = (labels >= 0).argmax(1)
    first_labels = labels[np.arange(len(labels)), first_heads]
    strata = np.where(first_labels >= 0, first_heads * (labels.max() + 1) + first_labels, -1)
    return assign_folds(strata, groups, count, seed)


def has_other_groups(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Bool [N]: whether the image has a label, and another group has that label too."""
    is_labelled = labels >= 0
    class_and_group = np.unique(np.stack([labels[is_labelled], groups[is_labelled]], 1), axis=0)
    classes, group_counts = np.unique(class_and_group[:, 0], return_counts=True)
    return np.isin(labels, classes[group_counts > 1])


def sampling_order(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows of labels [N, heads], from each class in turn, and the unlabelled ones. Both are shuffled."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    has_label = (labels[shuffled] >= 0).any(1)
    labelled = shuffled[has_label]
    return labelled[np.argsort(_places_in_class(labels[labelled]), kind="stable")], shuffled[~has_label]


def _places_in_class(labels: np.ndarray) -> np.ndarray:
    """For each row of labels [K, heads], how many equal rows come before it."""
    _, class_ids = np.unique(labels, axis=0, return_inverse=True)
    order = np.argsort(class_ids, kind="stable")
    places = np.empty(len(labels), int)
    places[order] = np.arange(len(labels)) - np.searchsorted(class_ids[order], class_ids[order])
    return places
