"""Scores a run's model on its test split: what `metrics.json` holds under `test`."""

from typing import Any

from ivvae_tf import evaluation
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config.schema import Config
from ivvae_tf.data.split_names import TEST
from ivvae_tf.data.table import ImageTable
from ivvae_tf.evaluation.classes import class_scores
from ivvae_tf.evaluation.scores import merge_heads
from ivvae_tf.runs.results.baselines import baseline_scores
from ivvae_tf.runs.results.measured_factors import measured_factor_scores
from ivvae_tf.runs.results.swaps import swap_scores
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import with_predictions


def score_model(config: Config, model: IVVAE, table: ImageTable) -> dict[str, Any]:
    test = table.split_or_sample(TEST)
    has_labels = bool((table.training_labels >= 0).any())
    is_supervised = bool(table.is_taught.any())
    score = _score_classifier if config.model.classifier_only else _score_whole_model
    scores = score(config, model, table, is_supervised)
    if has_labels and test.is_labelled.any():
        scores |= baseline_scores(config, model, table)
    return scores


def _score_classifier(config: Config, model: IVVAE, table: ImageTable, is_supervised: bool) -> dict[str, Any]:
    test = with_predictions(model, table.split_or_sample(TEST))
    by_head = {}
    for index, head in enumerate(model.latents.heads):
        by_head[head] = class_scores(
            test.labels[:, index], test.predicted.probs[index], not is_supervised, test.fold_groups
        )
    return {"images": len(test), **merge_heads(by_head), "classes_matched": not is_supervised}


def _score_whole_model(config: Config, model: IVVAE, table: ImageTable, is_supervised: bool) -> dict[str, Any]:
    test = table.split_or_sample(TEST)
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
        groups=test.fold_groups,
        seed=config.seed,
    )
    if test.measured:
        scores |= measured_factor_scores(config, model, table)
    return scores | swap_scores(model, table, with_classifier=config.evaluation.swap and is_supervised)
