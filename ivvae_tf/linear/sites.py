"""Takes the effect of the place where a photo was taken out of its features.

Centring each site would also take out its share of the classes. So sites are compared only through pairs of images
that are each other's nearest across two sites (Haghverdi et al. 2018) and are given the same class. The pairs' mean
difference is the sites' offset. What they still differ in is how a site changes each kind of image, and those
directions are damped. Pairs, classes and effects are found in turn.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
import scipy.special
from sklearn.preprocessing import normalize

from ivvae_tf.linear import coverage
from ivvae_tf.linear.learner import Learner, can_learn
from ivvae_tf.linear.space import Graph

_MOST_IMAGES, _FEWEST_OF_A_SITE, _DIRECTIONS = 3000, 30, 128
# An image's candidates at another site are this share of that site's images.
_NEAREST = 0.02
# Until the classes can be trusted, some pairs join two of them, and strong damping would merge those.
_BLIND_ROUNDS, _BLIND_DAMPING = 4, 400
_ROUNDS, _DAMPING = 3, 4000
# As if each site had so many more pairs with no offset.
_RIDGE = 4
# The features must tell the site better than the class alone does, by this share of what the class leaves open.
_LEAST_SHIFT = 0.6
# A classifier that goes by the site hides the shift from that test. Sites that the features tell this well are unlike.
_PLAIN_SHIFT = 0.9
# The share of the labels, beyond chance, that would have to move to other sites to be spread as the images are.
_SKEW = 0.25


class SiteEffects(NamedTuple):
    """For S sites.

    Attributes:
        kernel: with the `bias` [S], gives the logits of the sites from the features as they are; [F, S].
        centres: the mean of the features plus each site's offset, [S, F].
        damping: takes its part [F, K] out of the centred features, once along and once back.
    """

    kernel: np.ndarray
    bias: np.ndarray
    centres: np.ndarray
    damping: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, sites: np.ndarray, count: int, labels: np.ndarray) -> Self:
        """From features [N, F], ids [N] among `count` sites, and class ids [N, heads]. An unknown id is -1."""
        rows = _sample(sites, labels)
        learner, sites, labels = Learner(features[rows]), sites[rows], labels[rows]
        space, guesser = learner.space, _Guesser.of(learner.points, sites, count)
        fit = _Fit(space.points, np.where(sites >= 0, sites, guesser.logits(space.points).argmax(1)), count)
        classes = _classes(learner, labels)
        is_trusted = classes is not None and is_covered(learner, sites, labels)
        if classes is None or not is_trusted or _shift(space.points, sites, classes) > _LEAST_SHIFT:
            for _ in range(0 if is_trusted else _BLIND_ROUNDS):
                fit.refine(space.graph, None, _BLIND_DAMPING)
            for _ in range(0 if classes is None else _ROUNDS):
                fit.refine(space.graph, _classes(Learner(fit.cleaned()), labels), _DAMPING)
            # Labels that cover the images can tell whether it has helped. Others would reward going by the site.
            if is_trusted and _left_out_error(Learner(fit.cleaned()), labels) > _left_out_error(learner, labels):
                fit = _Fit(space.points, sites, count)
        kernel, axes = space.axes @ guesser.kernel, normalize(space.axes, axis=0)
        centres = space.mean + fit.offsets @ (space.axes / np.sum(space.axes**2, 0)).T
        parts = kernel, guesser.bias - space.mean @ kernel, centres, axes @ fit.damping
        return cls(*(part.astype(np.float32) for part in parts))

    def removed(self, features: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Features [N, F] without the effect of their `sites` [N], which are guessed where they are -1."""
        guesses = scipy.special.softmax(features @ self.kernel + self.bias, 1)
        shares = np.where(sites[:, None] >= 0, sites[:, None] == np.arange(len(self.bias)), guesses)
        return _damped(features - np.float32(shares) @ self.centres, self.damping)


