"""Fits a run's confidence and its thresholds to labels that are neither learnt from nor tested on."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.latents import head_key
from ivvae_tf.data.table import ImageTable
from ivvae_tf.evaluation.classes import confidence_needed
from ivvae_tf.metrics import calibration
from ivvae_tf.probe.probe import Probe
from ivvae_tf.training.run_batches import calibration_sample
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict

# As many as it takes to show an accuracy of 99%.
_ENOUGH_VALIDATION_LABELS = 100
# The probe's own scale is about right, and a few dozen labels would move it by chance.
_PROBE_TEMPERATURE_SPREAD = 0.3


class UnseenLabels(NamedTuple):
    """One head's `logits` [K, C] for `labels` [K] that had no say in them.

    The last `cross_validated` of them are training labels, and the others are of the validation split.
    """

    logits: np.ndarray
    labels: np.ndarray
    cross_validated: int


def unseen_labels(model: IVVAE, table: ImageTable, probe: Probe | None) -> list[UnseenLabels]:
    """Each head's. Without a probe nothing is cross-validated, since each fold would have to train a network."""
    sample, sample_labels = calibration_sample(table)
    sample_logits = [np.zeros((0, size), np.float32) for size in model.latents.class_sizes]
    if len(sample):
        sample_logits = list(predict(model, ImageBatch.from_table(sample), with_novelty=False).logits)
    heads = []
    for head, (logits, labels) in enumerate(zip(sample_logits, sample_labels.T, strict=True)):
        unseen = UnseenLabels(logits[labels >= 0], labels[labels >= 0], 0)
        if probe is not None and len(unseen.labels) < _ENOUGH_VALIDATION_LABELS:
            rows, more_logits = probe.cross_validated[head]
            all_labels = np.hstack([unseen.labels, probe.labels[rows, head]])
            unseen = UnseenLabels(np.vstack([unseen.logits, more_logits]), all_labels, len(rows))
        heads.append(unseen)
    return heads


def calibrate(model: IVVAE, table: ImageTable, probe: Probe | None) -> None:
    """Sets the model's temperatures. A head with too few labels keeps 1."""
    temperatures = []
    for unseen in unseen_labels(model, table, probe):
        spread = _PROBE_TEMPERATURE_SPREAD if unseen.cross_validated else np.inf
        temperatures.append(calibration.temperature(unseen.logits, unseen.labels, spread))
    model.calibration = tuple(temperatures)


def threshold_scores(model: IVVAE, table: ImageTable, probe: Probe | None, test: ImageTable) -> dict[str, Any]:
    """Each head's thresholds as they fare on the `test` split, and how many labels of each kind chose them."""
    scores: dict[str, Any] = {}
    for index, unseen in enumerate(unseen_labels(model, table, probe)):
        head = model.latents.heads[index]
        unseen_probs = special.softmax(unseen.logits / model.calibration[index], 1)
        scores[head_key("confidence_needed", head)] = confidence_needed(
            test.labels[:, index], test.predicted.probs[index], unseen.labels, unseen_probs
        )
        scores[head_key("confidence_labels", head)] = {
            "validation": len(unseen.labels) - unseen.cross_validated,
            "left_out": unseen.cross_validated,
        }
    return scores
