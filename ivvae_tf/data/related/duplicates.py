"""Near-duplicates: the same picture re-saved, resized, mirrored, turned or brightened.

A duplicate can lose its score or be called a label conflict, so doubtful pairs stay apart.
"""

import numpy as np

from ivvae_tf.data.images import storage
from ivvae_tf.data.related import alignment, candidates, components, pixels, spectra


def find_duplicates(thumbnails: storage.Images) -> np.ndarray:
    """For N images uint8 [H, W, 1 or 3], a number [N] that duplicates share and other images do not.

    The numbers count from 0 in the order of the images. Which images share one does not depend on that order.
    """
    identical = pixels.find_identical(thumbnails)
    found = candidates.find_candidates(thumbnails, pixels.select_comparable(thumbnails, identical))
    # In a crowd, a thumbnail cannot tell a copy from another shot.
    uncrowded = np.flatnonzero(found.crowding <= candidates.CROWD_CORRELATION)
    if not len(uncrowded):
        return components.join_pairs(identical, np.zeros((0, 2), int))

    def are_duplicates(batch: np.ndarray) -> np.ndarray:
        first, second = (thumbnails[rows] for rows in found.pairs[batch].T)
        poses = spectra.estimate_poses(spectra.compute_spectra(first), spectra.compute_spectra(second))
        return _is_same_picture(alignment.measure_differences(first, second, poses), found.crowding[batch])

    pairs = found.pairs[uncrowded[pixels.map_batches(are_duplicates, uncrowded)]]
    # A long chain of tiny changes is a video.
    is_short = components.measure_chains(pairs, len(identical)) <= candidates.CROWD
    return components.join_pairs(identical, pairs[is_short])


def _is_same_picture(differences: alignment.Differences, crowding: np.ndarray) -> np.ndarray:
    """benchmarks/related.py measures the rule."""
    shift, peak, typical, tint, detail = differences
    # Burnt highlights move edges a little, and always leave a difference too.
    is_in_place = shift < np.minimum(0.05 + 0.03 * peak, 0.2)
    # The more look-alikes an image has, the closer a duplicate must be.
    is_close = peak < detail * np.interp(crowding, [0.8, 0.95], [0.6, 0.2])
    # A flaw changes one place, whereas copying leaves its traces everywhere.
    differs_in_one_place = peak > 0.4 + 4.5 * typical
    return is_in_place & is_close & ~differs_in_one_place & (tint < 15)
