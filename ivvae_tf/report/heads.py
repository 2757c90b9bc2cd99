"""Reads one class head's scores out of a run's, and describes the classifier."""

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
# The class information in the style is measured on a fifth of the labelled images.
MIN_LABELS_FOR_LEAKAGE = 100
_CALIBRATION_LABELS = {"validation": "validation label", "left_out": "cross-validated training label"}


class ScoreRow(NamedTuple):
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
    recall_interval: str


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
        # These follow from the confusion, which is all that some runs have stored.
        return confusion_scores(self.confusion) if self.labelled else {}

    @functools.cached_property
    def confusion(self) -> np.ndarray:
        """The confusion [C, C], with a row for each true class."""
        without_labels = np.zeros((self.head.size, self.head.size), int)
        return np.array(self.scores.get(head_key("confusion", self.head), without_labels))

    @property
    def labelled(self) -> int:
        return int(self.confusion.sum())

    @property
    def of_head(self) -> str:
        """Words that say which head is meant, where there are several."""
        return "" if self.is_only else f" of {self.head.name}"

    def row(self, score: catalogue.Score) -> ScoreRow | None:
        value = self.get(score.key)
        if value is None:
            return None
        title = score.title + self.of_head
        if score.key == "leakage" and self.labelled < MIN_LABELS_FOR_LEAKAGE:
            return ScoreRow(score, title, "unknown", f"it takes {MIN_LABELS_FOR_LEAKAGE} labelled test images")
        interval = self.get(f"{score.key}_interval")
        chance = self.get(f"{score.key}_chance")
        remark = ""
        if interval:
            remark = f"95% interval {score.text(interval[0])} to {score.text(interval[1])}"
        elif chance:
            remark = f"chance {score.text(chance)}"
        return ScoreRow(score, title, score.text(value), remark)

    def error_rows(self) -> list[ScoreRow]:
        """The error, and the errors of the baselines."""
        return [row for row in map(self.row, catalogue.ERRORS) if row]

    def confused_pairs(self) -> list[str]:
        """The commonest mistakes, worst first."""
        lines = []
        for pair in self.get("confused_pairs"):
            label = self.head.class_names[pair["true"]]
            predicted = self.head.class_names[pair["predicted"]]
            class_images = self.confusion[pair["true"]].sum()
            lines.append(f"{label!r} taken for {predicted!r}: {pair['images']:,} of {class_images:,}")
        return lines

    def mistakes_beyond(self, pairs: int) -> str:
        """Words for the mistakes that so many of the `confused_pairs` leave out, if there are any."""
        mistakes = self.labelled - int(np.trace(self.confusion))
        listed = sum(pair["images"] for pair in self.get("confused_pairs")[:pairs])
        return f"and {counted(mistakes - listed, 'other mistake')}" if mistakes > listed else ""

    def class_rows(self) -> list[ClassRow]:
        """Each class, the weakest first by F1, and those that the test images say nothing of last."""
        images = self.confusion.sum(1)
        labelled_or_predicted = images + self.confusion.sum(0)
        f1 = 2 * np.diag(self.confusion) / np.maximum(labelled_or_predicted, 1)
        f1[labelled_or_predicted == 0] = np.inf
        intervals = self.get("class_recall_interval") or [None] * self.head.size
        rows = []
        for class_id in np.argsort(f1, kind="stable"):
            precision = percent(self.get("class_precision")[class_id])
            recall = percent(self.get("class_recall")[class_id])
            interval = " to ".join(map(percent, intervals[class_id] or ()))
            rows.append(ClassRow(self.head.class_names[class_id], int(images[class_id]), precision, recall, interval))
        return rows

    def describe_confidence(self) -> list[str]:
        """Sentences on the calibration, and on the confidence threshold that each target accuracy takes."""
        counts = self.get("confidence_labels")
        # Without the counts, any thresholds are those of a release that chose them on the test labels.
        if counts is None:
            return []
        is_calibrated = self.temperature != 1
        mean = (
            f"On the test images the mean confidence is {percent(self.get('mean_confidence'))}, and "
            f"{percent(1 - self.get('error'))} of the predictions are right."
        )
        if sum(counts.values()) < FEWEST_LABELS:
            start = "There" if is_calibrated else "The confidence is not calibrated, and there"
            return [
                f"{start} is no threshold for it. That takes {FEWEST_LABELS} labels that can be kept apart from both "
                f"training and testing, and this run has {sum(counts.values())}. Label more images, or put some "
                "labelled ones in a validation folder.",
                mean,
            ]
        labels = " and ".join(counted(count, _CALIBRATION_LABELS[kind]) for kind, count in counts.items() if count)
        start = "The confidence and its" if is_calibrated else "The confidence is not calibrated. Its"
        return [
            f"{start} thresholds were fitted to {labels}, and are measured on the test labels.",
            mean,
            *map(_describe_threshold, self.get("confidence_needed")),
        ]


def scores_by_head(metrics: Mapping[str, Any], part: str = "test") -> list[HeadScores]:
    """Each head of a `metrics.json`. `part` may also be "cross_validation"."""
    scores = metrics[part]
    heads = Latents.parse(metrics.get("class_names") or _numbered_classes(scores), style=1).heads
    temperatures = metrics.get("calibration") or [1.0] * len(heads)
    is_only = len(heads) == 1
    return [
        HeadScores(head, scores, is_only, temperature) for head, temperature in zip(heads, temperatures, strict=True)
    ]


def score_rows(group: Sequence[catalogue.Score], heads: Sequence[HeadScores]) -> list[ScoreRow]:
    """The scores of the group that are present. One that is measured for each head gets a row for each."""
    rows = []
    for score in group:
        head_rows = list(filter(None, (head.row(score) for head in heads)))
        overall = heads[0].scores.get(score.key)
        if head_rows:
            rows += head_rows
        elif overall is not None:
            rows.append(ScoreRow(score, score.title, score.text(overall), ""))
    return rows


def whole_percent(share: float) -> str:
    """Rounded, but never to 100% from below."""
    return f"{min(share, 0.99):.0%}" if share < 1 else "100%"


def percent(share: float | None) -> str:
    if share is None:
        return "n/a"
    return f"{min(share, 0.999):.1%}" if share < 1 else "100.0%"


def _numbered_classes(scores: Mapping[str, Any]) -> dict[str, list[str]]:
    """By head, names for the classes of a run that stored none."""
    class_names = {}
    for key, counts in scores.items():
        if key.startswith("predicted_counts"):
            head = key.removeprefix("predicted_counts").removeprefix("_") or ONLY_HEAD
            class_names[head] = [f"#{class_id}" for class_id in range(len(counts))]
    return class_names


def _describe_threshold(threshold: Mapping[str, Any]) -> str:
    start = f"For {threshold['target']:.0%} accuracy of the accepted predictions"
    if threshold["chosen_on"] < threshold["fewest"]:
        return f"{start}, no threshold: it takes {threshold['fewest']} such labels, of unrelated images, to find one."
    if threshold["confidence"] is None:
        return f"{start}, no threshold: those labels show it at no confidence."
    start += f", take a confidence of {threshold['confidence']:g} or more."
    accepted = threshold["images"]
    if not accepted:
        return f"{start} No labelled test image reaches it."
    labelled = threshold["labelled"]
    low, high = map(percent, threshold["precision_interval"])
    return (
        f"{start} {accepted:,} of {labelled:,} test images reach it ({whole_percent(accepted / labelled)}), and "
        f"{percent(threshold['precision'])} of those are right (95% interval {low} to {high})."
    )
