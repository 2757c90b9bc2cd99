"""Folds for cross-validation that keep related images together."""

import numpy as np

NO_FOLD = -1


def assign_folds(labels: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Each image's fold [N], from its class id [N] and its group [N]. The folds are stratified by class.

    An image without a label is in `NO_FOLD`. So is a class's only group, which nothing else could predict.
    """
    rows = np.flatnonzero(labels >= 0)
    units, unit_of_row = np.unique(np.stack([labels[rows], groups[rows]], 1), axis=0, return_inverse=True)
    unit_classes = units[:, 0]
    rank_in_class = np.arange(len(units)) - np.searchsorted(unit_classes, unit_classes)
    has_others = np.bincount(unit_classes)[unit_classes] > 1
    folds = np.full(len(labels), NO_FOLD)
    folds[rows] = np.where(has_others, rank_in_class % count, NO_FOLD)[unit_of_row.ravel()]
    return folds
