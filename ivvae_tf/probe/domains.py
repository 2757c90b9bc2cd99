"""Domain correction: takes the batch effect of the site where a photo was taken out of its features.

Centring each site would also take out its share of the classes. So sites are compared only through mutual nearest
neighbours across two sites (Haghverdi et al. 2018) that are given the same class. The pairs' mean difference is the
sites' offset. What they still differ in is how a site changes each kind of image, and those directions are damped.
Pairs, classes and effects are found in turn.

`sites` are ids [N] and `labels` are class ids [N, heads], both with -1 for unknown.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
import scipy.special
from sklearn.preprocessing import normalize

from ivvae_tf.probe.coverage import far_from_labels
from ivvae_tf.probe.propagation import LinearClassifier, can_learn, complete_labels, leave_one_out_scores
from ivvae_tf.probe.space import FeatureSpace, NeighbourGraph

_MAX_IMAGES = 3000
_CENTRING_PRIOR_IMAGES = 30
_DAMPED_DIRECTIONS = 128
# An image's candidates at another site are this share of that site's images.
_NEAREST_SHARE = 0.02
# Until the classes can be trusted, some pairs join two of them, and strong damping would merge those.
_UNSUPERVISED_ROUNDS = 4
_UNSUPERVISED_DAMPING = 400
_SUPERVISED_ROUNDS = 3
_SUPERVISED_DAMPING = 4000
# As if each site had so many more pairs with no offset.
_OFFSET_RIDGE = 4
# The features must tell the site better than the class alone does, by this share of what the class leaves open.
_MIN_SHIFT = 0.6
# A classifier that goes by the site hides the shift from that test. Sites that the features tell this well are unlike.
_OBVIOUS_SHIFT = 0.9
# The share of the labels, beyond chance, that would have to move to other sites to be spread as the images are.
_MAX_SKEW = 0.25
_STRICTNESS_IF_SKEWED = 0.4


class DomainCorrection(NamedTuple):
    """For S sites.

    Attributes:
        kernel: with the `bias` [S], gives the logits of the sites from the uncorrected features; [F, S].
        centres: the mean of the features plus each site's offset, [S, F].
        damping: takes its part [F, K] out of the centred features, once along and once back.
    """

    kernel: np.ndarray
    bias: np.ndarray
    centres: np.ndarray
    damping: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, sites: np.ndarray, site_count: int, labels: np.ndarray) -> Self:
        """From features [N, F]."""
        rows = _balanced_sample(sites, labels)
        space = FeatureSpace.build(features[rows])
        site_classifier = _fit_site_classifier(space.points, sites[rows], site_count)
        alignment = _align(space, sites[rows], site_classifier, labels[rows])

        kernel = space.axes @ site_classifier.weights
        bias = site_classifier.bias - space.mean @ kernel
        to_features = (space.axes / np.sum(space.axes**2, 0)).T
        centres = space.mean + alignment.offsets @ to_features
        damping = normalize(space.axes, axis=0) @ alignment.damping
        return cls(*(array.astype(np.float32) for array in (kernel, bias, centres, damping)))

    def site_probs(self, features: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """[N, S]: one-hot where the site is known, and inferred from the features [N, F] where it is -1."""
        inferred = scipy.special.softmax(features @ self.kernel + self.bias, 1)
        one_hot = sites[:, None] == np.arange(len(self.bias))
        return np.where(sites[:, None] >= 0, one_hot, inferred).astype(np.float32)

    def apply(self, features: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Features [N, F] without the effect of their sites."""
        return _damp(features - self.site_probs(features, sites) @ self.centres, self.damping)


