"""Scores a run's model on its test split: what `metrics.json` holds under `test`."""

from typing import Any

from ivvae_tf import evaluation
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config.schema import Config
from ivvae_tf.data.split_names import TEST
from ivvae_tf.data.table import ImageTable
from ivvae_tf.runs.results.baselines import baseline_scores
from ivvae_tf.runs.results.measured_factors import measured_factor_scores
from ivvae_tf.runs.results.swaps import swap_scores
from ivvae_tf.vae import IVVAE


def score_model(config: Config, model: IVVAE, table: ImageTable) -> dict[str, Any]:
    test = table.in_split(TEST)
    is_supervised = bool((table.training_labels >= 0).any())
    heads = test.info.head_factors.values()
    style_factors = {name: values for name, values in test.factors.items() if name not in heads}
    # Scores of known factors need every factor of every image.
    is_complete = all((values >= 0).all() for values in style_factors.values())
    scores = evaluation.evaluate(
        model,
        ImageBatch.from_table(test),
        test.labels,
        style_factors if is_complete and not test.measured else None,
        match_classes=not is_supervised,
        seed=config.seed,
    )
    if test.measured:
        scores |= measured_factor_scores(config, model, table)
    scores |= swap_scores(model, table, with_judge=config.evaluation.swap and is_supervised)
    if is_supervised and (test.labels >= 0).any():
        scores |= baseline_scores(config, model, table)
    return scores
