"""Active learning's acquisition function: chooses the images whose labels would teach the most.

An image covers those that are like it. Each choice is the image that adds most to what the labelled ones cover, where
an image counts by how unsure the probe is of it. So the first are typical of large groups, a group that no label has
reached is found even if the probe feels sure of it, and later ones lie between the classes.
"""

import heapq
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from ivvae_tf.analysis import checks
from ivvae_tf.core.errors import check_integer, check_seed
from ivvae_tf.probe.probe import Probe

# A sample of this many stands for the unlabelled images, so that a choice takes as long in any set.
_SAMPLE_SIZE = 1500
# An image covers another by exp(_SHARPNESS * (cosine - 1)).
_SHARPNESS = 3.0
# An image that the probe is sure of still counts this much. A class that it takes for another is otherwise never met.
_MIN_WEIGHT = 0.15
_COVER_AT_OTHER_SITES = 0.6


def choose(
    features: Any, labels: Any, class_sizes: Sequence[int], count: int, *, among: Any = None, seed: int = 0
) -> np.ndarray:
    """Active learning: the rows of the `count` images most worth labelling, best first, or fewer if fewer lack a label.

    Args:
        features: [N, F], such as a backbone's features or a run's codes.
        labels: class ids [N, heads], or [N] for one head, with -1 where there is none. All may be -1.
        class_sizes: the number of classes of each head.
        count: how many images to choose.
        among: bool [N], true for the images that may be chosen. Leave out those that are held out for testing.
        seed: of the random parts of the choice.
    """
    features = checks.features(features)
    labels = checks.labels(labels, class_sizes, len(features))
    among = checks.among(among, len(features))
    return acquire(Probe.from_features(features, labels, class_sizes), among, count, seed=seed)


def acquire(
    probe: Probe,
    among: np.ndarray,
    count: int,
    *,
    seed: int = 0,
    sites: np.ndarray | None = None,
    probs: Sequence[np.ndarray] | None = None,
) -> np.ndarray:
    """As `choose`, among a probe's images. Each head's `probs` [N, C] take the place of the probe's own.

    With `sites` [N], an image covers less at other sites, and each site gets a choice if there are enough.
    """
    count = check_integer("count", count, 1)
    points = probe.space.points
    sites = np.full(len(points), -1) if sites is None else sites
    is_labelled = (probe.labels >= 0).all(1)
    margins = _margins(probs or probe.quick_probs)
    margins[_contradicts_names(probe)] = 0
    shuffled = np.random.default_rng(check_seed(seed)).permutation(len(points))
    candidates = shuffled[(among & ~is_labelled)[shuffled]]
    if not len(candidates):
        return candidates
    if probs and not is_labelled.any():
        # The probabilities come from labels that are not given here. What they are sure of, those labels cover.
        least_sure = np.argsort(margins[candidates], kind="stable")[: max(len(candidates) // 5, count)]
        candidates = candidates[np.sort(least_sure)]
    candidates = _first_of_each_site_ahead(candidates, sites)
    sample = candidates[:_SAMPLE_SIZE]
    centre = points.mean(0)
    directions = normalize(points[sample] - centre)

    def cover_by(rows: np.ndarray) -> np.ndarray:
        cover = np.exp(_SHARPNESS * (normalize(points[rows] - centre) @ directions.T - 1))
        cover[sites[rows, None] != sites[sample]] *= _COVER_AT_OTHER_SITES
        return cover

    covered = np.zeros(len(sample), points.dtype)
    labelled = np.flatnonzero(is_labelled)
    for start in range(0, len(labelled), _SAMPLE_SIZE):
        covered = np.maximum(covered, cover_by(labelled[start : start + _SAMPLE_SIZE]).max(0))
    covers = cover_by(sample)
    weights = (1 - margins[sample] + _MIN_WEIGHT).astype(covers.dtype)
    chosen = _greedy_cover(covers, covered, weights, count)
    chosen = _reach_every_site(chosen, sites[sample], covers @ weights)
    # So many more are a fair cover by chance alone.
    return np.concatenate([sample[chosen], candidates[_SAMPLE_SIZE:count]])


def _first_of_each_site_ahead(rows: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """So that the sample lacks no site."""
    _, firsts = np.unique(sites[rows], return_index=True)
    return np.concatenate([rows[np.sort(firsts)], np.delete(rows, firsts)])


def _greedy_cover(covers: np.ndarray, covered: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """The rows of `covers` [M, M] that, one after another, add most to `covered` [M] under the `weights` [M]."""

    def gain(rows: np.ndarray) -> np.ndarray:
        return np.maximum(rows - covered, 0) @ weights

    # A gain only ever falls, so one that is still the best when it is worked out again is the best.
    waiting = sorted(zip((-gain(covers)).tolist(), range(len(covers)), strict=True))
    chosen: list[int] = []
    while waiting and len(chosen) < count:
        _, row = heapq.heappop(waiting)
        entry = (-float(gain(covers[row])), row)
        if waiting and entry > waiting[0]:
            heapq.heappush(waiting, entry)
        else:
            chosen.append(row)
            covered = np.maximum(covered, covers[row])
    return chosen


def _reach_every_site(chosen: list[int], sites: np.ndarray, worth: np.ndarray) -> list[int]:
    """The last choices give way to the image of most `worth` [M] at each of the `sites` [M] that has none."""
    if len(chosen) < len(np.unique(sites)):
        return chosen
    missing = np.setdiff1d(sites[sites >= 0], sites[chosen])
    repeats = [row for place, row in enumerate(chosen) if sites[row] in sites[chosen[:place]]]
    dropped = repeats[::-1][: len(missing)]
    added = [int(np.where(sites == site, worth, -1).argmax()) for site in missing]
    return [row for row in chosen if row not in dropped] + added


def _contradicts_names(probe: Probe) -> np.ndarray:
    """Bool [N]: where class names that are trusted say otherwise than the probe, one of the two is wrong."""
    contradicts = np.zeros(len(probe.labels), bool)
    for head, logits in enumerate(probe.name_logits):
        if logits is not None and probe.name_weights[head]:
            contradicts |= logits.argmax(1) != probe.quick_probs[head].argmax(1)
    return contradicts


def _margins(probs: Sequence[np.ndarray]) -> np.ndarray:
    """By how much the likeliest class leads the next, in the head where that is least; [N]."""
    margins = []
    for head in probs:
        ranked = np.sort(head, 1)
        margins.append(ranked[:, -1] - ranked[:, -2] if head.shape[1] > 1 else np.zeros(len(head)))
    return np.min(margins, 0)