def labels_cover_sites(space: FeatureSpace, sites: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the labels speak for all the images. Less is tolerated of skewed labels from unlike sites."""
    is_shifted = _domain_shift(space.points, sites, np.zeros_like(sites)) > _OBVIOUS_SHIFT
    for class_ids in labels.T:
        strictness = _STRICTNESS_IF_SKEWED if is_shifted and _is_skewed(class_ids, sites) else 1.0
        if far_from_labels(space, class_ids, strictness).any():
            return False
    return True


def centre_by_site(points: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Points [N, ...] less the mean of each one's site, which for a small site is shrunk toward 0."""
    centred = points.copy()
    for site in np.unique(sites[sites >= 0]):
        is_there = sites == site
        centred[is_there] -= points[is_there].sum(0) / (is_there.sum() + _CENTRING_PRIOR_IMAGES)
    return centred


class _Alignment:
    """The offsets [S, D] and the damping [D, K] of points [N, D], as far as the rounds have brought them."""

    def __init__(self, points: np.ndarray, sites: np.ndarray, site_count: int) -> None:
        self._points = points
        self._sites = sites
        self.offsets = np.zeros((site_count, points.shape[1]), np.float32)
        self.damping = np.zeros((points.shape[1], 0), np.float32)

    def corrected_points(self) -> np.ndarray:
        return _damp(self._points - self.offsets[self._sites], self.damping)

    def refine(self, graph: NeighbourGraph, classes: np.ndarray | None, strength: float) -> None:
        pairs = _mutual_neighbours(normalize(self.corrected_points()), self._sites, classes)
        partner_counts = pairs.sum(1)[:, None]
        membership = np.eye(len(self.offsets), dtype=np.float32)[self._sites]
        # Least squares over the pairs, through the graph's Laplacian.
        laplacian = (partner_counts * membership - pairs @ membership).T
        ridge = _OFFSET_RIDGE / 2 * np.eye(len(laplacian))
        offsets = np.linalg.solve(laplacian @ membership + ridge, laplacian @ self._points)
        self.offsets = (offsets - membership.mean(0) @ offsets).astype(np.float32)

        # One pair differs by chance too. What all the pairs around an image share is the sites' doing.
        directions = normalize(self._points - self.offsets[self._sites])
        gaps = partner_counts * directions - pairs @ directions
        local_gaps = graph.averaging @ (graph.averaging @ gaps)
        local_counts = graph.averaging @ (graph.averaging @ partner_counts)
        mean_gaps = local_gaps / (local_counts + 0.5)
        variances, axes = np.linalg.eigh(mean_gaps.T @ mean_gaps / len(mean_gaps))
        removed_shares = 1 - (1 + strength * variances.clip(0)) ** -0.5
        self.damping = (axes * np.sqrt(removed_shares))[:, -_DAMPED_DIRECTIONS:]


def _align(space: FeatureSpace, sites: np.ndarray, site_classifier: LinearClassifier, labels: np.ndarray) -> _Alignment:
    """The alignment of the sites, or one that changes nothing where they are alike or it does not help."""
    site_count = len(site_classifier.bias)
    completed_sites = np.where(sites >= 0, sites, site_classifier.logits(space.points).argmax(1))
    unaligned = _Alignment(space.points, completed_sites, site_count)
    classes = _joint_classes(space, labels)
    trusts_labels = classes is not None and labels_cover_sites(space, sites, labels)
    if classes is not None and trusts_labels and _domain_shift(space.points, sites, classes) <= _MIN_SHIFT:
        return unaligned

    alignment = _Alignment(space.points, completed_sites, site_count)
    if not trusts_labels:
        for _ in range(_UNSUPERVISED_ROUNDS):
            alignment.refine(space.graph, None, _UNSUPERVISED_DAMPING)
    if classes is not None:
        for _ in range(_SUPERVISED_ROUNDS):
            corrected = FeatureSpace.build(alignment.corrected_points())
            alignment.refine(space.graph, _joint_classes(corrected, labels), _SUPERVISED_DAMPING)
    # Labels that cover the images can tell whether it has helped. Others would reward going by the site.
    if trusts_labels:
        corrected = FeatureSpace.build(alignment.corrected_points())
        if _leave_one_out_error(corrected, labels) > _leave_one_out_error(space, labels):
            return unaligned
    return alignment


def _is_skewed(class_ids: np.ndarray, sites: np.ndarray) -> bool:
    """Whether each class's labels come from other sites than a random draw of the images would."""
    rows = np.flatnonzero((class_ids >= 0) & (sites >= 0))
    if not len(rows):
        return False
    known_sites = sites[sites >= 0]
    site_shares = np.bincount(known_sites) / len(known_sites)

    def skew(label_sites: np.ndarray) -> float:
        counts = np.zeros((class_ids.max() + 1, len(site_shares)))
        np.add.at(counts, (class_ids[rows], label_sites), 1)
        expected = counts.sum(1, keepdims=True) * site_shares
        return np.abs(counts - expected).sum() / (2 * len(rows))

    random_draws = np.random.default_rng(0).choice(known_sites, (10, len(rows)))
    by_chance = np.mean([skew(draw) for draw in random_draws])
    return bool(skew(sites[rows]) > by_chance + _MAX_SKEW)


def _damp(centred: np.ndarray, damping: np.ndarray) -> np.ndarray:
    # Classes lie closer together at some sites than at others, so only the direction counts.
    directions = normalize(centred)
    return directions - directions @ damping @ damping.T


def _mutual_neighbours(directions: np.ndarray, sites: np.ndarray, classes: np.ndarray | None) -> scipy.sparse.csr_array:
    """Marks [N, N] of the images of different sites that are among each other's nearest, and share their class."""
    is_near = np.zeros((len(sites), len(sites)), bool)
    for site in np.unique(sites):
        similarity = directions @ directions[sites == site].T
        count = max(int(_NEAREST_SHARE * similarity.shape[1]), 1)
        is_near[:, sites == site] = similarity >= np.partition(similarity, -count, 1)[:, -count, None]
    is_pair = is_near & is_near.T & (sites[:, None] != sites)
    if classes is not None:
        is_pair &= classes[:, None] == classes
    return scipy.sparse.csr_array(is_pair, dtype=np.float32)


def _joint_classes(space: FeatureSpace, labels: np.ndarray) -> np.ndarray | None:
    """A number [N] that images share if every head gives them one class. None if no head can be learnt."""
    completed = [complete_labels(space, class_ids) for class_ids in labels.T if can_learn(class_ids)]
    if not completed:
        return None
    _, joint = np.unique(np.stack(completed, 1), axis=0, return_inverse=True)
    return joint.ravel()


def _leave_one_out_error(space: FeatureSpace, labels: np.ndarray) -> float:
    """The squared error of each label's class indicator when it is predicted from the other labels."""
    error = 0.0
    for class_ids in filter(can_learn, labels.T):
        rows = np.flatnonzero(class_ids >= 0)
        seen, among_seen = np.unique(class_ids[rows], return_inverse=True)
        error += np.sum((leave_one_out_scores(space, rows, among_seen) - np.eye(len(seen))[among_seen]) ** 2)
    return error


def _domain_shift(points: np.ndarray, sites: np.ndarray, classes: np.ndarray) -> float:
    """Of the mistakes in predicting the site from the class, the share that predicting it from the points avoids."""
    first, second = np.array_split(np.random.default_rng(0).permutation(np.flatnonzero(sites >= 0)), 2)
    site_count = sites.max() + 1
    mistakes_by_class = 0
    mistakes_by_points = 0
    for train, test in ((first, second), (second, first)):
        counts = np.zeros((classes.max() + 1, site_count))
        np.add.at(counts, (classes[train], sites[train]), 1)
        mistakes_by_class += np.sum(counts[classes[test]].argmax(1) != sites[test])
        classifier = _fit_site_classifier(points[train], sites[train], site_count)
        mistakes_by_points += np.sum(classifier.logits(points[test]).argmax(1) != sites[test])
    return float((mistakes_by_class - mistakes_by_points) / max(mistakes_by_class, 1))


def _balanced_sample(sites: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Rows in which small sites keep their say, and so do the labels."""
    shuffled = np.random.default_rng(0).permutation(len(sites))
    rank_in_site = np.empty(len(sites))
    for site in np.unique(sites):
        rank_in_site[shuffled[sites[shuffled] == site]] = np.arange(np.sum(sites == site))
    labelled = shuffled[(labels[shuffled] >= 0).any(1)][: _MAX_IMAGES // 2]
    return np.union1d(labelled, np.argsort(rank_in_site, kind="stable")[:_MAX_IMAGES])


def _fit_site_classifier(points: np.ndarray, sites: np.ndarray, site_count: int) -> LinearClassifier:
    """Linear discriminant analysis."""
    points = points[sites >= 0].astype(float)
    sites = sites[sites >= 0]
    count = max(len(points), 1)
    width = points.shape[1]
    sizes = np.bincount(sites, minlength=site_count)
    means = np.eye(site_count)[sites].T @ points / np.maximum(sizes, 1)[:, None]
    residuals = points - means[sites]
    covariance = residuals.T @ residuals / count
    ridge = (0.1 + width / count) * np.trace(covariance) / width + 1e-6
    weights = np.linalg.solve(covariance + ridge * np.eye(width), means.T)
    return LinearClassifier(weights, np.log(sizes + 1e-9) - np.sum(means.T * weights, 0) / 2)
