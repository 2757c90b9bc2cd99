"""Features that need no network, and that no label has shaped: a thumbnail, and its HOG features."""

import numpy as np
import tensorflow as tf

from ivvae_tf.data.images import storage
from ivvae_tf.features import hog

_THUMBNAIL_SIDE = 16
_BATCH_SIZE = 256


def pixel_features(images: storage.Images) -> np.ndarray:
    """Float32 [N, F] of uint8 images [N, H, W, 1 or 3]. The two kinds have the same variance."""
    thumbnails = []
    histograms = []
    for start in range(0, len(images), _BATCH_SIZE):
        batch = tf.cast(images[start : start + _BATCH_SIZE], tf.float32) / 255
        thumbnails.append(tf.image.resize(batch, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), "area").numpy())
        histograms.append(hog.histograms(batch + tf.zeros(3)).numpy())
    kinds = [np.concatenate(batches).reshape(len(images), -1) for batches in (thumbnails, histograms)]
    return np.hstack([features / np.float32(np.sqrt(features.var(0).sum()) + 1e-6) for features in kinds])
