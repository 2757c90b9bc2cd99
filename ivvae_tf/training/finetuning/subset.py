"""The images that fine-tuning learns from, which have to fit in memory, and their folds."""

from typing import NamedTuple

import numpy as np

from ivvae_tf.data.table import ImageTable
from ivvae_tf.probe.folds import NO_FOLD, assign_folds_of_heads, sampling_order

FOLDS = 3
_MAX_BYTES = 600_000_000
_MAX_UNLABELLED = 500
_MAX_UNLABELLED_THUMBNAILS = 5000


class TrainingSubset(NamedTuple):
    """M `rows` of the training split, the labelled ones first. Related images share one of the `folds` [M].

    Tokens or large images are kept only of the first `affordable_count`, which include all the labelled ones.
    """

    rows: np.ndarray
    folds: np.ndarray
    affordable_count: int


def choose_subset(train: ImageTable, bytes_per_image: int, seed: int) -> TrainingSubset:
    """All labelled images and a sample of the others. If the labels are too many, the largest classes lose some."""
    capacity = _MAX_BYTES // bytes_per_image
    labels = train.training_labels
    labelled, unlabelled = sampling_order(labels, seed)
    affordable_unlabelled = min(len(unlabelled), _MAX_UNLABELLED, capacity // 4)
    labelled = labelled[: capacity - affordable_unlabelled]
    rows = np.concatenate([labelled, unlabelled[:_MAX_UNLABELLED_THUMBNAILS]])

    groups = train.fold_groups
    folds = assign_folds_of_heads(np.where(train.is_real[:, None], labels, -1), groups, FOLDS, seed)
    # An unlabelled shot of a hidden object is hidden with it.
    fold_of_group = np.full(groups.max() + 1, NO_FOLD)
    fold_of_group[groups[folds != NO_FOLD]] = folds[folds != NO_FOLD]
    return TrainingSubset(rows, fold_of_group[groups[rows]], len(labelled) + affordable_unlabelled)
