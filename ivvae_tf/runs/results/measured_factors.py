"""Disentanglement scores against the factors in a user's own table."""

import warnings
from typing import Any

import numpy as np
from scipy import special

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config.schema import Config
from ivvae_tf.data.known_factors import scaled_factors
from ivvae_tf.data.split_names import TEST, TRAIN, VALIDATION
from ivvae_tf.data.table import ImageTable
from ivvae_tf.evaluation.factors import factor_scores
from ivvae_tf.training.run_batches import style_targets
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict

_MIN_UNCOMMON_VALUES = 10
_MAX_IMAGES_A_SPLIT = 10_000


def measured_factor_scores(config: Config, model: IVVAE, table: ImageTable) -> dict[str, Any]:
    """Over all images whose factors training has not seen, since a user's test split is often small."""
    rows = _scored_rows(config, table)
    if not len(rows):
        return {}
    factors = {}
    for name, values in scaled_factors(table).items():
        if name in table.measured and _count_uncommon(values[rows]) >= _MIN_UNCOMMON_VALUES:
            factors[name] = values[rows]
    for name in sorted(table.measured.keys() - factors.keys()):
        warnings.warn(
            f"The factor {name!r} is not scored: fewer than {_MIN_UNCOMMON_VALUES} of the values that training has "
            "not seen differ from the commonest one.",
            stacklevel=2,
        )
    if not factors:
        return {}
    scored = table.take(rows)
    predictions = predict(model, ImageBatch.from_table(scored), with_novelty=False)
    labels = np.where((scored.split == TRAIN)[:, None], -1, scored.labels)
    # The information is that of the class code, which calibration does not change.
    probs = [special.softmax(logits, 1) for logits in predictions.logits]
    return factor_scores(
        model.latents, labels, factors, probs, predictions.style_mean, predictions.style_stddev, config.seed
    )


def _scored_rows(config: Config, table: ImageTable) -> np.ndarray:
    is_scored = np.isfinite(list(table.measured.values())).max(0)
    targets = style_targets(table, config)
    if targets is not None:
        is_scored[table.rows_of_split(TRAIN)] &= (targets < 0).all(1)
    samples = []
    for split in (TRAIN, VALIDATION, TEST):
        rows = np.flatnonzero(is_scored & (table.split == split))
        samples.append(np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_IMAGES_A_SPLIT]))
    return np.concatenate(samples)


def _count_uncommon(values: np.ndarray) -> int:
    """How many differ from the commonest value."""
    _, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return int(counts.sum() - counts.max(initial=0))
