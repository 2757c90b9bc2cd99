"""Links shots of one object or scene. They agree in what is unusual about them; two objects of one design do not."""

import numpy as np
import pandas as pd

from ivvae_tf.data.images import storage
from ivvae_tf.data.related import candidates, components, neighbours, pixels

_SIDE = 24
_RIM = 2
_NEIGHBOURS = 8
# What is usual lies in the largest principal components. A small set gives up fewer, or they would be its own objects.
_COMPONENTS = 20
_IMAGES_PER_COMPONENT = 30
_SAMPLE_SIZE = 4096
# Two images are linked above a cosine in this range, at a multiple of their median cosine with other images.
_LINKING_COSINES = (0.4, 0.85)
_TIMES_CHANCE = 9
# Look-alikes form long chains of weak links. Only the close frames of a video make a larger group than this.
_LONGEST_WEAK_CHAIN = 48
# A changed copy lies within this share of the distance to an image's other look-alikes.
_COPY_DISTANCE = 0.3
_STILL_CORRELATION = 0.98
# A few wrong labels do not make a video into different objects.
_PURITY = 0.9
# A group that is too large loses its weakest links, step by step.
_STRICTER_COSINES = [*(1 - 0.5 * 0.8 ** np.arange(24)), np.inf]


def link_scenes(thumbnails: storage.Images, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`groups` [N], joined where their pictures show one object or scene. `labels` [N, heads] limit their sizes."""
    rows = pixels.select_comparable(thumbnails, pixels.find_identical(thumbnails))
    if len(rows) < 2:
        return groups
    shots, shot_cosines = _find_links(_describe_unusual(thumbnails, rows))
    found = candidates.find_candidates(thumbnails, rows)
    # A mirrored or turned copy can be too changed to count as a duplicate, and would still leak.
    is_copy = 1 - found.correlations < _COPY_DISTANCE * (1 - found.crowding)
    is_copy[is_copy] = components.measure_chains(found.pairs[is_copy], len(groups)) <= candidates.CROWD
    # The frames of a video in which nothing moves are a principal component, so nothing about them is unusual.
    # They count as the weakest links, so that a fixed camera's whole class falls apart at once.
    stills = found.pairs[found.crowding > _STILL_CORRELATION]
    pairs = np.concatenate([rows[shots], found.pairs[is_copy], stills])
    cosines = np.concatenate([shot_cosines, found.correlations[is_copy], np.zeros(len(stills))])
    is_kept = ~_is_before_fixed_camera(found.pairs, stills, labels)[pairs].any(1)
    return _join_within_limits(groups, pairs[is_kept], cosines[is_kept], labels)


def _is_before_fixed_camera(look_alikes: np.ndarray, stills: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which images [N] are stills whose look-alikes have several classes, and so are different objects."""
    rows = np.arange(len(labels))
    crowds = components.join_pairs(rows, look_alikes)
    is_mixed = np.zeros(len(rows), bool)
    for classes in labels.T:
        counts = pd.DataFrame({"crowd": crowds, "label": classes})[classes >= 0].value_counts().groupby("crowd")
        purity = counts.max() / counts.sum()
        is_mixed |= np.isin(crowds, purity.index[purity < _PURITY])
    return is_mixed & np.isin(rows, stills)


def _join_within_limits(groups: np.ndarray, pairs: np.ndarray, cosines: np.ndarray, labels: np.ndarray) -> np.ndarray:
    joined = components.join_pairs(groups, pairs)
    is_kept = np.ones(len(pairs), bool)
    for threshold in _STRICTER_COSINES:
        is_oversized = components.is_oversized(joined, labels)
        if not is_oversized.any():
            break
        is_kept &= (cosines > threshold) | ~is_oversized[pairs[:, 0]]
        joined = components.join_pairs(groups, pairs[is_kept])
    return joined


def _find_links(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows [M, 2] and their cosines [M]. Simple images, such as digits, often agree well by chance."""
    nearest, cosines = neighbours.find_neighbours(vectors, _NEIGHBOURS)
    chance = pixels.map_batches(lambda batch: np.median(np.abs(batch @ vectors[:256].T), axis=1), vectors)
    needed = np.clip(_TIMES_CHANCE * (chance[:, None] + chance[nearest]) / 2, *_LINKING_COSINES)
    is_link = cosines > needed
    rows = np.arange(len(vectors))
    pairs = np.stack(np.broadcast_arrays(rows[:, None], nearest), axis=-1)
    for threshold in np.linspace(*_LINKING_COSINES, 10)[1:]:
        is_short = components.measure_chains(pairs[is_link], len(rows)) <= _LONGEST_WEAK_CHAIN
        is_link[is_link] = is_short | (cosines[is_link] > threshold)
    return pairs[is_link], cosines[is_link]


def _describe_unusual(thumbnails: storage.Images, rows: np.ndarray) -> np.ndarray:
    """Unit vectors [len(rows), 576] of the detail that the set's mean and its principal components do not explain."""
    details = pixels.map_batches(lambda batch: _extract_detail(thumbnails[batch]), rows)
    # The rows are in the order of their digests, so the first are a random sample that new images change little.
    sample = details[:_SAMPLE_SIZE]
    details -= sample.mean(0)
    count = min(_COMPONENTS, len(rows) // _IMAGES_PER_COMPONENT)
    _, axes = np.linalg.eigh(sample.T @ sample)
    usual = axes[:, ::-1][:, :count]
    for start in range(0, len(details), _SAMPLE_SIZE):
        block = details[start : start + _SAMPLE_SIZE]
        block -= block @ usual @ usual.T
        block /= np.linalg.norm(block, axis=1, keepdims=True) + 1e-6
    return details


def _extract_detail(images: np.ndarray) -> np.ndarray:
    """Band-passed grey levels with their local contrast evened, so that exposure and lighting do not matter."""
    grey = pixels.to_grey(pixels.to_planes(images))
    detail = pixels.smooth(grey, 0.8) - pixels.smooth(grey, 2.5)
    detail /= np.sqrt(pixels.smooth(np.square(detail), 3) + 0.5)
    return pixels.smooth(detail[:, _RIM:-_RIM, _RIM:-_RIM], 0, _SIDE).reshape(len(images), -1)
