"""The batches that a run trains and validates on, and the labels that each step may see."""

import numpy as np

from ivvae_tf.batches import streams
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config.schema import Config
from ivvae_tf.data import known_factors
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.data.split_names import TRAIN, VALIDATION
from ivvae_tf.data.table import ImageTable
from ivvae_tf.vae.hog_pseudo_labels import hog_pseudo_labels

_MAX_CALIBRATION_IMAGES = 5000


def training_batches(
    table: ImageTable, config: Config, first_step: int = 0, *, with_pseudo_labels: bool = True
) -> streams.Batches:
    train = table.in_split(TRAIN)
    images = ImageBatch.from_table(train)
    pseudo_labels = hog_pseudo_labels(config.model, images, train.training_labels) if with_pseudo_labels else None
    return streams.training_batches(
        images,
        train.training_labels,
        config.training.batch_size,
        config.model.labelled_share,
        config.seed,
        lambda: first_step,
        style_targets(table, config),
        pseudo_labels=pseudo_labels,
    )


def validation_batches(table: ImageTable, config: Config) -> streams.Batches:
    sample, labels = _validation_sample(table, config)
    images = ImageBatch.from_table(sample)
    return streams.validation_batches(images, labels, config.training.batch_size, config.model.labelled_share)


def total_steps(table: ImageTable, config: Config) -> int:
    labels = table.training_labels[table.rows_of_split(TRAIN)]
    return config.training.epochs * streams.epoch_steps(labels, config.training.batch_size, config.model.labelled_share)


def style_targets(table: ImageTable, config: Config) -> np.ndarray | None:
    """What each training image's style should say, [N, J]; or None if no factor supervises it."""
    if not config.data.supervised_factors:
        return None
    style = config.model.style
    style_size = style if isinstance(style, int) else sum(style.values())
    return known_factors.style_targets(
        table, config.data.supervised_factors, style_size, config.data.supervised_images, config.seed
    )


def calibration_sample(table: ImageTable) -> tuple[ImageTable, np.ndarray]:
    """The validation images that the confidence may be fitted to, and their labels [N, heads]."""
    validation = table.in_split(VALIDATION)
    # The class ids of a head that has learnt from no label are arbitrary.
    labels = np.where((table.training_labels >= 0).any(0), validation.labels, UNLABELLED)
    if table.groups is not None:
        # A validation split that the user gives may show the objects that are trained or tested on.
        other_groups = table.groups[table.is_labelled & (table.split != VALIDATION)]
        labels[np.isin(validation.fold_groups, other_groups)] = UNLABELLED
    rows = _shuffled_rows(validation)
    rows = rows[(labels[rows] >= 0).any(1)][:_MAX_CALIBRATION_IMAGES]
    return validation.take(rows), labels[rows]


def labels_used(table: ImageTable, config: Config) -> dict[str, int]:
    """How many images of each split showed a label to training, to the choice of the epoch or to calibration."""
    _, validation_labels = _validation_sample(table, config)
    calibrating = len(calibration_sample(table)[0]) if config.evaluation.calibrate else 0
    # The smaller of the two samples of the validation split is the start of the larger.
    return {
        "train": _count_labelled(table.training_labels),
        "validation": max(_count_labelled(validation_labels), calibrating),
    }


def _validation_sample(table: ImageTable, config: Config) -> tuple[ImageTable, np.ndarray]:
    """The images that each epoch ends on, and those of their labels [N, heads] that the run may see."""
    validation = table.split_or_sample(VALIDATION)
    sample = validation.take(_shuffled_rows(validation)[: config.training.validation_images])
    sees_labels = config.training.validation_labels and (table.training_labels >= 0).any()
    return sample, sample.labels if sees_labels else np.full_like(sample.labels, UNLABELLED)


def _shuffled_rows(table: ImageTable) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(table))


def _count_labelled(labels: np.ndarray) -> int:
    return int((labels >= 0).any(1).sum())
