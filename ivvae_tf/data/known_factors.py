"""Known factors of variation: those that supervise the style, and those that it is scored against."""

from collections.abc import Mapping

import numpy as np

from ivvae_tf.core.errors import InputError, check_choice, check_integer
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.data.table import ImageTable


def scaled_factors(table: ImageTable) -> dict[str, np.ndarray]:
    """Each factor that is no class head, scaled to 0-1 over the table, with NaN for unknown; [N]."""
    scaled = {}
    for name, ids in table.factors.items():
        if name not in table.info.head_factors.values():
            highest = max(len(table.info.value_names[name]) - 1, 1)
            scaled[name] = np.where(ids >= 0, ids / highest, np.nan)
    for name, values in table.measured.items():
        scaled[name] = (values - np.nanmin(values)) / (np.nanmax(values) - np.nanmin(values))
    return scaled


def style_targets(
    table: ImageTable, dimensions: Mapping[str, int], style_size: int, image_count: int | None, seed: int
) -> np.ndarray:
    """What each training image's style should say, [N, style_size] in 0-1, with -1 for nothing.

    `dimensions` gives each supervised factor's place in the style. Only `image_count` random images get targets.
    """
    if len(set(dimensions.values())) < len(dimensions):
        raise InputError(f"data.supervised_factors gives two factors the same style dimension: {dimensions}.")
    factors = scaled_factors(table)
    train = table.rows_of_split(TRAIN)
    targets = np.full((train.stop - train.start, style_size), -1, np.float32)
    for name, dimension in dimensions.items():
        check_choice("factor in data.supervised_factors", name, factors)
        check_integer(f"The style dimension of {name}", dimension, 0, style_size - 1)
        targets[:, dimension] = np.nan_to_num(factors[name][train], nan=-1)
    rows = np.random.default_rng((seed, 2)).permutation(np.flatnonzero((targets >= 0).any(1)))
    if not len(rows):
        raise InputError(f"No training image has a value of {', '.join(dimensions)}.")
    targets[rows[image_count or len(rows) :]] = -1
    return targets
