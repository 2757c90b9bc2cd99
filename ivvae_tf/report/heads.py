"""Reads one class head's scores out of a run's, and words what they say of the classifier."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ivvae_tf.core.latents import ONLY_HEAD, ClassHead, Latents, head_key
from ivvae_tf.data.findings import counted
from ivvae_tf.evaluation import catalogue
from ivvae_tf.evaluation.classes import confusion_scores
from ivvae_tf.metrics.calibration import FEWEST_LABELS

NO_ERROR = (
    "The error is unknown, because no test image has a label. To measure it, put labelled images in a test folder, "
    "or label enough images that data.holdout can set some aside, and train again."
)
# Leakage is measured on a fifth of the labelled images.
FEWEST_FOR_LEAKAGE = 100


class Row(NamedTuple):
    """A score in words. `remark` is what it has to be read against: its interval or its chance level."""

    score: catalogue.Score
    title: str
    value: str
    remark: str


class ClassRow(NamedTuple):
    name: str
    images: int
    precision: str
    recall: str


@dataclasses.dataclass(frozen=True)
class HeadScores:
    """The `scores` of a run, as they concern one head."""

    head: ClassHead
    scores: Mapping[str, Any]
    is_only: bool
    temperature: float = 1.0

    def get(self, name: str) -> Any:
        """This head's score, or None."""
        return self.scores.get(head_key(name, self.head), self._derived.get(name))

    @functools.cached_property
    def _derived(self) -> dict[str, Any]:
        # These follow from the counts, which is all that some runs have stored.
        return confusion_scores(self.counts) if self.labelled else {}

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """The confusion [C, C], with a row for each true class."""
        return np.array(self.scores.get(head_key("confusion", self.head), np.zeros((self.head.size,) * 2, int)))

    @property
    def labelled(self) -> int:
        return int(self.counts.sum())

    @property
    def of_head(self) -> str:
        """Words that say which head is meant, where there are several."""
        return "" if self.is_only else f" of {self.head.name}"

    def row(self, score: catalogue.Score) -> Row | None:
        if (value := self.get(score.key)) is None:
            return None
        if score.key == "leakage" and self.labelled < FEWEST_FOR_LEAKAGE:
            return Row(
                score, score.title + self.of_head, "unknown", f"it takes {FEWEST_FOR_LEAKAGE} labelled test images"
            )
        remark = ""
        if interval := self.get(f"{score.key}_interval"):
            remark = "95% interval {} to {}".format(*map(score.text, interval))
        elif chance := self.get(f"{score.key}_chance"):
            remark = f"chance {score.text(chance)}"
        return Row(score, score.title + self.of_head, score.text(value), remark)

    def error_rows(self) -> list[Row]:
        """The error, and the errors of simpler ways to classify."""
        return [row for score in catalogue.ERRORS if (row := self.row(score))]

    def confused_pairs(self) -> list[str]:
        """The commonest mistakes, worst first."""
        names = self.head.class_names
        return [
            f"{names[pair['true']]!r} taken for {names[pair['predicted']]!r}: "
            f"{pair['images']:,} of {self.counts[pair['true']].sum():,}"
            for pair in self.get("confused_pairs")
        ]

    def mistakes_beyond(self, pairs: int) -> str:
        """Words for the mistakes that so many of the `confused_pairs` leave out, if there are any."""
        more = (
            self.labelled - np.trace(self.counts) - sum(pair["images"] for pair in self.get("confused_pairs")[:pairs])
        )
        return f"and {counted(int(more), 'other mistake')}" if more else ""

    def class_rows(self) -> list[ClassRow]:
        """Each class, the weakest first by F1, and those that the test images say nothing of last."""
        images, precision, recall = self.counts.sum(1), self.get("class_precision"), self.get("class_recall")
        involved = images + self.counts.sum(0)
        f1 = np.where(involved > 0, 2 * np.diag(self.counts) / np.maximum(involved, 1), np.inf)
        return [
            ClassRow(self.head.class_names[i], int(images[i]), _percent(precision[i]), _percent(recall[i]))
            for i in np.argsort(f1, kind="stable")
        ]

    def confidence_in_words(self) -> list[str]:
        """Sentences on how far the confidence can be believed, and on the confidence that each precision takes."""
        # Without this, any thresholds are those of a release that chose them on the test labels.
        if (counts := self.get("confidence_labels")) is None:
            return []
        sure, right = _percent(self.get("mean_confidence")), _percent(1 - self.get("error"))
        mean = f"On the test images the mean confidence is {sure}, and {right} of the answers are right."
        if sum(counts.values()) < FEWEST_LABELS:
            lack = "The confidence is not calibrated, and there" if self.temperature == 1 else "There"
            return [
                f"{lack} is no threshold for it. That takes {FEWEST_LABELS} labels that can be kept apart from both "
                f"training and testing, and this run has {sum(counts.values())}. Label more images, or put some "
                "labelled ones in a validation folder.",
                mean,
            ]
        kinds = {"validation": "validation label", "left_out": "training label"}
        source = " and ".join(counted(count, kinds[kind]) for kind, count in counts.items() if count)
        source += " left out in turn" if counts["left_out"] else ""
        fitted = "The confidence is not calibrated. Its" if self.temperature == 1 else "The confidence and its"
        return [
            f"{fitted} thresholds were fitted to {source}, and are measured on the test labels.",
            mean,
            *map(_threshold, self.get("confidence_needed")),
        ]


def heads_of(metrics: Mapping[str, Any]) -> list[HeadScores]:
    """Each head of a `metrics.json`. Without stored names, its classes go by their ids."""
    unnamed = {
        key.removeprefix("predicted_counts").removeprefix("_") or ONLY_HEAD: [f"#{i}" for i in range(len(counts))]
        for key, counts in metrics["test"].items()
        if key.startswith("predicted_counts")
    }
    heads = Latents.parse(metrics.get("class_names") or unnamed, style=1).heads
    pairs = zip(heads, metrics.get("calibration") or [1.0] * len(heads), strict=True)
    return [HeadScores(head, metrics["test"], len(heads) == 1, temperature) for head, temperature in pairs]


def rows_of(group: Sequence[catalogue.Score], heads: Sequence[HeadScores]) -> list[Row]:
    """The scores of the group that are present. One that is measured for each head gets a row for each."""
    rows, scores = [], heads[0].scores
    for score in group:
        if own := [row for head in heads if (row := head.row(score))]:
            rows += own
        elif scores.get(score.key) is not None:
            rows.append(Row(score, score.title, score.text(scores[score.key]), ""))
    return rows


def whole_percent(share: float) -> str:
    """Rounded, but never to 100% from below."""
    return f"{min(share, 0.99):.0%}" if share < 1 else "100%"


def _percent(share: float | None) -> str:
    return "n/a" if share is None else f"{min(share, 0.999) if share < 1 else 1:.1%}"


def _threshold(needed: Mapping[str, Any]) -> str:
    start, images, labelled = f"For {needed['target']:.0%} precision", needed["images"], needed["labelled"]
    if needed["chosen_on"] < needed["fewest"]:
        return f"{start}, no threshold: it takes {needed['fewest']} such labels to find one."
    if needed["confidence"] is None:
        return f"{start}, no threshold: those labels show it at no confidence."
    start += f", take a confidence of {needed['confidence']:g} or more."
    if not images:
        return f"{start} No labelled test image reaches it."
    low, high = map(_percent, needed["precision_interval"])
    return (
        f"{start} {images:,} of {labelled:,} test images reach it ({whole_percent(images / labelled)}), and "
        f"{_percent(needed['precision'])} of those are right (95% interval {low} to {high})."
    )
