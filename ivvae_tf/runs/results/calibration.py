"""Fits a run's confidence and its decision rule to labels that are neither learnt from nor tested on."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config.schema import Config
from ivvae_tf.core.errors import InputError, check_choice, check_number
from ivvae_tf.core.latents import head_key
from ivvae_tf.data.split_names import TEST, TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.evaluation.review import review_scores
from ivvae_tf.evaluation.thresholds import Outcomes, confidence_needed
from ivvae_tf.probe.probe import CrossValidated, Probe
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.training.finetuning.result import FinetuningResult
from ivvae_tf.training.run_batches import calibration_sample
from ivvae_tf.vae import IVVAE, decision_fitting
from ivvae_tf.vae.decision_fitting import CalibrationSet

# With so many groups of every class, validation alone can keep a promise of 99%.
_ENOUGH_VALIDATION_GROUPS = 100


# Gives each head's cross-validated logits for the training labels. They cost time, and are not always needed.
TrainingLogits = Callable[[], Sequence[CrossValidated]]


def cross_validated_labels(folder: RunDir, model: IVVAE, probe: Probe | None) -> TrainingLogits | None:
    """Those of the `probe` that the model started from, blended with those of its fine-tuned classifiers."""
    if probe is None:
        return None
    result = finetuning_result(folder, model) or FinetuningResult()
    return lambda: result.cross_validated(probe.cross_validated)


def finetuning_result(folder: RunDir, model: IVVAE) -> FinetuningResult | None:
    """None for a run that was not to fine-tune."""
    if not (model.tuned_classifiers or folder.finetuning_file.exists()):
        return None
    try:
        return FinetuningResult.load(folder.finetuning_file)
    except (OSError, zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise InputError(
            f"{folder.finetuning_file} is lost or damaged, and the model cannot be calibrated without it. Copy it "
            "again, or train into another --workdir."
        ) from error


def calibrate(config: Config, model: IVVAE, table: ImageTable, training: TrainingLogits | None) -> None:
    """Sets the model's temperatures and its decision rule."""
    heads = calibration_sets(model, table, training)
    if config.evaluation.calibrate:
        decision_fitting.fit_temperatures(model, heads)
    decision_fitting.fit_offsets(model, ImageBatch.from_table(table.in_split(TRAIN)), class_weights(config, table))
    fit_review(config, model, table, training)


def fit_review(config: Config, model: IVVAE, table: ImageTable, training: TrainingLogits | None) -> None:
    """Sets when the model asks for a review, which changes no other prediction."""
    model.decision = model.decision.with_min_recall(config.decision.min_recall)
    not_tested = table.take(slice(table.rows_of_split(TEST).start))
    decision_fitting.fit_review(model, calibration_sets(model, table, training), ImageBatch.from_table(not_tested))


def class_weights(config: Config, table: ImageTable) -> list[np.ndarray] | None:
    """`decision.class_weight` as each head's weights [C], or None if there are none."""
    given: Mapping[str, Any] = config.decision.class_weight
    if not given:
        return None
    if len(table.class_names) == 1:
        given = dict.fromkeys(table.class_names, given)
    weights = {head: np.ones(len(names)) for head, names in table.class_names.items()}
    for head, by_class in given.items():
        check_choice("class head in class_weight", head, weights)
        if not isinstance(by_class, Mapping):
            raise InputError(f"With several heads, class_weight needs a table of classes for {head!r}.")
        names = list(table.class_names[head])
        for name, weight in by_class.items():
            check_choice("class in class_weight", name, names)
            weights[head][names.index(name)] = check_number(f"The class_weight of {name!r}", weight, allow_zero=True)
    return list(weights.values())


def calibration_sets(model: IVVAE, table: ImageTable, training: TrainingLogits | None) -> list[CalibrationSet]:
    """Each head's: those of the validation split and, with a backbone, the cross-validated training labels."""
    sample, labels = calibration_sample(table)
    heads = decision_fitting.held_out_sets(model, ImageBatch.from_table(sample), labels, sample.fold_groups)
    for head, held_out in enumerate(heads):
        if training is None or _fewest_groups_of_a_class(held_out) >= _ENOUGH_VALIDATION_GROUPS:
            continue
        rows, logits = training()[head]
        is_real = table.is_real[rows]
        rows = rows[is_real]
        heads[head] = CalibrationSet(
            np.vstack([held_out.logits, logits[is_real]]),
            np.hstack([held_out.labels, table.training_labels[rows, head]]),
            # The two kinds of labels share no group, though a table without groups numbers each of its parts alike.
            np.hstack([-1 - held_out.groups, table.in_split(TRAIN).fold_groups[rows]]),
            len(rows),
        )
    return heads


def decision_scores(
    model: IVVAE, table: ImageTable, training: TrainingLogits | None, test: ImageTable
) -> dict[str, Any]:
    """How each head's review rule and confidence thresholds fare on the `test` split, and which labels chose them."""
    scores: dict[str, Any] = {}
    for index, unseen in enumerate(calibration_sets(model, table, training)):
        head = model.latents.heads[index]
        labels = test.labels[:, index]
        unseen_probs = special.softmax(decision_fitting.calibrated_logits(model, index, unseen.logits), 1)
        scores[head_key("review", head)] = review_scores(test.predicted, index, labels, test.fold_groups)
        scores[head_key("confidence_needed", head)] = confidence_needed(
            Outcomes.measure(labels, test.predicted.probs[index], test.fold_groups),
            Outcomes.measure(unseen.labels, unseen_probs, unseen.groups),
        )
        scores[head_key("confidence_labels", head)] = {
            "validation": len(unseen.labels) - unseen.cross_validated,
            "left_out": unseen.cross_validated,
        }
    return scores


def _fewest_groups_of_a_class(unseen: CalibrationSet) -> int:
    class_count = unseen.logits.shape[1]
    return min(len(np.unique(unseen.groups[unseen.labels == class_id])) for class_id in range(class_count))
