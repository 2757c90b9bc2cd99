"""Pseudo-labels from before training: Poisson learning on HOG features. They lead the network's own."""

import hashlib
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ivvae_tf.batches.augment import deskew
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.resizing import as_floats
from ivvae_tf.core import schedules
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.features import hog
from ivvae_tf.losses.settings import LossSettings

# Finding neighbours takes the square of the images, so of more than this a sample is guessed.
_MOST_IMAGES = 60_000
_MOST_CLASSES = 200
_FEWEST_UNLABELLED = 500
_COMPONENTS = 64
_IMAGES_FOR_AXES = 5000
_AT_ONCE = 50
_EPSILON = 1e-6
# By a digest of the examples, since a notebook may call `fit` on them once for each epoch.
_latest: dict[bytes, np.ndarray | None] = {}


def hog_pseudo_labels(settings: LossSettings, images: ImageBatch, labels: np.ndarray) -> np.ndarray | None:
    """Class ids [N, heads] for N images with these `labels`, and -1 for no guess; or None if the loss takes none.

    A head gets guesses only where its labels or its clusters bear them out, since outlines need not show the class.
    """
    is_wanted = settings.pseudo_label_lead and schedules.is_on(settings.pseudo_label_weight) and settings.augmentation
    if not (is_wanted and images.features is None and any(map(_is_worth_guessing, labels.T))):
        return None
    rows = _sample(labels)
    digest = hashlib.sha256(labels.tobytes())
    digest.update(bytes([settings.pseudo_label_clusters]))
    for part in _parts(rows):
        digest.update(images[part].pixels.tobytes())
    key = digest.digest()
    if key not in _latest:
        _latest.clear()
        _latest[key] = _guessed(images, labels, rows, settings.pseudo_label_clusters)
    return _latest[key]


def _guessed(images: ImageBatch, labels: np.ndarray, rows: np.ndarray, by_clusters: bool) -> np.ndarray | None:
    from ivvae_tf.probe.poisson import PoissonGraph  # It needs scikit-learn, which is slow to import.

    components = _hog_components(images, rows, upright=by_clusters)
    if by_clusters:
        # Half whitened, so that the small strokes that part two digits count for more.
        components /= np.sqrt(components.std(0) + _EPSILON)
    graph = PoissonGraph(components)
    guesses = np.full_like(labels, UNLABELLED)
    for head, own in enumerate(labels.T):
        if not _is_worth_guessing(own):
            continue
        clusters = graph.cluster_labels(own[rows]) if by_clusters else None
        if clusters is not None:
            guesses[rows, head] = clusters
        elif graph.is_reliable(own[rows]):
            guesses[rows, head] = graph.pseudo_labels(own[rows])
    return np.where(labels >= 0, labels, guesses) if (guesses >= 0).any() else None


def _sample(labels: np.ndarray) -> np.ndarray:
    rows = np.random.default_rng(0).permutation(len(labels))
    has_label = (labels[rows] >= 0).any(1)
    # Labelled images come first, but leave room for the others.
    is_first = has_label & (np.cumsum(has_label) <= _MOST_IMAGES // 2)
    return np.sort(rows[np.argsort(~is_first, kind="stable")][:_MOST_IMAGES])


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE)]


def _is_worth_guessing(labels: np.ndarray) -> bool:
    return 2 <= len(np.unique(labels[labels >= 0])) <= _MOST_CLASSES and int(np.sum(labels < 0)) >= _FEWEST_UNLABELLED


def _hog_components(images: ImageBatch, rows: np.ndarray, upright: bool) -> np.ndarray:
    """The principal components [R, K] of those rows' histograms of edges."""
    from ivvae_tf.probe.space import principal_axes

    @tf.function(jit_compile=True, autograph=False)
    def histograms(pixels: tf.Tensor) -> tf.Tensor:
        grey = tf.reduce_mean(as_floats(pixels), -1, keepdims=True)
        if upright:
            grey = deskew(grey)
        return tf.reshape(hog.histograms(tf.image.grayscale_to_rgb(grey)), [_AT_ONCE, -1])

    def in_parts(chosen: np.ndarray) -> Iterator[np.ndarray]:
        for part in _parts(chosen):
            # Filled up, so that one shape compiles once.
            yield histograms(images[np.resize(part, _AT_ONCE)].pixels).numpy()[: len(part)]

    order = np.random.default_rng(0).permutation(len(rows))
    sample = np.concatenate(list(in_parts(rows[order[:_IMAGES_FOR_AXES]])))
    mean, axes = principal_axes(sample, _COMPONENTS)
    components = [(sample - mean) @ axes]
    for part in in_parts(rows[order[_IMAGES_FOR_AXES:]]):
        components.append((part - mean) @ axes)
    return np.concatenate(components)[np.argsort(order)]
