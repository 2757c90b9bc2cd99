"""Fits a run's confidence and its thresholds to labels that are neither learnt from nor tested on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ivvae_tf.core.latents import head_key
from ivvae_tf.evaluation.classes import confidence_needed
from ivvae_tf.metrics import calibration
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import Answers
from ivvae_tf.runs.experiment import Experiment

# As many as it takes to show a precision of 99%.
_ENOUGH_VALIDATION = 100
# The linear learner's own scale is about right, and a few dozen labels would move it by chance.
_LEARNER_SPREAD = 0.3


class _Unseen(NamedTuple):
    """One head's `logits` [K, C] for `labels` [K] that had no say in them. The last `left_out` are training labels."""

    logits: np.ndarray
    labels: np.ndarray
    left_out: int


def calibrate(experiment: Experiment, model: IVVAE) -> None:
    """Sets the model's temperatures. A head with too few labels keeps 1."""
    if experiment.config.evaluation.calibrate:
        model.calibration = tuple(
            calibration.temperature(logits, labels, _LEARNER_SPREAD if left_out else np.inf)
            for logits, labels, left_out in _unseen(experiment, model)
        )


def threshold_scores(experiment: Experiment, model: IVVAE, tested: Answers) -> dict[str, Any]:
    """Each head's thresholds as they fare on the test split, and how many labels of each kind chose them."""
    truth, scores = experiment.labels_of(experiment.dataset.test).T, dict[str, Any]()
    for index, (logits, labels, left_out) in enumerate(_unseen(experiment, model)):
        head, probs = model.latents.heads[index], special.softmax(logits / model.calibration[index], 1)
        scores[head_key("confidence_needed", head)] = confidence_needed(
            truth[index], tested.probs[index], labels, probs
        )
        scores[head_key("confidence_labels", head)] = {"validation": len(labels) - left_out, "left_out": left_out}
    return scores


def _unseen(experiment: Experiment, model: IVVAE) -> Iterator[_Unseen]:
    rows, given = experiment.calibration_labels
    logits = [np.zeros((0, size), np.float32) for size in model.latents.class_sizes]
    if len(rows):
        logits = list(Answers.of(model, experiment.images_of("validation", rows), with_novelty=False).logits)
    for index, (own, ids) in enumerate(zip(logits, given.T, strict=True)):
        validated = _Unseen(own[ids >= 0], ids[ids >= 0], 0)
        if len(validated.labels) >= _ENOUGH_VALIDATION or (left_out := experiment.left_out(model)) is None:
            yield validated
        else:
            more, labels = left_out[index]
            yield _Unseen(np.vstack([validated.logits, more]), np.hstack([validated.labels, labels]), len(labels))
