"""The grouped hold-out: says which split each image is in, so that related images share one.

Each group has a draw in 0-1 that is a hash of its content or of its name, and the held-out side is the low draws. So
more files move hardly any image. Stratification then moves the few groups that give each class its share.
"""

import enum
import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.split_names import TEST, TRAIN, VALIDATION
from ivvae_tf.data.stratification import stratify

_MAX_VALIDATION_IMAGES = 500
_VALIDATION_SHARE = 0.05
# From so many on, validation's share of the labels costs little, and is enough to calibrate on.
_LABELS_TO_SPARE = 800
_ENOUGH_TEST_LABELS = 100


class EarlierSplit(enum.IntEnum):
    """The side of the hold-out that an image must keep."""

    UNKNOWN = -1
    TRAINING = 0
    HELD_OUT = 1


class SplitInputs(NamedTuple):
    """For N images.

    Attributes:
        given: the split that the source gives each, [N].
        labels: class ids [N, heads], with -1 for none.
        duplicates: a number below N that near-duplicates share, [N].
        groups: a number below N that related images share, as duplicates do; [N].
        draws: each one's group's, in 0-1; [N].
        earlier_splits: the `EarlierSplit` that each is to keep, [N].
    """

    given: np.ndarray
    labels: np.ndarray
    duplicates: np.ndarray
    groups: np.ndarray
    draws: np.ndarray
    earlier_splits: np.ndarray


class Division(NamedTuple):
    """For N images, each [N].

    Attributes:
        split: TRAIN, VALIDATION or TEST.
        held_out: whether the image lies on the held-out side.
        borrowed: whether its label is learnt from all the same, because its class has no other.
        unscored: whether its label must go unused, because a duplicate of it is trained on.
        is_made: whether the held-out side was made here, for want of a labelled test split.
    """

    split: np.ndarray
    held_out: np.ndarray
    borrowed: np.ndarray
    unscored: np.ndarray
    is_made: bool


def divide(images: SplitInputs, share: float, stratified: bool = True) -> Division:
    """Fills the splits that the images lack. `share` of them is held out, where they have no labelled test split."""
    split = images.given.copy()
    for earlier_split in (TRAIN, VALIDATION):
        split[_expand_to_groups(split == earlier_split, images.duplicates) & (split > earlier_split)] = earlier_split
    unscored = split != images.given
    images = images._replace(labels=np.where(unscored[:, None], -1, images.labels))
    is_labelled = images.labels.max(1) >= 0

    held_out = split == TEST
    test_labels = np.sum(held_out & _expand_to_groups(is_labelled, images.duplicates))
    # A few labels in a competition's test folder are no test split.
    is_made = bool(2 * test_labels <= held_out.sum() and test_labels < _ENOUGH_TEST_LABELS)
    if is_made and share:
        held_out |= _draw_held_out(images, split == TRAIN, share, stratified)
    is_needed = _expand_to_groups(_one_label_of_each_class(images, split == TRAIN, held_out), images.groups) & (
        split == TRAIN
    )
    if is_labelled.any():
        # A held-out image whose group has no label can score nothing, but can be learnt from.
        is_tested = _expand_to_groups(held_out & is_labelled & ~is_needed, images.groups)
        split[held_out] = np.where(is_tested, TEST, TRAIN)[held_out]

    for missing_split in (TEST, VALIDATION):
        if not (split == missing_split).any():
            is_taken = _fallback_split(images, split, missing_split, is_needed, share)
            if (split[~is_taken] == TRAIN).any():
                split[is_taken] = missing_split
    borrowed = held_out & is_labelled & (split == TRAIN)
    return Division(
        split, held_out, borrowed, unscored, is_made and bool(is_labelled.any() or TEST not in images.given)
    )


def group_draws(groups: np.ndarray, digests: np.ndarray, group_names: np.ndarray | None) -> np.ndarray:
    """[N]. A group draws by its first name, or else by its first digest. Its lowest draw would favour the hold-out."""
    first: dict[int, tuple[bool, bytes]] = {}
    for row, group in enumerate(groups.tolist()):
        name = "" if group_names is None else group_names[row]
        key = (False, name.encode(errors="replace")) if name else (True, digests[row].tobytes())
        first[group] = min(first.get(group, key), key)
    return draws_of(first[group][1] for group in groups.tolist())


