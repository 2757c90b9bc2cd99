"""Pairs of images that may be one picture, in any pose."""

from typing import NamedTuple

import numpy as np

from ivvae_tf.data.images import storage
from ivvae_tf.data.related import neighbours, pixels, spectra

# An image with this many look-alikes comes from a fixed camera, a video or a form.
CROWD = 12
CROWD_CORRELATION = 0.95
_CANDIDATES_PER_IMAGE = 4


class Candidates(NamedTuple):
    """Pairs of rows [M, 2], the correlations [M] of their spectra, and those [M] with their twelfth look-alike."""

    pairs: np.ndarray
    correlations: np.ndarray
    crowding: np.ndarray


def find_candidates(thumbnails: storage.Images, rows: np.ndarray) -> Candidates:
    """The few best matches of each image in `rows`, where they are close."""
    if len(rows) < 2:
        return Candidates(np.zeros((0, 2), int), np.zeros(0), np.zeros(0))
    harmonics = pixels.map_batches(lambda batch: spectra.compute_spectra(thumbnails[batch]), rows)
    nearest, _ = neighbours.find_neighbours(pixels.map_batches(spectra.compute_signatures, harmonics), CROWD)

    def correlate(pairs: np.ndarray) -> np.ndarray:
        return spectra.estimate_poses(harmonics[pairs[:, 0]], harmonics[pairs[:, 1]]).correlation

    pairs = np.column_stack([np.repeat(np.arange(len(rows)), nearest.shape[1]), nearest.ravel()])
    correlations = pixels.map_batches(correlate, pairs, 512)
    ranked = np.sort(correlations.reshape(nearest.shape), axis=1)
    crowding = ranked[:, 0] if nearest.shape[1] == CROWD else np.zeros(len(rows))
    needed = np.maximum(ranked[:, -_CANDIDATES_PER_IMAGE:].min(1), np.interp(crowding, [0.7, 0.95], [0.85, 0.97]))
    chosen = np.flatnonzero(correlations >= needed[pairs[:, 0]])
    distinct, first = np.unique(np.sort(pairs[chosen]), axis=0, return_index=True)
    return Candidates(rows[distinct], correlations[chosen[first]], crowding[distinct].max(1))
