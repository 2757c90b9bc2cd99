"""The decision rule: which class to give an image, and when to ask a person.

Review follows class-conditional conformal prediction. A class's *margin* for an image is its log-probability less that
of the predicted class. Each class has a threshold that at most 1 - `min_recall` of its own new images fall below. An
image needs review if a class other than the predicted one reaches its threshold. Related images count as one, as in
hierarchical conformal prediction (Lee, Barber and Willett 2023), so the promise is about new groups.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ivvae_tf.core.errors import InputError

DEFAULT_MIN_RECALL = 0.9
# So that rounding cannot drop the very margin that a threshold stands for, nor a share of exactly 1 - `min_recall`.
_TOLERANCE = 1e-6


class ClassMargins(NamedTuple):
    """One class's margins on labels that the classifier has not seen.

    Attributes:
        groups: how many groups of related images those labels come from.
        margins: those below 0, which are the mistakes, in ascending order.
        weights: of each margin. Those of one group's labels, right or wrong, add up to 1.
    """

    groups: int
    margins: Sequence[float] = ()
    weights: Sequence[float] = ()

    @classmethod
    def measure(cls, margins: np.ndarray, groups: np.ndarray) -> Self:
        """From the margins [K] of the class's own images, and their groups [K]."""
        _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        mistakes = np.argsort(margins)[: np.sum(margins < 0)]
        return cls(len(sizes), margins[mistakes].tolist(), (1 / sizes[group_of_row[mistakes]]).tolist())

    def threshold(self, min_recall: float) -> float:
        """The least margin at which the class is still possible."""
        # The new image counts as one more group, whose margin may be the lowest of all.
        allowed = (1 - min_recall) * (self.groups + 1) - 1 + _TOLERANCE
        if allowed < 0:
            # Too few labels for the promise: keep every margin seen, and trust the probabilities for the rest.
            return min([*self.margins[:1], math.log1p(-min_recall)]) - _TOLERANCE
        skipped = int(np.searchsorted(np.cumsum(self.weights), allowed, "right"))
        return self.margins[skipped] - _TOLERANCE if skipped < len(self.margins) else math.inf


@dataclasses.dataclass(frozen=True)
class Decision:
    """For a model's heads. An empty field stands for one that has not been fitted.

    Attributes:
        min_recall: the share of each class's images that must get their class or a review. At 0 no margin is checked.
        offsets: for each head, what is added to each class's logit, for costs and a known prior.
        margins: for each head, each class's.
        novelty_limit: above it, an image is out of distribution.
    """

    min_recall: float = DEFAULT_MIN_RECALL
    offsets: Sequence[Sequence[float]] = ()
    margins: Sequence[Sequence[ClassMargins]] = ()
    novelty_limit: float | None = None

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def with_min_recall(self, min_recall: float | None) -> Self:
        """None leaves it as it is."""
        if min_recall is None:
            return self
        if isinstance(min_recall, bool) or not isinstance(min_recall, int | float) or not 0 <= min_recall < 1:
            raise InputError(f"min_recall must be a share from 0 to below 1, such as 0.9; received {min_recall!r}.")
        return self.replace(min_recall=float(min_recall))

    def head_offsets(self, head: int, class_count: int) -> np.ndarray:
        """Float32 [C]."""
        return np.array(self.offsets[head] if self.offsets else np.zeros(class_count), np.float32)

    def head_margins(self, head: int, class_count: int) -> Sequence[ClassMargins]:
        return self.margins[head] if self.margins else [ClassMargins(0)] * class_count

    def thresholds(self, head: int, class_count: int) -> np.ndarray:
        """Each class's, float32 [C]."""
        if not self.min_recall:
            return np.full(class_count, np.inf, np.float32)
        return np.array([own.threshold(self.min_recall) for own in self.head_margins(head, class_count)], np.float32)

    def is_ambiguous(self, head: int, scores: np.ndarray) -> np.ndarray:
        """Bool [N]: whether another class than the predicted one is possible, by calibrated logits [N, C]."""
        is_possible = margins_of(scores) >= self.thresholds(head, scores.shape[1])
        is_possible[np.arange(len(scores)), scores.argmax(1)] = False
        return is_possible.max(1)

    def needs_review(self, scores: Sequence[np.ndarray], novelty: np.ndarray) -> np.ndarray:
        """Bool [N], from each head's calibrated logits [N, C] and the novelty [N]."""
        flags = novelty > (math.inf if self.novelty_limit is None else self.novelty_limit)
        for head, head_scores in enumerate(scores):
            flags |= self.is_ambiguous(head, head_scores)
        return flags

    def get_config(self) -> dict[str, Any]:
        return {
            "min_recall": self.min_recall,
            "offsets": [list(head) for head in self.offsets],
            "margins": [[margins._asdict() for margins in head] for head in self.margins],
            "novelty_limit": self.novelty_limit,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        margins = [[ClassMargins(**stored) for stored in head] for head in config.get("margins", ())]
        return cls(**{**config, "margins": margins})


def margins_of(scores: np.ndarray) -> np.ndarray:
    """Each class's margin [N, C], from calibrated logits [N, C]. The predicted class has 0."""
    return scores - scores.max(1, keepdims=True)


def measure_margins(scores: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> list[ClassMargins]:
    """Each class's, from calibrated logits [K, C] for class ids [K] that had no say in them, and their groups [K]."""
    margins = margins_of(scores.astype(float))
    by_class = []
    for class_id in range(scores.shape[1]):
        rows = labels == class_id
        by_class.append(ClassMargins.measure(margins[rows, class_id], groups[rows]))
    return by_class


def groups_needed(min_recall: float) -> int:
    """How many unrelated labels a class needs for the promise."""
    return max(math.ceil(1 / (1 - min_recall) - _TOLERANCE) - 1, 0)
