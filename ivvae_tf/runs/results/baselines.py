"""The baselines that a run's error is compared with, on the same labels and the same test split."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ivvae_tf import metrics
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config.schema import Config
from ivvae_tf.core import plugins
from ivvae_tf.core.latents import Latents, head_key
from ivvae_tf.data.split_names import TEST, TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.evaluation import logistic_baseline
from ivvae_tf.training import labels_only
from ivvae_tf.training.building import build_model
from ivvae_tf.training.run_batches import total_steps, training_batches
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict

# A few labels have long been learnt by heart by then.
_MAX_LABELS_ONLY_STEPS = 3000


def baseline_scores(config: Config, model: IVVAE, table: ImageTable) -> dict[str, Any]:
    """The errors of a logistic regression, and of the linear probe or else of the encoder trained on labels alone."""
    train = table.in_split(TRAIN)
    test = table.in_split(TEST)
    train_images = ImageBatch.from_table(train)
    test_images = ImageBatch.from_table(test)
    predicted = [logistic_baseline.predict(train_images, labels, test_images) for labels in train.training_labels.T]
    scores = _errors("regression_error", model.latents, test, predicted)

    probe_logits = model.probe_logits(test_images)
    if probe_logits is not None:
        scores |= _errors("start_error", model.latents, test, [np.argmax(logits, 1) for logits in probe_logits])
    elif config.evaluation.labels_only and _can_build_networks(config):
        scores |= _errors("labels_only_error", model.latents, test, _predict_from_labels_only(config, table))
    return scores


def _predict_from_labels_only(config: Config, table: ImageTable) -> list[np.ndarray]:
    steps = min(total_steps(table, config), _MAX_LABELS_ONLY_STEPS)
    model = build_model(config, table, steps=steps, objective="vae", loss_terms=())
    labels_only.train(model, training_batches(table, config, with_pseudo_labels=False).dataset.take(steps))
    return list(predict(model, ImageBatch.from_table(table.in_split(TEST)), with_novelty=False).classes.T)


def _can_build_networks(config: Config) -> bool:
    """A stored run's own networks need code that may be absent."""
    own_networks = filter(plugins.is_name, (config.model.encoder, config.model.decoder))
    return all(map(plugins.find, own_networks))


def _errors(name: str, latents: Latents, test: ImageTable, predicted: Sequence[np.ndarray | None]) -> dict[str, Any]:
    """A baseline's error and interval for each head, and under the plain `name` the mean over heads."""
    errors = {}
    intervals = {}
    for head, labels, class_ids in zip(latents.heads, test.labels.T, predicted, strict=True):
        if class_ids is not None and (labels >= 0).any():
            errors[head_key(name, head)] = metrics.error(labels, class_ids)
            intervals[head_key(f"{name}_interval", head)] = metrics.error_interval(labels, class_ids, test.fold_groups)
    if not errors:
        return {}
    return errors | intervals | {name: float(np.mean(list(errors.values())))}
