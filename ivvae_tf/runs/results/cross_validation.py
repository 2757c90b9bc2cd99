"""Cross-validation by group. Each fold's classifier is fitted from the start, and never sees that fold's images."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config.schema import Config
from ivvae_tf.core.progress import progress_bar
from ivvae_tf.data.labels import UNLABELLED, split_by_head
from ivvae_tf.data.split_names import TEST, TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.evaluation.classes import class_scores
from ivvae_tf.evaluation.scores import merge_heads
from ivvae_tf.probe.folds import NO_FOLD, assign_folds_of_heads
from ivvae_tf.probe.probe import Probe
from ivvae_tf.training.building import build_model
from ivvae_tf.training.finetuning.search import finetune
from ivvae_tf.training.run_batches import total_steps, training_batches
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.decision_fitting import calibrated_logits
from ivvae_tf.vae.predicting import predict


def cross_validate(
    config: Config, model: IVVAE, table: ImageTable, fold_count: int, sets_views: bool
) -> dict[str, Any]:
    """What `metrics.json` holds under `cross_validation`. With `sets_views`, the user has given the fusion weights."""
    if not sets_views and config.model.views != "fixed":
        # Weights that the labels chose must be chosen again without the hidden ones.
        config = config.changed(model=config.model.changed(views="auto"))
    table = _pool(table, config)
    real_labels = np.where(table.is_real[:, None], table.training_labels, UNLABELLED)
    folds = assign_folds_of_heads(real_labels, table.fold_groups, fold_count, config.seed)
    logits = [np.zeros((len(table), size), np.float32) for size in table.class_sizes]
    for fold in progress_bar(np.unique(folds[folds != NO_FOLD]), desc="Cross-validating", unit="fold"):
        is_hidden = np.isin(table.fold_groups, table.fold_groups[folds == fold])
        hidden_labels = np.where(is_hidden[:, None], UNLABELLED, table.training_labels)
        fold_table = table.replace(split=np.where(is_hidden, TEST, TRAIN), drawn_labels=hidden_labels)
        predict_fold = _predict_by_network if model.extractor is None else _predict_by_probe
        for index, fold_logits in enumerate(predict_fold(config, model, fold_table.sorted_by_split())):
            logits[index][is_hidden] = fold_logits

    by_head = {}
    for index, head in enumerate(model.latents.heads):
        labels = np.where(folds != NO_FOLD, table.training_labels[:, index], UNLABELLED)
        probs = special.softmax(calibrated_logits(model, index, logits[index]), 1)
        by_head[head] = class_scores(labels[labels >= 0], probs[labels >= 0], False, table.fold_groups[labels >= 0])
    counts = {"folds": len(np.unique(folds[folds != NO_FOLD])), "images": int(np.sum(folds != NO_FOLD))}
    return counts | merge_heads(by_head)


def _pool(table: ImageTable, config: Config) -> ImageTable:
    """The training images, and those that were held out from the user's labels. A given test split stays out."""
    has_label_budget = config.data.labels_per_class is not None or config.data.label_fraction < 1
    # A copy for each fold would not fit in memory.
    table = table.replace(features=None, tuned_logits=None, predictions=None)
    if table.info.held_out and not has_label_budget:
        return table.replace(drawn_labels=table.labels)
    return table.in_split(TRAIN)


def _predict_by_probe(config: Config, model: IVVAE, table: ImageTable) -> list[np.ndarray]:
    """Each head's logits for the test split. If the model is fine-tuned, the fold is too."""
    assert model.extractor is not None
    if len(table.info.site_names) < 2:
        # The fold has hidden all the other sites.
        table = table.with_info(site_names=())
    fusion = None if config.model.views == "auto" else model.extractor.fusion
    probe = Probe.fit(model.extractor(table.originals), table, fusion, seed=config.seed)
    assert probe.table_features is not None
    test = table.rows_of_split(TEST)
    logits = probe.logits(probe.table_features[test], table.site_ids[test])
    if not model.tuned_classifiers:
        return logits

    train = table.replace(features=probe.table_features).in_split(TRAIN)
    extractor, outcome = finetune(config, train, model.extractor.replace(fusion=probe.fusion, tuned=()), probe)
    if not outcome.is_tuned:
        return logits
    blended = outcome.probe_share * np.hstack(logits) + extractor.tuned_logits(table.take(test).originals)
    return split_by_head(blended, table.class_sizes)


def _predict_by_network(config: Config, model: IVVAE, table: ImageTable) -> list[np.ndarray]:
    """The same, from a whole training without a backbone."""
    fold_model = build_model(config, table)
    train_step = tf.function(fold_model.train_step, autograph=False)
    for batch in training_batches(table, config).dataset.take(total_steps(table, config)):
        train_step(batch)
    return list(predict(fold_model, ImageBatch.from_table(table.in_split(TEST)), with_novelty=False).logits)
