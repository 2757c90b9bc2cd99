"""The swap score of a model with a backbone, whose few labels could not teach an independent classifier to see."""

import copy
from typing import Any

import numpy as np
from PIL import Image
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold, cross_val_predict

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.data.images.image_arrays import as_bytes
from ivvae_tf.data.images.pixel_ranges import as_image
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.evaluation.swap_score import MIN_DRAWINGS
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.vae import IVVAE

MIN_PHOTOS_PER_CLASS = 3
# Photos and drawings are both shrunk to this, so that the classifier does not go by sharpness.
_SIDE = 24
_DRAWINGS = 100
_MIN_PHOTOS = 120
_MAX_PHOTOS = 300
_PHOTOS_PER_CLASS = 5
# A class has a score of its own only if the classifier finds so many of its real photos.
_MIN_RECALL = 0.75


class IndependentClassifier:
    """A ridge regression on the backbone's features of real photos, which then classifies a model's drawings.

    Args:
        extractor: the model's. Further backbones would only make it slower.
        real: M photos to learn from.
        labels: their class ids of one head [M], with -1 for none.
    """

    def __init__(self, extractor: FeatureExtractor, real: ImageBatch, labels: np.ndarray) -> None:
        self._extractor = extractor.first_backbone_only()
        self._classes = np.unique(labels[labels >= 0])
        self._generator = np.random.default_rng(0)
        rows = _balanced_rows(labels, self._classes, self._generator)
        self._real_labels = labels[rows]
        features = _embed_shrunk(self._extractor, real.pixels[rows])
        self._mean = features.mean(0)
        self._spread = np.sqrt(features.var(0).sum()) + 1e-6
        features = (features - self._mean) / self._spread

        self._classifier = RidgeClassifier(0.3, class_weight="balanced")
        folds = KFold(min(len(rows), 10), shuffle=True, random_state=0)
        predicted = cross_val_predict(self._classifier, features, self._real_labels, cv=folds)
        self._is_real_right = predicted == self._real_labels
        self._classifier.fit(features, self._real_labels)

    def scores(self, model: IVVAE, images: ImageBatch, own: np.ndarray, head: int) -> dict[str, Any]:
        """`swap`, `class_swaps`, and as `swap_real` the share of real photos that this classifier gets right.

        The styles of N `images`, whose class ids of that `head` are `own` [N], are redrawn as other classes.
        """
        classes = self._classes
        # Every call asks for the same drawings.
        generator = copy.deepcopy(self._generator)
        drawing_count = min(_DRAWINGS, len(images) * (len(classes) - 1))
        redrawn_rows = np.sort(np.resize(generator.permutation(len(images)), drawing_count))
        asked = np.full((drawing_count, len(model.latents.heads)), UNLABELLED)
        asked[:, head] = [generator.choice(classes[classes != class_id]) for class_id in own[redrawn_rows]]
        features = _embed_shrunk(self._extractor, as_bytes(model.reconstruct(images[redrawn_rows], asked)))
        hits = self._classifier.predict((features - self._mean) / self._spread) == asked[:, head]

        class_swaps = []
        for class_id in range(model.latents.heads[head].size):
            class_hits = hits[asked[:, head] == class_id]
            real_hits = self._is_real_right[self._real_labels == class_id]
            is_scored = len(class_hits) >= MIN_DRAWINGS and real_hits.mean() >= _MIN_RECALL
            class_swaps.append(float(class_hits.mean()) if is_scored else None)
        return {
            "swap": float(hits.mean()),
            "class_swaps": class_swaps,
            "swap_real": float(self._is_real_right.mean()),
            "swap_chance": 1 / len(classes),
        }


def _balanced_rows(labels: np.ndarray, classes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Up to equally many random rows of each class, in ascending order."""
    total = int(np.clip(_PHOTOS_PER_CLASS * len(classes), _MIN_PHOTOS, _MAX_PHOTOS))
    per_class = max(total // len(classes), 2)
    rows = []
    for class_id in classes:
        rows.append(generator.permutation(np.flatnonzero(labels == class_id))[:per_class])
    return np.sort(np.concatenate(rows))


def _embed_shrunk(extractor: FeatureExtractor, pixels: np.ndarray) -> np.ndarray:
    shrunk = []
    for image in pixels:
        picture = as_image(image).convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
        shrunk.append(np.asarray(picture))
    return extractor.embed_drawings(shrunk)
