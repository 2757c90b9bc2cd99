"""The baseline that a user would write: a logistic regression on the labelled images alone."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ivvae_tf.batches.observed import Observed
from ivvae_tf.data.images import storage

# Bounds the time that it takes on the pixels of a large data set with many labels.
_MOST_VALUES = 20_000_000


def predicted(train: Any, labels: np.ndarray, test: Any) -> np.ndarray | None:
    """Class ids [M] of the `test` images, from labels [N] of the `train` images; None for fewer than two classes.

    It reads the backbone's standardised features where the images have them, and otherwise the pixels.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))
    rows = rows[: _MOST_VALUES // _vectors(train[:1]).shape[1]]
    if len(np.unique(labels[rows])) < 2:
        return None
    scaler = StandardScaler(with_std=isinstance(train, Observed))
    scaler.fit(train.features if isinstance(train, Observed) else _vectors(train[rows]))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", "The number of unique classes")
        regression = LogisticRegression(max_iter=200).fit(scaler.transform(_vectors(train[rows])), labels[rows])
    return np.concatenate([regression.predict(scaler.transform(_vectors(chunk))) for chunk in storage.chunks(test)])


def _vectors(images: Any) -> np.ndarray:
    return images.features if isinstance(images, Observed) else images.reshape(len(images), -1) / np.float32(255)
