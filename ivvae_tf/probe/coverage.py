"""Label coverage: finds the images that lie far from every label, for which a measured error does not speak."""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from ivvae_tf.probe.propagation import can_learn, complete_labels
from ivvae_tf.probe.space import FeatureSpace, NeighbourGraph

# An image is far if it has fewer labels around it than all but this share of the labelled images have.
_FAR_BY_CHANCE = 0.1
_DIFFUSION_STEPS = 8
_MAX_LABELS = 500
_MAX_IMAGES = 5000
_SIZEABLE_SHARE = 0.3
_STANDARD_ERRORS = 5


def far_from_labels(space: FeatureSpace, labels: np.ndarray, strictness: float = 1.0) -> np.ndarray:
    """Bool [N]: the far images, if they are a sizeable part and too many for chance; otherwise none.

    Args:
        space: of N images.
        labels: class ids [N], with -1 for none.
        strictness: below 1, fewer far images are enough.
    """
    none_is_far = np.zeros(len(labels), bool)
    shuffled = np.random.default_rng(0).permutation(len(labels))
    # The space's own sample of a large set would miss most labels.
    rows = np.union1d(shuffled[:_MAX_IMAGES], shuffled[labels[shuffled] >= 0][:_MAX_LABELS])
    sampled_labels = labels[rows]
    sources = np.random.default_rng(0).permutation(np.flatnonzero(sampled_labels >= 0))[:_MAX_LABELS]
    source_classes = sampled_labels[sources]
    if not can_learn(source_classes) or (sampled_labels >= 0).all():
        return none_is_far

    is_whole_set = len(rows) == len(labels)
    graph = space.graph if is_whole_set else NeighbourGraph.build(space.points[rows])
    # People label a rare class as often as a common one, so a label weighs as much as the images that it stands for.
    class_sizes = np.bincount(complete_labels(space, labels)[rows])
    source_weights = class_sizes[source_classes] / np.bincount(source_classes)[source_classes]
    label_density = _diffuse(graph, sources, source_weights)
    is_far = (label_density < np.quantile(label_density[sources], _FAR_BY_CHANCE)) & (sampled_labels < 0)

    standard_error = np.sqrt(_FAR_BY_CHANCE * (1 - _FAR_BY_CHANCE) / len(sources))
    excess_needed = max(_SIZEABLE_SHARE - _FAR_BY_CHANCE, _STANDARD_ERRORS * standard_error)
    if is_far.mean() < _FAR_BY_CHANCE + strictness * excess_needed:
        return none_is_far
    if is_whole_set:
        return is_far
    nearest_sampled = pairwise_distances_argmin(space.points, space.points[rows])
    return is_far[nearest_sampled] & (labels < 0)


def _diffuse(graph: NeighbourGraph, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How much of the sources' weight reaches each node, [M]. A source gets none of its own."""
    columns = np.arange(len(sources))
    reach = np.zeros((len(graph.rows), len(sources)), np.float32)
    reach[sources, columns] = weights
    for _ in range(_DIFFUSION_STEPS):
        reach = (reach + graph.averaging @ reach) / 2
    reach[sources, columns] = 0
    return reach.sum(1)
