"""Chooses the images whose labels would teach the most.

An image covers those that are like it. Each choice is the image that adds most to what the labelled ones cover, where
an image counts by how unsure the learner is of it. So the first are typical of large groups, a group that no label has
reached is found even if the learner feels sure of it, and later ones lie between the classes.
"""

import heapq
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from ivvae_tf.core.errors import check_integer, check_seed
from ivvae_tf.labelling import checks
from ivvae_tf.linear.learner import Learner

# A sample of this many stands for the unlabelled images, so that a choice takes as long in any set.
_SAMPLE = 1500
# An image covers another by exp(_SHARPNESS * (cosine - 1)).
_SHARPNESS = 3.0
# An image that the learner is sure of still counts this much. A class that it takes for another is otherwise never met.
_LEAST_WEIGHT = 0.15
_OTHER_SITE = 0.6


def choose(
    features: Any, labels: Any, class_sizes: Sequence[int], count: int, *, among: Any = None, seed: int = 0
) -> np.ndarray:
    """The rows of the `count` images most worth labelling, best first, or of fewer if fewer lack a label.

    Args:
        features: [N, F], such as a backbone's features or a run's codes.
        labels: class ids [N, heads], or [N] for one head, with -1 where there is none. All may be -1.
        class_sizes: the number of classes of each head.
        count: how many images to choose.
        among: bool [N], true for the images that may be chosen. Leave out those that are held out for testing.
        seed: of the random parts of the choice.
    """
    features = checks.features(features)
    labels, among = checks.labels(labels, class_sizes, len(features)), checks.among(among, len(features))
    learner = Learner(features)
    return worthwhile(learner.points, learner.probs_by_head(labels, class_sizes), labels, among, count, seed)


def worthwhile(
    points: np.ndarray,
    probs: Sequence[np.ndarray],
    labels: np.ndarray,
    among: np.ndarray,
    count: int,
    seed: int = 0,
    sites: np.ndarray | None = None,
) -> np.ndarray:
    """As `choose`, from the images' places [N, D], each head's probabilities [N, C] and labels [N, heads].

    With `sites` [N], an image covers less at other sites, and each site gets a choice if there are enough.
    """
    count, seed = check_integer("count", count, 1), check_seed(seed)
    is_labelled, shuffled = (labels >= 0).all(1), np.random.default_rng(seed).permutation(len(points))
    rows, margins = shuffled[(among & ~is_labelled)[shuffled]], _margins(probs)
    if not len(rows):
        return rows
    if margins.any() and not is_labelled.any():
        # The probabilities come from labels that are not given here. What they are sure of, those labels cover.
        rows = rows[np.sort(np.argsort(margins[rows], kind="stable")[: max(len(rows) // 5, count)])]
    sites = np.full(len(points), -1) if sites is None else sites
    # The first of each site go ahead, so that the sample lacks none.
    firsts = np.isin(np.arange(len(rows)), np.unique(sites[rows], return_index=True)[1])
    rows, centre = rows[np.argsort(~firsts, kind="stable")], points.mean(0)
    directions = normalize(points[sample := rows[:_SAMPLE]] - centre)

    def cover(by: np.ndarray) -> np.ndarray:
        cosines = normalize(points[by] - centre) @ directions.T
        return np.exp(_SHARPNESS * (cosines - 1)) * np.where(sites[by, None] == sites[sample], 1, _OTHER_SITE).astype(
            cosines.dtype
        )

    covers, covered = cover(sample), np.zeros(len(sample), points.dtype)
    for known in np.array_split(np.flatnonzero(is_labelled), is_labelled.sum() // _SAMPLE + 1):
        if len(known):
            covered = np.maximum(covered, cover(known).max(0))
    weights = (1 - margins[sample] + _LEAST_WEIGHT).astype(covers.dtype)
    chosen = _from_every_site(_greedy(covers, covered, weights, count), sites[sample], covers @ weights)
    # So many more are a fair cover by chance alone.
    return np.concatenate([sample[chosen], rows[_SAMPLE:count]])


def _greedy(covers: np.ndarray, covered: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """The rows of `covers` [M, M] that, one after another, add most to `covered` [M] under the `weights` [M]."""

    def gain(rows: np.ndarray) -> np.ndarray:
        return np.maximum(rows - covered, 0) @ weights

    # A gain only ever falls, so one that is still the best when it is worked out again is the best.
    waiting, chosen = sorted(zip((-gain(covers)).tolist(), range(len(covers)), strict=True)), list[int]()
    while waiting and len(chosen) < count:
        row = heapq.heappop(waiting)[1]
        entry = (-float(gain(covers[row])), row)
        if waiting and entry > waiting[0]:
            heapq.heappush(waiting, entry)
        else:
            chosen.append(row)
            covered = np.maximum(covered, covers[row])
    return chosen


def _from_every_site(chosen: list[int], sites: np.ndarray, worth: np.ndarray) -> list[int]:
    """The last choices give way to the image of most `worth` [M] at each of the `sites` [M] that has none."""
    missing = np.setdiff1d(sites[sites >= 0], sites[chosen])
    if len(chosen) < len(np.unique(sites)):
        return chosen
    spare = [row for place, row in enumerate(chosen) if sites[row] in sites[chosen[:place]]][::-1][: len(missing)]
    return [row for row in chosen if row not in spare] + [
        int(np.where(sites == site, worth, -1).argmax()) for site in missing
    ]


def _margins(probs: Sequence[np.ndarray]) -> np.ndarray:
    """By how much the likeliest class leads the next, in the head where that is least; [N]."""
    return np.min(
        [np.diff(np.sort(own, 1)[:, -2:])[:, 0] if own.shape[1] > 1 else np.zeros(len(own)) for own in probs], 0
    )
