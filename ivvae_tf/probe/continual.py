"""Continual learning: refits a probe on data that lack some of its classes, without forgetting those."""

from collections.abc import Sequence

import numpy as np

from ivvae_tf.probe.propagation import NEVER, LinearClassifier, fit_classifier
from ivvae_tf.probe.space import FeatureSpace


def shows_every_class(classifiers: Sequence[LinearClassifier], labels: np.ndarray) -> bool:
    """Whether labels [N, heads] include each class that each head's classifier knows."""
    heads = zip(classifiers, labels.T, strict=True)
    return not any(len(_absent_classes(classifier, class_ids)) for classifier, class_ids in heads)


def refit(
    classifiers: Sequence[LinearClassifier], centroids: np.ndarray, features: np.ndarray, labels: np.ndarray
) -> list[LinearClassifier]:
    """Each head's new classifier. A head without any label keeps its own.

    Args:
        classifiers: each head's so far.
        centroids: typical features [K, F] of the images that those learnt from. They stand in for the absent classes.
        features: of the new images, [N, F].
        labels: their class ids [N, heads], with -1 for none.
    """
    if (labels < 0).all():
        return list(classifiers)
    space = FeatureSpace.build(np.vstack([features, centroids]))
    refitted = []
    for earlier, class_ids in zip(classifiers, labels.T, strict=True):
        if (class_ids < 0).all():
            refitted.append(earlier)
            continue
        remembered = earlier.logits(centroids).argmax(1)
        rehearsed = np.where(np.isin(remembered, _absent_classes(earlier, class_ids)), remembered, -1)
        all_labels = np.concatenate([class_ids, rehearsed])
        refitted.append(_keep_absent(earlier, fit_classifier(space, all_labels, len(earlier.bias)), all_labels))
    return refitted


def _known_classes(classifier: LinearClassifier) -> np.ndarray:
    return np.flatnonzero(classifier.weights.any(0) | (classifier.bias > NEVER / 2))


def _absent_classes(classifier: LinearClassifier, class_ids: np.ndarray) -> np.ndarray:
    return np.setdiff1d(_known_classes(classifier), class_ids)


def _keep_absent(earlier: LinearClassifier, new: LinearClassifier, class_ids: np.ndarray) -> LinearClassifier:
    """A class that no centroid stood in for keeps its logit, relative to the classes that both classifiers know."""
    absent = _absent_classes(earlier, class_ids)
    shared = np.intersect1d(_known_classes(earlier), class_ids)
    if not len(absent) or not len(shared):
        return new
    weights = new.weights.copy()
    bias = new.bias.copy()
    weights[:, absent] = earlier.weights[:, absent] + (new.weights - earlier.weights)[:, shared].mean(1, keepdims=True)
    bias[absent] = earlier.bias[absent] + (new.bias - earlier.bias)[shared].mean()
    return LinearClassifier(weights, bias)
