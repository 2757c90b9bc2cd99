"""Says which side each image is on, so that copies share a side, and more files or labels move no image.

Each image has a draw in 0-1 that is a hash of its content, or of its group. The held-out side is the low draws.
"""

import enum
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.split_names import TEST, TRAIN, VALIDATION

_MOST_VALIDATION, _VALIDATION_SHARE = 500, 0.05
# From so many on, validation's share of the labels costs little, and is enough to calibrate on.
_LABELS_TO_SPARE = 800
_ENOUGH_TEST_LABELS = 100


class Side(enum.IntEnum):
    """Where an earlier run had an image."""

    UNKNOWN = -1
    TRAINING = 0
    HELD_OUT = 1


class Sides(NamedTuple):
    """For N images, each [N].

    Attributes:
        parts: TRAIN, VALIDATION or TEST.
        reserved: whether the image lies on the held-out side.
        lent: whether it is trained on all the same, because its class has no other label to learn from.
        unscored: whether its label must go unused, because a copy of it is trained on.
        is_made: whether the held-out side was made here, for want of a labelled test split.
    """

    parts: np.ndarray
    reserved: np.ndarray
    lent: np.ndarray
    unscored: np.ndarray
    is_made: bool


def divide(
    given: np.ndarray,
    labels: np.ndarray,
    digests: np.ndarray,
    copies: np.ndarray,
    groups: Mapping[int, str],
    share: float,
    earlier: np.ndarray,
) -> Sides:
    """Fills the splits that N images lack.

    Args:
        given: the part that each was given, [N].
        labels: [N, heads].
        digests: of their content, uint8 [N, 16].
        copies: a number below N that copies share, [N].
        groups: by row, the names of the user's own groups.
        share: of the images, to hold out.
        earlier: the `Side` that each is to keep, [N].
    """
    units = _units(copies, groups)
    draws, parts = _draws(units, digests, groups), given.copy()
    for part in (TRAIN, VALIDATION):
        parts[_spread(parts == part, copies) & (parts > part)] = part
    unscored = parts != given
    labels = np.where(unscored[:, None], -1, labels)
    is_labelled, reserved = _spread(labels.max(1) >= 0, copies), parts == TEST
    is_needed = _spread(_last_of_each_class(labels, draws, parts == TRAIN), units) & (parts == TRAIN)
    # A few labels in a competition's test folder are no test split.
    tested = (reserved & is_labelled).sum()
    if is_made := 2 * tested <= reserved.sum() and tested < _ENOUGH_TEST_LABELS:
        is_drawn = _spread(earlier == Side.HELD_OUT, units) | (draws < share)
        is_held = is_drawn & ~_spread(earlier == Side.TRAINING, units)
        reserved |= (parts == TRAIN) & is_held
    if is_labelled.any():
        # A held-out image without a label can score nothing, but can be learnt from.
        parts[reserved] = np.where(is_labelled & ~is_needed, TEST, TRAIN)[reserved]
    for part, start in ((TEST, 0), (VALIDATION, max(share, _VALIDATION_SHARE))):
        if (parts == part).any():
            continue
        is_spare, distances = parts == TRAIN, (draws - start) % 1
        most = min(_MOST_VALIDATION, max(is_spare.sum() // 2, 1))
        is_free = is_spare & ~is_needed & (np.bincount(copies)[copies] <= most)
        # Unlabelled images are enough for the ELBO and the loss curves, and cost no label.
        choices = [is_free & ~is_labelled, is_free]
        if part == VALIDATION and (is_free & is_labelled).sum() >= _LABELS_TO_SPARE:
            choices = [is_free & is_labelled]
        # In a tiny set, validation takes from the test split before it takes a class's only label.
        choices.append((parts == TEST) & (given != TEST) & (copies != copies[np.argmax(parts == TEST)]))
        if (is_chosen := next(filter(np.any, choices), None)) is not None:
            parts[_nearest(np.where(is_chosen, distances, np.inf), copies, most)] = part
        elif is_spare.sum() > 1:
            # Every split needs an image, even where all are copies of a few.
            row = np.argmax(np.where(is_spare, np.bincount(copies)[copies] + ~is_needed, 0))
            parts[row], unscored[row] = part, np.sum(copies == copies[row]) > 1
    is_lent = reserved & (labels.max(1) >= 0) & (parts == TRAIN)
    return Sides(parts, reserved, is_lent, unscored, bool(is_made and (is_labelled.any() or TEST not in given)))


def shuffled(count: int, shares: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Random parts [N] in the ratio `shares`, and an order of the rows. Both are the same in every run."""
    if count < sum(shares):
        raise InputError(f"{count} images are too few to divide as {':'.join(map(str, shares))}.")
    order, ends = np.random.default_rng(0).permutation(count), count * np.cumsum(shares) // sum(shares)
    return np.searchsorted(ends, np.argsort(order), "right"), order


def draws_of(contents: Iterable[bytes]) -> np.ndarray:
    return np.fromiter((int.from_bytes(hashlib.sha256(content).digest()[:6]) / 2**48 for content in contents), float)


def _units(copies: np.ndarray, groups: Mapping[int, str]) -> np.ndarray:
    """A number [N] that images share if they must share a side: as copies, by their group, or by a chain of both."""
    if not groups:
        return copies
    rows, (_, group_ids) = np.array(list(groups)), np.unique(np.array(list(groups.values())), return_inverse=True)
    size = 2 * len(copies)
    links = scipy.sparse.coo_array((np.ones(len(rows)), (copies[rows], len(copies) + group_ids)), (size, size))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1][copies]


def _draws(units: np.ndarray, digests: np.ndarray, groups: Mapping[int, str]) -> np.ndarray:
    """A unit draws by its first group, or else by its first digest. Its lowest draw would favour the held-out side."""
    first: dict[int, tuple[bool, bytes]] = {}
    for row, unit in enumerate(units.tolist()):
        own = (False, groups[row].encode(errors="replace")) if row in groups else (True, digests[row].tobytes())
        first[unit] = min(first.get(unit, own), own)
    return draws_of(first[unit][1] for unit in units.tolist())


def _spread(marks: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Marks [N], with every image marked that shares its number [N] with a marked one."""
    return np.isin(numbers, numbers[marks])


def _last_of_each_class(labels: np.ndarray, draws: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Marks each class's image with the highest draw."""
    marks = np.zeros(len(draws), bool)
    for ids in labels.T:
        rows = np.flatnonzero(is_candidate & (ids >= 0))
        rows = rows[np.argsort(-draws[rows], kind="stable")]
        marks[rows[np.unique(ids[rows], return_index=True)[1]]] = True
    return marks


def _nearest(distances: np.ndarray, copies: np.ndarray, most: int) -> np.ndarray:
    """Marks the images within the validation share, or else the nearest, up to about `most` and with their copies."""
    order = np.lexsort((copies, distances))
    rows = order[distances[order] <= max(_VALIDATION_SHARE, distances.min())]
    cut_through = copies[rows[most : most + 1]]
    return np.isin(copies, [copies[rows[0]], *np.setdiff1d(copies[rows[:most]], cut_through)])
