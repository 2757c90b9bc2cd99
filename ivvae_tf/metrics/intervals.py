"""95% intervals that allow for related images, by a bootstrap over their groups."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

_RESAMPLES = 500
_LEVEL = 0.95


def share_interval(is_event: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """Of the share of N images for which `is_event` [N] holds. Related images share a number in `groups` [N].

    It is Wilson's interval at the effective number of images, which the bootstrap's variance gives (Korn and Graubard
    1998). The bootstrap's own percentiles would claim certainty where no event was seen.
    """
    count: float = len(is_event)
    share = float(np.mean(is_event))
    if groups is not None and len(np.unique(groups)) < count:
        count = _effective_count(is_event, groups)
    z_squared = stats.norm.ppf((1 + _LEVEL) / 2) ** 2
    centre = (share * count + z_squared / 2) / (count + z_squared)
    half_width = np.sqrt(z_squared * (share * (1 - share) * count + z_squared / 4)) / (count + z_squared)
    return float(np.clip(centre - half_width, 0, share)), float(np.clip(centre + half_width, share, 1))


def bootstrap_interval(statistic: Callable[[np.ndarray], float], groups: np.ndarray) -> tuple[float, float]:
    """The percentile interval of a `statistic` of how often each of N images is drawn, [N]."""
    _, group_of_row = np.unique(groups, return_inverse=True)
    group_count = group_of_row.max() + 1
    if group_count < 2:
        return 0.0, 1.0

    def of_drawn_groups(drawn: np.ndarray) -> float:
        return statistic(np.bincount(drawn, minlength=group_count)[group_of_row])

    low, high = _bootstrap(of_drawn_groups, group_count).confidence_interval
    return float(low), float(high)


def margins_of_mean(shares: Sequence[float], intervals: Sequence[Sequence[float]]) -> tuple[float, float]:
    """How far the interval of the mean of K independent `shares` reaches below and above it, from theirs [K, 2].

    This is the method of variance estimates recovery (Zou and Donner 2008).
    """
    gaps = np.array(intervals) - np.array(shares)[:, None]
    below, above = np.linalg.norm(gaps, axis=0) / len(shares)
    return float(below), float(above)


def _effective_count(is_event: np.ndarray, groups: np.ndarray) -> float:
    """How many unrelated images would give the share as precisely."""
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    events = np.bincount(group_of_row, is_event)
    share = events.sum() / sizes.sum()
    # As if each group were one image of its weight.
    fewest = sizes.sum() ** 2 / np.sum(sizes**2)
    if len(sizes) < 2 or share in (0, 1):
        return fewest
    variance = _bootstrap(lambda drawn: events[drawn].sum() / sizes[drawn].sum(), len(sizes)).standard_error ** 2
    # The variance from a few groups is itself uncertain.
    tail = (1 + _LEVEL) / 2
    correction = (stats.norm.ppf(tail) / stats.t.ppf(tail, len(sizes) - 1)) ** 2
    return float(np.clip(correction * share * (1 - share) / max(variance, 1e-12), 1, sizes.sum()))


def _bootstrap(statistic: Callable[[np.ndarray], float], group_count: int) -> "stats._resampling.BootstrapResult":
    return stats.bootstrap(
        (np.arange(group_count),),
        statistic,
        n_resamples=_RESAMPLES,
        batch=20,
        vectorized=False,
        confidence_level=_LEVEL,
        method="percentile",
        rng=0,
    )
