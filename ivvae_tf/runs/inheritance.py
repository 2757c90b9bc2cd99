"""When a new version keeps the split of the version before, so that their errors can be compared.

1. A split that the user gives always wins.
2. Otherwise every image keeps its side of the hold-out, if that was made with the same `holdout`.
3. But if that would lose much of the held-out side, as new groups do, the split is drawn afresh.
"""

import numpy as np

from ivvae_tf.data.holdout import assign_splits
from ivvae_tf.data.options import Options
from ivvae_tf.data.splits import EarlierSplit
from ivvae_tf.data.table import ImageTable
from ivvae_tf.runs.manifest import Manifest

# Of the held-out images that are still there, this share must stay held out.
_MIN_KEPT_SHARE = 0.9
# Of what `holdout` asks for, this share must be left when held-out images have been removed.
_MIN_HOLDOUT_SHARE = 0.5


def inherit_split(given: ImageTable, options: Options, earlier: Manifest, earlier_holdout: float) -> ImageTable:
    """The table with its final splits. `given` has those of its source."""
    if earlier.facts["held_out"] and earlier_holdout == options.holdout:
        inherited = assign_splits(given, options, _earlier_splits(given, earlier))
        is_large_enough = inherited.held_out.mean() >= _MIN_HOLDOUT_SHARE * min(
            options.holdout, earlier.held_out.mean()
        )
        if is_large_enough and _kept_share(inherited, earlier) >= _MIN_KEPT_SHARE:
            return inherited
    return assign_splits(given, options)


def keeps_split(table: ImageTable, earlier: Manifest) -> bool:
    """Whether the table tests on much the same images as the earlier version did."""
    earlier_splits = _earlier_splits(table, earlier)
    still_held_out = np.sum(table.held_out & (earlier_splits == EarlierSplit.HELD_OUT))
    newly_held_out = np.sum(table.held_out & (earlier_splits == EarlierSplit.TRAINING))
    return bool(
        _kept_share(table, earlier) >= _MIN_KEPT_SHARE
        and still_held_out >= _MIN_HOLDOUT_SHARE * earlier.held_out.sum()
        and newly_held_out <= (1 - _MIN_KEPT_SHARE) * still_held_out
    )


def _earlier_splits(table: ImageTable, earlier: Manifest) -> np.ndarray:
    rows = earlier.match(table)
    earlier_splits = np.where(earlier.held_out[rows], EarlierSplit.HELD_OUT, EarlierSplit.TRAINING)
    return np.where(rows >= 0, earlier_splits, EarlierSplit.UNKNOWN)


def _kept_share(table: ImageTable, earlier: Manifest) -> float:
    was_held_out = _earlier_splits(table, earlier) == EarlierSplit.HELD_OUT
    return float(table.held_out[was_held_out].mean()) if was_held_out.any() else 1.0
