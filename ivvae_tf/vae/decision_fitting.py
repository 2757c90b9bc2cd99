"""Fits a model's decision rule: its temperatures, the offsets for costs and a known prior, and when to ask a person."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.decision import measure_margins
from ivvae_tf.metrics import calibration
from ivvae_tf.vae.autoencoder import Autoencoder
from ivvae_tf.vae.predicting import predict

# So many images show the shares of the predicted classes, and the usual novelty.
_SAMPLE_SIZE = 2000
_NOVELTY_QUANTILE = 0.99
# The probe's own scale is about right, and a few dozen labels would move it by chance.
_PROBE_TEMPERATURE_SPREAD = 0.3
_EPSILON = 1e-9


class CalibrationSet(NamedTuple):
    """One head's `logits` [K, C], without offsets, for `labels` [K] that had no say in them, and their `groups` [K].

    The last `cross_validated` of them are training labels.
    """

    logits: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    cross_validated: int = 0


def held_out_sets(
    model: Autoencoder, images: ImageBatch, labels: np.ndarray, groups: np.ndarray
) -> list[CalibrationSet]:
    """Each head's, from N images that training has not seen, with class ids [N, heads] and groups [N]."""
    logits = [np.zeros((0, size), np.float32) for size in model.latents.class_sizes]
    if len(images):
        logits = list(predict(model, images, with_novelty=False).logits)
    heads = []
    for head_logits, class_ids in zip(logits, labels.T, strict=True):
        is_labelled = class_ids >= 0
        heads.append(CalibrationSet(head_logits[is_labelled], class_ids[is_labelled], groups[is_labelled]))
    return heads


def fit_temperatures(model: Autoencoder, heads: Sequence[CalibrationSet]) -> None:
    """A head with too few labels keeps 1."""
    temperatures = []
    for unseen in heads:
        spread = _PROBE_TEMPERATURE_SPREAD if unseen.cross_validated else np.inf
        temperatures.append(calibration.temperature(unseen.logits, unseen.labels, spread))
    model.calibration = tuple(temperatures)
    model.forget_traces()


def fit_offsets(model: Autoencoder, images: ImageBatch, class_weights: Sequence[np.ndarray] | None = None) -> None:
    """By Bayes's rule, scales each class's odds by its weight [C], and by its known prior over its present share."""
    if class_weights is None and not model.prior_is_known:
        return
    factors = [np.ones(size) for size in model.latents.class_sizes] if class_weights is None else list(class_weights)
    if model.prior_is_known:
        model.decision = model.decision.replace(offsets=())
        probs = predict(model, _sample(images), with_novelty=False).probs
        for index, head in enumerate(model.latents.heads):
            # A class that is never predicted would otherwise be raised without bound.
            present_shares = np.maximum(probs[index].mean(0), 0.01 / head.size)
            factors[index] = factors[index] * np.array(head.prior) / present_shares
    offsets = [np.log(np.maximum(head, _EPSILON)).tolist() for head in factors]
    model.decision = model.decision.replace(offsets=offsets)
    model.forget_traces()


def fit_review(model: Autoencoder, heads: Sequence[CalibrationSet], usual_images: ImageBatch) -> None:
    """Fits `needs_review`, after the temperatures and the offsets. `usual_images` are of the kinds that are to come."""
    margins = []
    for head, unseen in enumerate(heads):
        margins.append(measure_margins(calibrated_logits(model, head, unseen.logits), unseen.labels, unseen.groups))
    novelty = predict(model, _sample(usual_images)).novelty
    limit = float(np.quantile(novelty, _NOVELTY_QUANTILE, method="higher"))
    model.decision = model.decision.replace(margins=margins, novelty_limit=limit)


def calibrated_logits(model: Autoencoder, head: int, logits: np.ndarray) -> np.ndarray:
    return logits / model.calibration[head] + model.decision.head_offsets(head, logits.shape[1])


def _sample(images: ImageBatch) -> ImageBatch:
    return images[np.sort(np.random.default_rng(0).permutation(len(images))[:_SAMPLE_SIZE])]
