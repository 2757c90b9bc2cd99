"""Mutual information between each latent variable and each known factor, and its gap, MIG (paper 4.2)."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats
from sklearn.metrics import mutual_info_score

from ivvae_tf.core.errors import InputError
from ivvae_tf.metrics import arrays, known_factors
from ivvae_tf.metrics.known_factors import UNKNOWN

_DRAWS = 50_000
_POINTS = 1000
_CHUNK_ELEMENTS = 2**20


@dataclasses.dataclass(frozen=True)
class Information:
    """What each latent variable holds of each factor.

    Attributes:
        matrix: I(variable; factor), [M, heads + J]. Class heads come first, each as one variable.
        entropies: H(factor), [M].
    """

    matrix: np.ndarray
    entropies: np.ndarray

    @property
    def normalised(self) -> np.ndarray:
        """`matrix` as a share of each factor's entropy, from 0 to 1."""
        return self.matrix / self.entropies[:, None]

    @property
    def gaps(self) -> np.ndarray:
        """For each factor, how far its best variable is ahead of the second, [M]."""
        if self.matrix.shape[1] < 2:
            raise InputError("MIG compares the two best latent variables, and there is only one.")
        ranked = np.sort(self.normalised, 1)
        return ranked[:, -1] - ranked[:, -2]

    @property
    def mig(self) -> float:
        """The mean of `gaps`. The paper's MIG class and MIG style are means over some of them."""
        return float(self.gaps.mean())


def sampled_information(
    factors: ArrayLike, style_mean: ArrayLike, style_stddev: ArrayLike, class_probs: Sequence[Any] = (), seed: int = 0
) -> Information:
    """The paper's protocol (Chen et al. 2018): the information in samples of the posterior.

    Args:
        factors: [N] or [N, M].
        style_mean: [N, J].
        style_stddev: [N, J].
        class_probs: for each class head, [N, C].
        seed: of the samples.
    """
    mean = arrays.columns("style_mean", style_mean).astype(np.float32)
    stddev = arrays.columns("style_stddev", style_stddev, len(mean)).astype(np.float32)
    if stddev.shape != mean.shape or (stddev <= 0).any():
        raise InputError(
            f"style_stddev must be positive, of shape {mean.shape}; received shape {stddev.shape} from {stddev.min()}."
        )
    ids = known_factors.as_ids(factors, len(mean))
    heads = []
    for probs in _each_head(class_probs):
        heads.append(arrays.columns("class_probs", probs, len(mean)).astype(float))

    matrix = np.empty((ids.shape[1], len(heads) + mean.shape[1]))
    for group in _known_together(ids):
        rows = ids[:, group[0]] != UNKNOWN
        one_hots = [arrays.one_hot(ids[rows, factor]) for factor in group]
        for head, probs in enumerate(heads):
            matrix[group, head] = [_mutual_information(probs[rows].T @ one_hot) for one_hot in one_hots]
        for dimension in range(mean.shape[1]):
            information = _dimension_information(mean[rows, dimension], stddev[rows, dimension], one_hots, seed)
            matrix[group, len(heads) + dimension] = information
    return Information(matrix, _entropies(ids))


def binned_information(
    factors: ArrayLike, style_mean: ArrayLike, class_ids: ArrayLike | None = None, bins: int = 20
) -> Information:
    """disentanglement_lib's protocol: the information in the means, each cut into equal bins.

    Args:
        factors: [N] or [N, M].
        style_mean: [N, J].
        class_ids: the likeliest class, [N] or [N, heads].
        bins: across the range of each dimension.
    """
    mean = arrays.columns("style_mean", style_mean).astype(float)
    ids = known_factors.as_ids(factors, len(mean))
    heads = [] if class_ids is None else list(arrays.categories("class_ids", class_ids, len(mean)).T)
    variables = heads + [known_factors.binned(column, bins) for column in mean.T]
    matrix = []
    for factor in ids.T:
        known = factor != UNKNOWN
        matrix.append([mutual_info_score(factor[known], variable[known]) for variable in variables])
    return Information(np.array(matrix), _entropies(ids))


def _each_head(class_probs: Any) -> Sequence[Any]:
    return [class_probs] if len(class_probs) and np.ndim(class_probs[0]) == 1 else class_probs


def _known_together(ids: np.ndarray) -> list[list[int]]:
    """The factors, grouped by the images for which they are known. A group shares the costly densities."""
    groups: dict[bytes, list[int]] = {}
    for index, column in enumerate(ids.T):
        groups.setdefault((column != UNKNOWN).tobytes(), []).append(index)
    return list(groups.values())


def _entropies(ids: np.ndarray) -> np.ndarray:
    return np.array([stats.entropy(np.bincount(column[column != UNKNOWN])) for column in ids.T])


def _mutual_information(joint: np.ndarray) -> float:
    """Between the rows and the columns of a table of counts."""
    joint = joint / joint.sum()
    return max(float(special.rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum()), 0.0)


def _dimension_information(mean: np.ndarray, stddev: np.ndarray, one_hots: list[np.ndarray], seed: int) -> list[float]:
    """I(z; v) for each factor's one-hot values [N, K], as the mean over samples z of KL(q(v | z) ‖ p(v))."""
    # Sorted, so that the order of the images changes nothing.
    order = np.lexsort((stddev, mean))
    noise = np.random.default_rng(seed).standard_normal((math.ceil(_DRAWS / len(mean)), len(mean)), np.float32)
    # In one dimension, evenly spaced quantiles of many samples stand for all of them.
    quantiles = (np.arange(_POINTS) + 0.5) / _POINTS
    points = np.quantile(mean[order] + stddev[order] * noise, quantiles, method="nearest")

    all_values = np.concatenate(one_hots, 1)
    log_stddev = np.log(stddev)
    chunk_count = min(math.ceil(_POINTS * len(mean) / _CHUNK_ELEMENTS), _POINTS)
    densities = []
    for chunk in np.array_split(points, chunk_count):
        log_density = -0.5 * np.square((chunk[:, None] - mean) / stddev) - log_stddev
        # The floor keeps out subnormal numbers, which are very slow.
        log_density = np.maximum(log_density - log_density.max(1, keepdims=True), -60)
        densities.append(np.exp(log_density) @ all_values)

    ends = np.cumsum([one_hot.shape[1] for one_hot in one_hots])
    by_factor = np.split(np.concatenate(densities).astype(float), ends[:-1], 1)
    return [_mutual_information(density / density.sum(1, keepdims=True)) for density in by_factor]
