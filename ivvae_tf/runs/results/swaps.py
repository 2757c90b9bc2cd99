"""Swap scores: whether the decoder, asked for another class, draws that class."""

import dataclasses
from typing import Any

import numpy as np

from ivvae_tf.analysis.retrieval import learnt_classes
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.batching import in_batches
from ivvae_tf.core.latents import head_key
from ivvae_tf.data.split_names import TEST, TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.evaluation import photo_swap_score, swap_score
from ivvae_tf.probe.propagation import can_learn
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict


def swap_scores(model: IVVAE, table: ImageTable, with_classifier: bool) -> dict[str, Any]:
    """Each head's by an independent classifier, with their mean; and without a backbone those by the model itself."""
    scores: dict[str, Any] = {}
    score_head = _scores_on_pixels if table.features is None else _scores_on_features
    swaps = []
    for index, head in enumerate(model.latents.heads if with_classifier else ()):
        head_scores = score_head(model, table, index)
        scores |= {head_key(name, head): value for name, value in head_scores.items()}
        if head_scores:
            swaps.append(head_scores["swap"])
    if swaps:
        scores["swap"] = float(np.mean(swaps))
    if table.features is None:
        scores |= _own_class_swaps(model, table)
    return scores


class TrainingSwap:
    """The swap of a model in training, as the mean over its heads. It reads the training split alone."""

    def __init__(self, table: ImageTable) -> None:
        self._train = table.in_split(TRAIN)
        self._classifiers: dict[int, photo_swap_score.IndependentClassifier] = {}

    def __call__(self, model: IVVAE) -> float:
        if model.extractor is None:
            return 0.0
        images = ImageBatch.from_table(self._train)
        swaps = []
        for head, labels in enumerate(self._train.training_labels.T):
            # By the classifier before any step, so that a resumed run has the same independent one.
            start_logits = in_batches(model.propagated, dataclasses.replace(images, pixels=labels))[head]
            classes = np.where(labels >= 0, labels, start_logits.argmax(1))
            if not (self._train.is_taught[head] and can_learn(classes)):
                continue
            if head not in self._classifiers:
                self._classifiers[head] = photo_swap_score.IndependentClassifier(model.extractor, images, classes)
            swaps.append(self._classifiers[head].scores(model, images, classes, head)["swap"])
        return float(np.mean(swaps)) if swaps else 0.0


def _own_class_swaps(model: IVVAE, table: ImageTable) -> dict[str, Any]:
    """For each class. One that no label has taught is not expected to be drawn."""
    test = ImageBatch.from_table(table.split_or_sample(TEST))
    scores = {}
    for index, (head, learnt) in enumerate(zip(model.latents.heads, learnt_classes(table).values(), strict=True)):
        shares = enumerate(swap_score.own_class_swaps(model, test, index))
        scores[head_key("own_class_swaps", head)] = [share if i in learnt else None for i, share in shares]
    return scores


def _scores_on_pixels(model: IVVAE, table: ImageTable, head: int) -> dict[str, Any]:
    train = table.in_split(TRAIN)
    test = table.split_or_sample(TEST)
    if (test.labels[:, head] < 0).all():
        return {}
    classifier = swap_score.train_independent_classifier(
        train.images, train.labels[:, head], table.class_sizes[head], model.image_shape
    )
    return swap_score.swap_scores(model, classifier, ImageBatch.from_table(test), test.labels[:, head], head)


def _scores_on_features(model: IVVAE, table: ImageTable, head: int) -> dict[str, Any]:
    """The classifier learns from the test labels, which did not teach the decoder, if each class has enough."""
    train = table.in_split(TRAIN)
    test = table.split_or_sample(TEST)
    training_labels = train.training_labels[:, head]
    training_classes = _completed(model, ImageBatch.from_table(train), training_labels, head)
    if not (train.is_taught[head] and can_learn(training_classes)):
        return {}
    test_labels = test.labels[:, head]
    classes = np.unique(training_classes)
    has_enough = [np.sum(test_labels == class_id) >= photo_swap_score.MIN_PHOTOS_PER_CLASS for class_id in classes]
    if np.mean(has_enough) > 0.75:
        classifier_split = "test"
        real = ImageBatch.from_table(test)
        real_labels = np.where(np.isin(test_labels, classes), test_labels, -1)
    else:
        classifier_split = "train"
        real = ImageBatch.from_table(train)
        real_labels = training_classes
    images = ImageBatch.from_table(test)
    assert model.extractor is not None
    classifier = photo_swap_score.IndependentClassifier(model.extractor, real, real_labels)
    scores = classifier.scores(model, images, _completed(model, images, test_labels, head), head)
    return scores | {"swap_judge": classifier_split}


def _completed(model: IVVAE, images: ImageBatch, labels: np.ndarray, head: int) -> np.ndarray:
    """Each image's label, or its predicted class."""
    return np.where(labels >= 0, labels, predict(model, images, with_novelty=False).classes[:, head])
