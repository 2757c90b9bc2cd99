"""Groups images that are copies of one another: re-saved, resized, mirrored, turned or brightened.

docs/copies.md has the method, its measured rates and its limits.
"""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from ivvae_tf.data.images import likeness, storage

_BATCH = 64
_ROUNDS = 6
# Of an image's nearest signatures, the three that correlate best are compared exactly. The next tells its crowding.
_NEAREST = 8
_COMPARED = 3
_TREES = 6
_LEAF = 1024
_SIGNATURE = 64


def groups(thumbnails: storage.Images) -> np.ndarray:
    """For N images uint8 [H, W, 1 or 3], a number [N] that copies share and other images do not.

    The numbers count from 0 in the order of the images. Which images share one does not depend on that order.
    """
    if not len(thumbnails):
        return np.zeros(0, int)
    digests = _by_batch(lambda rows: _digests(thumbnails[rows]), np.arange(len(thumbnails)))
    _, distinct, same_as = np.unique(digests, return_index=True, return_inverse=True)
    leaders = np.arange(len(distinct))
    # Plain images look alike by chance, so only identical pixels make them copies.
    detailed = np.flatnonzero(~_by_batch(lambda rows: likeness.is_plain(thumbnails[rows]), distinct))
    if len(detailed) > 1:
        leaders[detailed] = detailed[_leaders(thumbnails, distinct[detailed])]
    return pd.factorize(leaders[same_as])[0]


def _digests(images: np.ndarray) -> np.ndarray:
    return np.array([hashlib.sha256(image.tobytes()).digest() for image in images], "S16")


def _by_batch(function: Callable[[np.ndarray], np.ndarray], items: np.ndarray, size: int = _BATCH) -> np.ndarray:
    first = function(items[:size])
    results = np.empty((len(items), *first.shape[1:]), first.dtype)
    for start in range(0, len(items), size):
        results[start : start + size] = function(items[start : start + size]) if start else first
    return results


def _leaders(images: storage.Images, rows: np.ndarray) -> np.ndarray:
    """For each of those images, the index in `rows` of the one that stands for its group.

    A group goes into the next round as its leader alone, so that many copies do not hide further ones.
    """
    spectra = _by_batch(lambda some: likeness.spectra(images[some]), rows)
    sample = likeness.signatures(spectra[:4096]).astype(float)
    axes = np.linalg.eigh(np.cov(sample.T))[1][:, -_SIGNATURE:].astype(np.float32)
    signatures = _by_batch(lambda some: likeness.signatures(some) @ axes, spectra, _LEAF)

    def poses(pairs: np.ndarray) -> likeness.Poses:
        return likeness.poses(spectra[pairs[:, 0]], spectra[pairs[:, 1]])

    def are_copies(pairs: np.ndarray) -> np.ndarray:
        first, second = images[rows[pairs[:, 0]]], images[rows[pairs[:, 1]]]
        return _are_copies(likeness.differences(first, second, poses(pairs)), crowding[pairs].max(1))

    everyone = np.arange(len(rows))
    leaders, asking, crowding = everyone, everyone, np.zeros(len(rows))
    for _ in range(_ROUNDS):
        near = _nearest(signatures, np.flatnonzero(leaders == everyone), asking)
        pairs = np.stack(np.broadcast_arrays(asking[:, None], near), axis=-1)
        alike = _by_batch(lambda some: poses(some).correlation, pairs.reshape(-1, 2), _LEAF).reshape(near.shape)
        alike[near == asking[:, None]] = 0
        order = np.argsort(-alike, axis=1, kind="stable")
        alike, pairs = np.take_along_axis(alike, order, 1), np.take_along_axis(pairs, order[..., None], 1)
        crowding[asking] = alike[:, _COMPARED]
        is_near = alike[:, :_COMPARED] > np.interp(crowding[asking], [0.7, 0.95], [0.85, 0.96])[:, None]
        pairs = np.unique(np.sort(pairs[:, :_COMPARED][is_near]), axis=0)
        if not len(pairs) or not len(pairs := pairs[_by_batch(are_copies, pairs)]):
            break
        leaders = _gathered(pairs, len(rows))[leaders]
        asking = np.unique(leaders[np.union1d(pairs, asking[np.isin(near, pairs).any(1)])])
    return leaders


def _are_copies(left: likeness.Differences, crowding: np.ndarray) -> np.ndarray:
    """The more look-alikes an image has, the closer a copy must be. benchmarks/copies.py measures the rule."""
    # Resampling does most harm to strong, thin strokes.
    expected = left.detail * np.maximum(1, left.detail / 22) + 1e-3
    mismatch = (left.slip + 0.1) * np.sqrt(left.peak / expected) * np.clip(crowding, 0.75, 1) ** 2.5
    # Forms and frames from a fixed camera agree but for one place, whereas copying leaves its traces everywhere.
    differs_in_one_place = (crowding > 0.9) & (left.peak > 1 + 5 * left.typical)
    return (mismatch < 0.102) & ~differs_in_one_place


def _gathered(pairs: np.ndarray, count: int) -> np.ndarray:
    """The leader of each image. The best linked take those within two links, so that a chain breaks into pieces."""
    ends = np.vstack([pairs, pairs[:, ::-1]]).T
    links = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (count, count))
    linked = np.unique(pairs)
    leaders, is_free = np.arange(count), np.ones(count, bool)
    for leader in linked[np.argsort(-np.diff(links.indptr)[linked], kind="stable")]:
        reached = [leader]
        for _ in range(3):
            reached = [image for image in reached if is_free[image]]
            leaders[reached], is_free[reached] = leader, False
            reached = list({j for i in reached for j in links.indices[links.indptr[i] : links.indptr[i + 1]]})
    return leaders


def _nearest(points: np.ndarray, among: np.ndarray, asking: np.ndarray) -> np.ndarray:
    """About the nearest points, [len(asking), _NEAREST]. Where there are too few, a point's own index fills up."""
    found = np.repeat(asking[:, None], _NEAREST, 1)
    distances = np.full(found.shape, np.inf, np.float32)
    places = np.full(len(points), -1)
    places[asking] = np.arange(len(asking))
    generator = np.random.default_rng(0)
    for _ in range(_TREES if len(among) > _LEAF else 1):
        for leaf in _leaves(points, among, generator):
            own = leaf[places[leaf] >= 0]
            at = places[own]
            new = np.square(points[leaf]).sum(1) - 2 * points[own] @ points[leaf].T
            known = np.column_stack([own, found[at]])
            columns = np.searchsorted(leaf, known).clip(max=len(leaf) - 1)
            row, place = np.nonzero(leaf[columns] == known)
            new[row, columns[row, place]] = np.inf
            new = np.hstack([distances[at], new])
            best = np.argpartition(new, _NEAREST - 1)[:, :_NEAREST]
            distances[at] = np.take_along_axis(new, best, 1)
            kept = np.take_along_axis(found[at], best.clip(max=_NEAREST - 1), 1)
            found[at] = np.where(best < _NEAREST, kept, leaf[(best - _NEAREST).clip(0)])
    return np.where(np.isfinite(distances), found, asking[:, None])


def _leaves(points: np.ndarray, rows: np.ndarray, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Halves the rows along the line through two of them, again and again. Near points mostly stay together."""
    if len(rows) <= _LEAF:
        yield np.sort(rows)
        return
    one, other = points[generator.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(points[rows] @ (one - other), kind="stable")], 2):
        yield from _leaves(points, half, generator)
