"""k-means on features: centroids for the out-of-distribution score, and classes for a head without labels."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from ivvae_tf.probe.space import FeatureSpace

_MAX_CLUSTERED = 10_000
_COMPONENTS = 128
# Centroids that each stood for one image would make the distances to them noisy.
_IMAGES_A_CENTROID = 3


def fit_centroids(space: FeatureSpace, groups: np.ndarray, most: int) -> list[np.ndarray]:
    """For each of two random halves of the images, up to `most` centroids [K, F] of their features.

    A training image has drawn its own half's centroids toward itself, so the other half's give its fair distance.
    Related images, which share a number in `groups` [N], lie in one half.
    """
    generator = np.random.default_rng(0)
    rows = generator.permutation(len(space.points))[:_MAX_CLUSTERED]
    first_groups = generator.permutation(np.unique(groups[rows]))[::2]
    is_first = np.isin(groups[rows], first_groups)
    centroids = []
    for half in filter(len, (rows[is_first], rows[~is_first])):
        count = int(np.clip(len(half) // _IMAGES_A_CENTROID, 1, most))
        # k-means is slow on thousands of columns.
        cluster_ids = _k_means(space.points[half, :_COMPONENTS], count, seed=0).labels_
        means = [space.features[half[cluster_ids == cluster]].mean(0) for cluster in np.unique(cluster_ids)]
        centroids.append(np.stack(means))
    return centroids


def label_cluster_centres(points: np.ndarray, classes: int, seed: int) -> np.ndarray:
    """Class ids [N] that give the image at the centre of each cluster a class of its own, and all others -1."""
    centres = _k_means(points, classes, seed, restarts=4).transform(points).argmin(0)
    labels = np.full(len(points), -1)
    labels[centres] = np.arange(len(centres))
    return labels


def _k_means(points: np.ndarray, count: int, seed: int, restarts: int = 1) -> KMeans:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(min(count, len(points)), n_init=restarts, random_state=seed).fit(points)