def draws_of(contents: Iterable[bytes]) -> np.ndarray:
    return np.fromiter((int.from_bytes(hashlib.sha256(content).digest()[:6]) / 2**48 for content in contents), float)


def shuffled(count: int, shares: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Random splits [N] in the ratio `shares`, and an order of the rows. Both are the same in every run."""
    if count < sum(shares):
        raise InputError(f"{count} images are too few to divide as {':'.join(map(str, shares))}.")
    order = np.random.default_rng(0).permutation(count)
    ends = count * np.cumsum(shares) // sum(shares)
    return np.searchsorted(ends, np.argsort(order), "right"), order


def _draw_held_out(images: SplitInputs, is_candidate: np.ndarray, share: float, stratified: bool) -> np.ndarray:
    """Bool [N]. A group that has been on both sides goes to training."""
    was_held_out = _expand_to_groups(images.earlier_splits == EarlierSplit.HELD_OUT, images.groups)
    was_trained_on = _expand_to_groups(images.earlier_splits == EarlierSplit.TRAINING, images.groups)
    held_out = (was_held_out | (images.draws < share)) & ~was_trained_on
    if stratified:
        labels = np.where(is_candidate[:, None], images.labels, -1)
        held_out = stratify(held_out, labels, images.groups, images.draws, was_held_out | was_trained_on, share)
    return held_out & is_candidate


def _one_label_of_each_class(images: SplitInputs, is_candidate: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Marks the label of each class that training cannot do without: one on its own side, if there is one."""
    marks = np.zeros(len(held_out), bool)
    for class_ids in images.labels.T:
        rows = np.flatnonzero(is_candidate & (class_ids >= 0))
        rows = rows[np.lexsort((-images.draws[rows], held_out[rows]))]
        _, firsts = np.unique(class_ids[rows], return_index=True)
        marks[rows[firsts]] = True
    return marks


def _fallback_split(
    images: SplitInputs, split: np.ndarray, missing_split: int, is_needed: np.ndarray, share: float
) -> np.ndarray:
    """Bool [N]: the images for a split that has none yet. It stays empty if training can spare none."""
    most = min(_MAX_VALIDATION_IMAGES, max(np.sum(split == TRAIN) // 2, 1))
    is_labelled = images.labels.max(1) >= 0
    is_spare = (split == TRAIN) & ~is_needed
    is_in_small_group = np.bincount(images.groups)[images.groups] <= most
    in_labelled_group = _expand_to_groups(is_labelled, images.groups)
    labelled = (is_spare & is_in_small_group & in_labelled_group, images.groups)
    # Unlabelled images are enough for the ELBO and the loss curves, and cost no label.
    choices = [
        (is_spare & is_in_small_group & ~in_labelled_group, images.groups),
        (is_spare & ~_expand_to_groups(is_labelled, images.duplicates), images.duplicates),
    ]
    if share and missing_split == VALIDATION:
        can_spare_labels = np.sum(labelled[0] & is_labelled) >= _LABELS_TO_SPARE
        choices = [labelled] if can_spare_labels else [*choices, labelled]

    start = 0 if missing_split == TEST else max(share, _VALIDATION_SHARE)
    for is_candidate, units in choices:
        if is_candidate.any():
            distances = np.where(is_candidate, (images.draws - start) % 1, np.inf)
            return _nearest_units(distances, units, most) & (split == TRAIN)
    return np.zeros(len(split), bool)


def _nearest_units(distances: np.ndarray, units: np.ndarray, most: int) -> np.ndarray:
    """Marks the images within the validation share, or else the nearest: up to about `most`, and in whole units [N]."""
    order = np.lexsort((units, distances))
    rows = order[distances[order] <= max(_VALIDATION_SHARE, distances.min())]
    cut_through = units[rows[most : most + 1]]
    return np.isin(units, [units[rows[0]], *np.setdiff1d(units[rows[:most]], cut_through)])


def _expand_to_groups(marks: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Marks [N], with every image marked that shares its number [N] with a marked one."""
    return np.isin(numbers, numbers[marks])
