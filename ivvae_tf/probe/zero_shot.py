"""Zero-shot classification: makes a prior of the images' similarity to class names, and says how far to trust it."""

import numpy as np
import scipy.special

from ivvae_tf.probe.space import NeighbourGraph

# The share of the names in a pseudo-label where they are as good as the labels, or where there are no labels.
FULL_WEIGHT = 0.6
# Below this the names are left out, so that meaningless ones cost nothing.
_LEAST_WEIGHT = 0.03
# From cosines to logits, about as SigLIP itself has learnt.
_LOGIT_SCALE = 100.0
# Some names attract every image, and some none. At 1 the classes would be forced to even shares, absent ones too.
_BALANCING_POWER = 0.6
_BALANCING_ROUNDS = 10
_LEAST_RELATIVE_SHARE = 1e-3
# Before any label, the names count as so many labels, this far of the way from chance to certainty.
_IMAGINED_LABELS = 3
_IMAGINED_SKILL = 0.7
# A regression on one or two labels a class is better than its leave-one-out score says.
_LEAST_LABEL_SKILL = 0.5
# Names with a lower lead say nothing of the images, and from the higher one on they are heard in full.
_LEADS = (1.0, 2.0)
_LEAST_AGREEMENT = 0.35


def name_logits(cosines: np.ndarray) -> np.ndarray:
    """Logits [N, C] from the cosines [N, C] of images with the class names, with some of each name's bias taken out."""
    logits = _LOGIT_SCALE * cosines
    bias = np.zeros(logits.shape[1], np.float32)
    for _ in range(_BALANCING_ROUNDS):
        relative_shares = scipy.special.softmax(logits + bias, 1).mean(0) * len(bias)
        bias = _BALANCING_POWER * (bias - np.log(relative_shares + _LEAST_RELATIVE_SHARE))
    return logits + bias


def name_weight(logits: np.ndarray, rows: np.ndarray, labels: np.ndarray, by_labels: np.ndarray) -> float:
    """The names' share in a pseudo-label, by how well their `logits` [N, C] predict the `labels` [K] at those `rows`.

    `by_labels` [K] are the classes that the other labels predict there.
    """
    classes = logits.shape[1]
    label_skill = max(_skill(by_labels, labels, classes), _LEAST_LABEL_SKILL)
    relative_skill = np.clip(_skill(logits[rows].argmax(1), labels, classes) / label_skill, 0, 1)
    # A few labels can agree with meaningless names by chance.
    clarity = np.interp(lead(logits), _LEADS, (0, 1))
    weight = float(FULL_WEIGHT * clarity * relative_skill**2)
    return weight if weight >= _LEAST_WEIGHT else 0.0


def lead(logits: np.ndarray) -> float:
    """By how much an image's best name fits it better than that name fits the average image, from logits [N, C]."""
    return float(np.mean(logits.max(1) - logits.mean(0)[logits.argmax(1)]))


def are_informative(logits: np.ndarray, agreement: float) -> bool:
    """Whether the names seem to tell the images apart, by their `lead` and their `neighbour_agreement`."""
    return bool(lead(logits) >= np.mean(_LEADS) and agreement >= _LEAST_AGREEMENT)


def neighbour_agreement(graph: NeighbourGraph, logits: np.ndarray) -> float:
    """Cohen's kappa between the names' guesses for an image and for its neighbours, from logits [N, C]."""
    guesses = np.eye(logits.shape[1], dtype=np.float32)[logits[graph.rows].argmax(1)]
    agreement = np.sum(guesses * (graph.averaging @ guesses), 1).mean()
    chance = np.sum(guesses.mean(0) ** 2)
    return float((agreement - chance) / max(1 - chance, 1e-6))


def _skill(predicted: np.ndarray, labels: np.ndarray, classes: int) -> float:
    """0 for guessing, and 1 for no mistake. Each labelled class counts alike, so favouring a large one is no skill."""
    sizes = np.bincount(labels, minlength=classes)
    weights = len(labels) / (np.count_nonzero(sizes) * sizes[labels])
    beyond_chance = np.sum(weights * (predicted == labels)) - len(labels) / classes
    possible = len(labels) * (1 - 1 / classes)
    return float((beyond_chance + _IMAGINED_LABELS * _IMAGINED_SKILL) / (possible + _IMAGINED_LABELS))
