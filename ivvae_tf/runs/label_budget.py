"""Draws the labels that a run may learn from."""

import numpy as np

from ivvae_tf import data
from ivvae_tf.runs.config import Config


def learnt(dataset: data.Dataset, config: Config) -> dict[str, np.ndarray]:
    """By each head's factor, the seeded, class-balanced labels [N] of the training split. Each head draws its own."""
    settings, drawn = config.data, {}
    for index, factor in enumerate(dataset.head_factors(settings.heads).values()):
        labels, per_class = dataset.train.factors[factor], settings.labels_per_class
        if per_class is None and settings.label_fraction < 1:
            even_share = settings.label_fraction * (labels >= 0).sum() / len(dataset.value_names[factor])
            per_class = max(round(even_share), 1) if even_share else 0
        drawn[factor] = labels if per_class is None else data.keep_labels(labels, per_class, (config.seed, index))
    return drawn