def is_covered(learner: Learner, sites: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the labels [N, heads] speak for all the images. Skewed ones from unlike sites are soon doubted."""
    is_shifted = _shift(learner.points, sites, np.zeros_like(sites)) > _PLAIN_SHIFT
    return not any(coverage.far(learner, ids, is_shifted and _is_skewed(ids, sites)).any() for ids in labels.T)


def _is_skewed(ids: np.ndarray, sites: np.ndarray) -> bool:
    """Whether each class's labels come from other sites than a random draw of the images would."""
    rows, known = np.flatnonzero((ids >= 0) & (sites >= 0)), sites[sites >= 0]
    if not len(rows):
        return False
    usual = np.bincount(known) / len(known)

    def distance(drawn: np.ndarray) -> float:
        counts = np.zeros((ids.max() + 1, len(usual)))
        np.add.at(counts, (ids[rows], drawn), 1)
        return np.abs(counts - counts.sum(1, keepdims=True) * usual).sum() / (2 * len(rows))

    by_chance = np.mean([distance(drawn) for drawn in np.random.default_rng(0).choice(known, (10, len(rows)))])
    return bool(distance(sites[rows]) > by_chance + _SKEW)


def centred(points: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Points [N, ...] less the mean of each one's site, which for a small site is taken as nearer to 0."""
    points = points.copy()
    for site in np.unique(sites[sites >= 0]):
        points[sites == site] -= points[sites == site].sum(0) / (np.sum(sites == site) + _FEWEST_OF_A_SITE)
    return points


class _Fit:
    """The offsets [S, D] and the damping [D, K] of points [N, D], as far as the rounds have brought them."""

    def __init__(self, points: np.ndarray, sites: np.ndarray, count: int) -> None:
        self._points, self._sites = points, sites
        self.offsets = np.zeros((count, points.shape[1]), np.float32)
        self.damping = np.zeros((points.shape[1], 0), np.float32)

    def cleaned(self) -> np.ndarray:
        return _damped(self._points - self.offsets[self._sites], self.damping)

    def refine(self, graph: Graph, classes: np.ndarray | None, strength: float) -> None:
        pairs = _pairs(normalize(self.cleaned()), self._sites, classes)
        partners, members = pairs.sum(1)[:, None], np.eye(len(self.offsets), dtype=np.float32)[self._sites]
        # Least squares over the pairs, through the graph's Laplacian.
        by_site = (partners * members - pairs @ members).T
        offsets = np.linalg.solve(by_site @ members + _RIDGE / 2 * np.eye(len(by_site)), by_site @ self._points)
        self.offsets = (offsets - members.mean(0) @ offsets).astype(np.float32)

        # One pair differs by chance too. What all the pairs around an image share is the sites' doing.
        directions = normalize(self._points - self.offsets[self._sites])
        gaps, counts = (
            graph.averaging @ (graph.averaging @ own) for own in (partners * directions - pairs @ directions, partners)
        )
        gaps = gaps / (counts + 0.5)
        variances, axes = np.linalg.eigh(gaps.T @ gaps / len(gaps))
        self.damping = (axes * np.sqrt(1 - (1 + strength * variances.clip(0)) ** -0.5))[:, -_DIRECTIONS:]


def _damped(centred: np.ndarray, damping: np.ndarray) -> np.ndarray:
    # Classes lie closer together at some sites than at others, so only the direction counts.
    directions = normalize(centred)
    return directions - directions @ damping @ damping.T


def _pairs(directions: np.ndarray, sites: np.ndarray, classes: np.ndarray | None) -> scipy.sparse.csr_array:
    """Marks [N, N] of the images of different sites that are among each other's nearest, and share their class."""
    is_near = np.zeros((len(sites),) * 2, bool)
    for site in np.unique(sites):
        likeness = directions @ directions[sites == site].T
        count = max(int(_NEAREST * likeness.shape[1]), 1)
        is_near[:, sites == site] = likeness >= np.partition(likeness, -count, 1)[:, -count, None]
    is_alike = True if classes is None else classes[:, None] == classes
    return scipy.sparse.csr_array(is_near & is_near.T & (sites[:, None] != sites) & is_alike, dtype=np.float32)


def _classes(learner: Learner, labels: np.ndarray) -> np.ndarray | None:
    """A number [N] that images share if every head gives them one class. None if no head can be learnt."""
    guesses = [learner.completed(ids) for ids in labels.T if can_learn(ids)]
    return np.unique(np.stack(guesses, 1), axis=0, return_inverse=True)[1].ravel() if guesses else None


def _left_out_error(learner: Learner, labels: np.ndarray) -> float:
    """The squared error of each label's class indicator when it is predicted from the other labels."""
    error = 0.0
    for ids in filter(can_learn, labels.T):
        rows = np.flatnonzero(ids >= 0)
        seen, own = np.unique(ids[rows], return_inverse=True)
        error += np.sum((learner.left_out_scores(rows, own) - np.eye(len(seen))[own]) ** 2)
    return error


def _shift(points: np.ndarray, sites: np.ndarray, classes: np.ndarray) -> float:
    """Of the mistakes in guessing each half's sites from the class, the share that guessing from the points avoids."""
    halves, mistakes = np.array_split(np.random.default_rng(0).permutation(np.flatnonzero(sites >= 0)), 2), np.zeros(2)
    for seen, asked in (halves, halves[::-1]):
        counts = np.zeros((classes.max() + 1, sites.max() + 1))
        np.add.at(counts, (classes[seen], sites[seen]), 1)
        by_points = _Guesser.of(points[seen], sites[seen], sites.max() + 1).logits(points[asked])
        mistakes += [np.sum(own.argmax(1) != sites[asked]) for own in (counts[classes[asked]], by_points)]
    return float((mistakes[0] - mistakes[1]) / max(mistakes[0], 1))


def _sample(sites: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Rows in which small sites keep their say, and so do the labels."""
    order = np.random.default_rng(0).permutation(len(sites))
    turns = np.empty(len(sites))
    for site in np.unique(sites):
        turns[order[sites[order] == site]] = np.arange(np.sum(sites == site))
    labelled = order[(labels[order] >= 0).any(1)][: _MOST_IMAGES // 2]
    return np.union1d(labelled, np.argsort(turns, kind="stable")[:_MOST_IMAGES])


class _Guesser(NamedTuple):
    """Linear discriminant analysis of the sites."""

    kernel: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, sites: np.ndarray, count: int) -> Self:
        points, sites = points[sites >= 0].astype(float), sites[sites >= 0]
        (known, width), sizes = points.shape, np.bincount(sites, minlength=count)
        means = np.eye(count)[sites].T @ points / np.maximum(sizes, 1)[:, None]
        within = (points - means[sites]).T @ (points - means[sites]) / max(known, 1)
        ridge = (0.1 + width / max(known, 1)) * np.trace(within) / width + 1e-6
        kernel = np.linalg.solve(within + ridge * np.eye(width), means.T)
        return cls(kernel, np.log(sizes + 1e-9) - np.sum(means.T * kernel, 0) / 2)

    def logits(self, points: np.ndarray) -> np.ndarray:
        return points @ self.kernel + self.bias
