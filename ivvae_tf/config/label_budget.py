"""The label budget: draws the labels that a run may learn from."""

import numpy as np

from ivvae_tf.config.schema import Config
from ivvae_tf.data.labels import keep_labels
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.data.table import ImageTable


def draw_labels(table: ImageTable, config: Config) -> ImageTable:
    """The table with the config's heads, and for each a seeded, class-balanced draw of its training labels."""
    table = table.with_info(chosen_heads=config.data.heads).replace(drawn_labels=None)
    train = table.rows_of_split(TRAIN)
    drawn = table.training_labels.copy()
    for head, class_count in enumerate(table.class_sizes):
        per_class = _labels_per_class(config, int(np.sum(drawn[train, head] >= 0)), class_count)
        if per_class is not None:
            drawn[train, head] = keep_labels(drawn[train, head], per_class, (config.seed, head))
    return table.replace(drawn_labels=drawn)


def _labels_per_class(config: Config, label_count: int, class_count: int) -> int | None:
    """None keeps them all."""
    if config.data.labels_per_class is not None or config.data.label_fraction == 1:
        return config.data.labels_per_class
    even_share = config.data.label_fraction * label_count / class_count
    return max(round(even_share), 1) if even_share else 0
