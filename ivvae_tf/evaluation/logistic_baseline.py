"""The baseline that a user would write: a logistic regression on the labelled images alone."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.batching import in_batches

# Bounds the time that it takes on the pixels of a large data set with many labels.
_MAX_VALUES = 20_000_000


def predict(train: ImageBatch, labels: np.ndarray, test: ImageBatch) -> np.ndarray | None:
    """Class ids [M] of the `test` images, from labels [N] of the `train` images; None for fewer than two classes.

    It reads the backbone's standardised features where the images have them, and otherwise the pixels.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))
    rows = rows[: _MAX_VALUES // _vectors(train[:1]).shape[1]]
    if len(np.unique(labels[rows])) < 2:
        return None
    has_features = train.features is not None
    scaler = StandardScaler(with_std=has_features)
    vectors = _vectors(train if has_features else train[rows])
    # At once, it would copy all the features in float64.
    for part in gen_batches(len(vectors), 2048):
        scaler.partial_fit(vectors[part])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", "The number of unique classes")
        regression = LogisticRegression(max_iter=200).fit(scaler.transform(_vectors(train[rows])), labels[rows])
    return in_batches(lambda batch: regression.predict(scaler.transform(_vectors(batch))), test)


def _vectors(images: ImageBatch) -> np.ndarray:
    if images.features is not None:
        return images.features
    return images.pixels.reshape(len(images), -1) / np.float32(255)
