"""Scores a code against known factors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ivvae_tf import metrics
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import Latents


def factor_scores(
    latents: Latents,
    labels: np.ndarray,
    style_factors: Mapping[str, ArrayLike],
    probs: Sequence[np.ndarray],
    mean: np.ndarray,
    stddev: np.ndarray,
    seed: int,
) -> dict[str, Any]:
    """MIG, DCI, SAP and the FactorVAE score, from labels [N, heads], factors [N] and the code of N images.

    A head counts as a factor too, if at least two of its classes have several labels.
    """
    for name, values in style_factors.items():
        if np.shape(values) != (len(labels),):
            raise InputError(f"There are {len(labels)} images, but the factor {name!r} has shape {np.shape(values)}.")
    class_factors = {}
    for head, ids in zip(latents.heads, labels.T, strict=True):
        label_counts = np.bincount(ids[ids >= 0])
        if np.count_nonzero(label_counts > 2) >= 2:
            class_factors[head.name] = ids
    factors = np.column_stack([*class_factors.values(), *style_factors.values()])
    class_ids = np.stack([head_probs.argmax(1) for head_probs in probs], 1)

    sampled = metrics.sampled_information(factors, mean, stddev, probs, seed)
    binned = metrics.binned_information(factors, mean, class_ids)
    scores: dict[str, Any] = {}
    scores |= _mig_scores("mig", sampled.gaps, len(class_factors))
    scores |= _mig_scores("binned_mig", binned.gaps, len(class_factors))
    # These two ask which of several factors a latent holds.
    if factors.shape[1] > 1:
        for name, value in metrics.dci(factors, mean, class_ids, seed)._asdict().items():
            scores[f"dci_{name}"] = value
        scores["factor_vae_score"] = metrics.factor_vae_score(factors, mean, class_ids, seed)
    scores["sap"] = metrics.sap(factors, mean, class_ids, seed)
    scores["information"] = {
        "factors": [*class_factors, *style_factors],
        "latents": [head.name for head in latents.heads] + latents.dimension_names,
        "normalised": sampled.normalised.tolist(),
    }
    return scores


def _mig_scores(prefix: str, gaps: np.ndarray, class_factor_count: int) -> dict[str, float]:
    """The mean gap of all factors, of those that are classes, which come first, and of the others."""
    parts = {"all": gaps, "class": gaps[:class_factor_count], "style": gaps[class_factor_count:]}
    return {f"{prefix}_{name}": float(part.mean()) for name, part in parts.items() if len(part)}
