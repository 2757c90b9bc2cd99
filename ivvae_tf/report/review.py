"""The decision to pass an image or to ask a person, in words, as a table and as a curve."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ivvae_tf.core.decision import groups_needed
from ivvae_tf.data.findings import some
from ivvae_tf.report.heads import HeadScores, percent

_MAX_NAMES = 5


class ReviewRow(NamedTuple):
    name: str
    passed_wrongly: str
    interval: str
    reviewed: str
    labels: int


class CurvePoint(NamedTuple):
    """`x` and `y` lie in a box of 100 by 100."""

    x: float
    y: float
    min_recall: float
    reviewed: str
    passed_wrongly: str
    is_chosen: bool


def describe(head: HeadScores) -> list[str]:
    """What the test split measured of `needs_review`."""
    review = head.get("review") or {}
    if "reviewed" not in review:
        return []
    worst_name, worst = max(_tested_classes(head, review), key=lambda pair: pair[1]["passed_wrongly"])
    sentence = (
        f"With min_recall={review['min_recall']:g}, {percent(review['reviewed'])} of the test images need review. Of a "
        f"class{head.of_head}, {percent(review['passed_wrongly'])} on average get a wrong class without review"
    )
    if worst["passed_wrongly"]:
        sentence += f", and at most {percent(worst['passed_wrongly'])} ({worst_name!r})"
    return [f"{sentence}."]


def warnings_of(head: HeadScores, has_backbone: bool) -> Iterator[str]:
    """Of the classes that the promise does not cover, and of those for which the test split contradicts it."""
    review = head.get("review")
    if not review or not review["min_recall"]:
        return
    promise = f"min_recall={review['min_recall']:g}"
    names = head.head.class_names
    yield from too_few_labels(names, review["class_labels"], review["min_recall"], head.of_head, has_backbone)
    short = [name for name, count in zip(names, review["class_labels"], strict=True) if count < review["labels_needed"]]
    broken = []
    for name, scores in _tested_classes(head, review):
        if name not in short and scores["passed_wrongly_interval"][0] > 1 - review["min_recall"]:
            broken.append(name)
    if broken:
        yield (
            f"On the test split, clearly more images of {some(broken)} pass with a wrong class than {promise} allows. "
            "The promise holds on average over draws of the labels, and only for images like the labelled ones. Label "
            "more of these classes, or raise min_recall."
        )


def too_few_labels(
    names: Sequence[str], counts: Sequence[int], min_recall: float, of_head: str, has_backbone: bool
) -> Iterator[str]:
    """A warning, if some class has too few unrelated labels for the promise."""
    needed = groups_needed(min_recall)
    short = [f"{name!r} has {count}" for name, count in zip(names, counts, strict=True) if count < needed]
    if not short:
        return
    kind = "unrelated training labels" if has_backbone else "unrelated labels in a validation folder"
    more = f", and {len(short) - _MAX_NAMES} more classes have too few" if len(short) > _MAX_NAMES else ""
    yield (
        f"needs_review cannot promise min_recall={min_recall:g} for every class{of_head}. That takes {needed} {kind} "
        f"for each class: {', '.join(short[:_MAX_NAMES])}{more}."
    )


def table_rows(head: HeadScores) -> list[ReviewRow]:
    """Each class that has test labels, the one that passes wrongly most often first."""
    review = head.get("review") or {}
    counts = dict(zip(head.head.class_names, review.get("class_labels", ()), strict=False))
    rows = []
    for name, scores in sorted(_tested_classes(head, review), key=lambda pair: -pair[1]["passed_wrongly"]):
        interval = " to ".join(map(percent, scores["passed_wrongly_interval"]))
        rows.append(
            ReviewRow(name, percent(scores["passed_wrongly"]), interval, percent(scores["reviewed"]), counts[name])
        )
    return rows


def curve(head: HeadScores) -> list[CurvePoint]:
    """The share passed wrongly, scaled to its highest value, against the share sent to review."""
    review = head.get("review") or {}
    highest = max((point["passed_wrongly"] for point in review.get("curve", ())), default=0) or 1
    points = []
    for point in review.get("curve", ()):
        points.append(
            CurvePoint(
                x=round(100 * point["reviewed"], 1),
                y=round(100 - 100 * point["passed_wrongly"] / highest, 1),
                min_recall=point["min_recall"],
                reviewed=percent(point["reviewed"]),
                passed_wrongly=percent(point["passed_wrongly"]),
                is_chosen=point["min_recall"] == review["min_recall"],
            )
        )
    return points


def _tested_classes(head: HeadScores, review: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    pairs = zip(head.head.class_names, review.get("classes", ()), strict=False)
    return [(name, scores) for name, scores in pairs if scores]
