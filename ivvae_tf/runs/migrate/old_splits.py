"""How the formats 1 and 2 filled the splits that a user's images lacked. Each gives parts [N] and `held_out` [N]."""

import hashlib
import os

import numpy as np

from ivvae_tf.data.split_names import TEST, TRAIN, VALIDATION
from ivvae_tf.data.splits import draws_of
from ivvae_tf.data.table import ImageTable


def format_1_split(table: ImageTable, holdout: float) -> tuple[np.ndarray, np.ndarray]:
    """A share of each class, in the order of a hash of the files' names."""
    labels = table.labels
    parts = table.split.copy()
    is_labelled = labels.max(1) >= 0
    keys = np.random.default_rng(0).random(len(parts))
    if table.info.folder:
        keys = np.array([hashlib.sha256(os.fsencode(path)).digest()[:8] for path in table.names])
    order = np.argsort(keys, kind="stable")
    if is_labelled.any():
        parts[(parts == TEST) & ~is_labelled] = TRAIN
    if not (parts == TEST).any():
        candidates = order[(is_labelled & (parts == TRAIN))[order]]
        share = min(holdout, 5000 / max(len(candidates), 1))
        for class_id in np.unique(labels[candidates, 0]):
            rows = candidates[labels[candidates, 0] == class_id]
            test_count = min(round(share * len(rows)), len(rows) - 1)
            parts[rows[:test_count]] = TEST
    held_out = parts == TEST
    for part in (TEST, VALIDATION):
        if not (parts == part).any():
            spare = order[(parts == TRAIN)[order]]
            unlabelled = spare[~is_labelled[spare]]
            candidates = unlabelled if len(unlabelled) else spare
            count = min(max(len(spare) // 20, 1), 500)
            parts[candidates[:count]] = part
    return parts, held_out


def format_2_split(table: ImageTable, holdout: float) -> tuple[np.ndarray, np.ndarray]:
    """By a hash of each image's content or group, with many identical copies told apart by their names."""
    labels = table.labels
    draws = _draws(table)
    is_labelled = labels.max(1) >= 0
    parts = table.split.copy()
    held_out = parts == TEST
    is_training = parts == TRAIN
    # Each class's image with the highest draw stays in training.
    highest_draws = []
    for class_ids in labels.T:
        for class_id in set(class_ids[is_training]) - {-1}:
            highest_draws.append(draws[is_training & (class_ids == class_id)].max())
    is_needed = is_training & np.isin(draws, highest_draws)
    if not (held_out & is_labelled).any():
        held_out |= is_training & (draws < holdout)
    if is_labelled.any():
        parts[held_out] = np.where(is_labelled & ~is_needed, TEST, TRAIN)[held_out]
    for part, start in ((TEST, 0), (VALIDATION, max(holdout, 0.05))):
        is_spare = parts == TRAIN
        if not (parts == part).any() and is_spare.any():
            is_candidate = is_spare & ~is_labelled
            if not is_candidate.any():
                is_candidate = is_spare & ~is_needed
            if not is_candidate.any():
                is_candidate = is_spare
            rows = np.flatnonzero(is_candidate)
            distances = (draws[rows] - start) % 1
            order = np.argsort(distances, kind="stable")
            nearest = order[distances[order] <= max(0.05, distances.min())]
            count = min(500, max(is_spare.sum() // 2, 1))
            parts[rows[nearest[:count]]] = part
    return parts, held_out


def _draws(table: ImageTable) -> np.ndarray:
    digests = list(map(bytes, table.digests))
    if table.info.folder:
        draws = draws_of(digests)
        names = [path.rpartition("/")[2] for path in table.names]
    else:
        draws = np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])
        names = [str(row) for row in range(len(digests))]
    _, kinds, counts = np.unique(draws, return_inverse=True, return_counts=True)
    common = np.flatnonzero(counts[kinds] > max(3, 0.02 * len(draws))).tolist()
    draws[common] = draws_of(f"{draws[row]} {names[row]}".encode(errors="replace") for row in common)
    if table.group_names is not None:
        is_grouped = table.group_names != ""
        draws[is_grouped] = draws_of(name.encode(errors="replace") for name in table.group_names[is_grouped])
    return draws
