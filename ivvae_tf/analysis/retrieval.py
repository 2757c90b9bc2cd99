"""Retrieval: finds images of a class or of a style in a table that has predictions."""

from collections.abc import Sequence

import numpy as np

from ivvae_tf.core.predictions import Predictions
from ivvae_tf.data.table import ImageTable
from ivvae_tf.figures.pictures import ClassChoice

_SURE_CONFIDENCE = 0.95


def best_known_classes(table: ImageTable) -> np.ndarray:
    """Each image's label, or without one its predicted class; [N, heads]."""
    return np.where(table.user_labels >= 0, table.user_labels, table.predicted.classes)


def has_classes(table: ImageTable, class_ids: np.ndarray) -> np.ndarray:
    """Whether each image has these `class_ids` [heads], where -1 is any; bool [N]."""
    return ((best_known_classes(table) == class_ids) | (class_ids < 0)).all(1)


def sure_rows(table: ImageTable, class_ids: np.ndarray) -> np.ndarray:
    """The training images that surely have these `class_ids`. An unsure one may be wrong, and be shown as right."""
    rows = np.flatnonzero(has_classes(table, class_ids) & table.learnable)
    if not len(rows):
        return rows
    by_head = np.where(table.user_labels[rows] >= 0, 1, table.predicted.confidence[rows])
    confidence = by_head[:, class_ids >= 0].min(1)
    # The surer half, or of an unsure class the surest quarter.
    least = min(max(np.median(confidence), _SURE_CONFIDENCE), np.quantile(confidence, 0.75))
    return rows[confidence >= least]


def nearest_styles(table: ImageTable, queries: Predictions, choices: Sequence[ClassChoice]) -> dict[str, np.ndarray]:
    """By class name, the row of the training photo whose style is nearest to that of each of the `queries`."""
    nearest = {}
    for choice in choices:
        rows = sure_rows(table, choice.ids)
        if len(rows):
            distances = np.linalg.norm(table.predicted.style_mean[rows] - queries.style_mean[:, None], axis=-1)
            nearest[choice.name] = rows[distances.argmin(1)]
    return nearest


def learnt_classes(table: ImageTable) -> dict[str, np.ndarray]:
    """By head, the ids of the classes that a label has taught, or that the model sees in some image."""
    learnt = {}
    for index, (head, names) in enumerate(table.class_names.items()):
        class_ids = table.training_labels[:, index]
        if table.predictions is not None:
            class_ids = np.append(class_ids, table.predicted.classes[table.learnable, index])
        learnt[head] = np.unique(class_ids[class_ids >= 0]) if (class_ids >= 0).any() else np.arange(len(names))
    return learnt


def example_rows(table: ImageTable, count: int = 10) -> np.ndarray:
    """The first images, taken from each class in turn."""
    class_ids = table.labels[:, 0]
    rows = np.flatnonzero(class_ids >= 0) if (class_ids >= 0).any() else np.arange(len(table))
    turns: list[tuple[int, int]] = []
    for class_id in np.unique(class_ids[rows])[:count]:
        turns += enumerate(np.flatnonzero(class_ids == class_id)[:count])
    return np.array([row for _, row in sorted(turns, key=lambda turn: turn[0])][:count])
