"""Picks and captions the images that the report asks a person to look at."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ivvae_tf import metrics
from ivvae_tf.analysis.label_errors import Doubts
from ivvae_tf.core.latents import ClassHead, Latents
from ivvae_tf.data.table import ImageTable
from ivvae_tf.report.commands import Commands
from ivvae_tf.report.heads import whole_percent

CARDS = 12
_MISTAKE_CARDS = 18
_THUMBNAIL_SIDE = 256
# From an image, a head's position and a class id to a picture of the saliency map.
Explain = Callable[[np.ndarray, int, int], np.ndarray]


class Card(NamedTuple):
    """A uint8 image [H, W, C], where it is from, and what to say of it. `beside` it stand others, by their names."""

    image: np.ndarray
    name: str
    note: str
    beside: Mapping[str, np.ndarray] = {}


class Gallery(NamedTuple):
    """The page leaves out a gallery that has no cards, and folds one that is not open. A `command` ends the caption."""

    title: str
    caption: str
    cards: Sequence[Card]
    is_open: bool = False
    command: str = ""


def for_test_images(
    latents: Latents, table: ImageTable, match: bool = False, explain: Explain | None = None
) -> list[Gallery]:
    """The galleries that every run shows. `match` first matches the model's classes to the labels, as its error did."""
    if match:
        logits = list(map(_match_classes, table.labels.T, table.predicted.logits))
        table = table.replace(predictions=dataclasses.replace(table.predicted, logits=logits))
        explain = None
    return [
        mistakes(latents, table, explain),
        least_confident(latents, table),
        most_novel(latents, table),
    ]


def mistakes(latents: Latents, table: ImageTable, explain: Explain | None) -> Gallery:
    """The test images that were given a wrong class, the most confident mistakes first."""
    has_label = table.user_labels >= 0
    is_wrong = has_label & (table.predicted.classes != table.user_labels)
    count = int(is_wrong.any(1).sum())
    wrong_confidence = np.where(is_wrong, table.predicted.confidence, 0).max(1)
    rows = np.argsort(-wrong_confidence, kind="stable")[: min(count, _MISTAKE_CARDS)]
    extent = "The most confident mistakes come first"
    if len(rows) < count:
        extent = f"These are the {len(rows)} most confident mistakes"
    caption = (
        f"The model is wrong about {count:,} of {has_label.any(1).sum():,} labelled test images. {extent}. "
        "If some of these labels look wrong, check all the test labels: to correct only these would flatter the error."
    )
    cards = _prediction_cards(latents, table, rows)
    if explain:
        caption += " Beside each is a saliency map, whose bright parts speak for the wrong class."
        for position, row in enumerate(rows):
            head = is_wrong[row].argmax()
            saliency = explain(table.photo(row), head, table.predicted.classes[row, head])
            cards[position] = cards[position]._replace(beside={"The saliency map for the predicted class": saliency})
    return Gallery("Misclassified test images", caption, cards, is_open=True)


def least_confident(latents: Latents, table: ImageTable) -> Gallery:
    rows = np.argsort(table.predicted.confidence.min(1), kind="stable")[:CARDS]
    caption = "The test images with the lowest confidence, whether the prediction is right or wrong."
    return Gallery("Least confident test images", caption, _prediction_cards(latents, table, rows))


def most_novel(latents: Latents, table: ImageTable) -> Gallery:
    """The images with the highest out-of-distribution score."""
    rows = np.argsort(-table.predicted.novelty, kind="stable")[:CARDS]
    cards = []
    for row in rows:
        note = f"Novelty {table.predicted.novelty[row]:.2f}\n{_prediction_note(latents, table, row)}"
        cards.append(_card(table, row, note))
    median = np.median(table.predicted.novelty) if cards else 0
    caption = (
        "These test images are least like the training images. Novelty is the out-of-distribution score, and its "
        f"median is {median:.2f}. Look for broken files and for things of no known class: the model gives even those "
        "a class, and can be confident of it."
    )
    return Gallery("Out-of-distribution candidates", caption, cards)


def far(latents: Latents, table: ImageTable, rows: Iterable[int]) -> Gallery:
    """The given rows, as examples of the images that no label speaks for."""
    caption = "No labelled training image resembles these, so their predictions are unreliable. Label them first."
    return Gallery("Far from every label", caption, _prediction_cards(latents, table, rows), is_open=True)


def to_label(latents: Latents, table: ImageTable, rows: Iterable[int], commands: Commands | None = None) -> Gallery:
    """The given rows, as the images that active learning would label next."""
    caption = "Labels for these should teach the model most (active learning)."
    command = commands.suggest if commands else ""
    if command:
        caption += " This command writes a longer list, as a table to fill in:"
    return Gallery("Images to label next", caption, _prediction_cards(latents, table, rows), command=command)


def to_check(latents: Latents, table: ImageTable, head_index: int, doubts: Doubts) -> Gallery:
    """The likeliest label errors of one head, from the `doubts` of all its training labels."""
    head = latents.heads[head_index]
    suspects = np.flatnonzero(np.asarray(doubts.doubt) > 0.5)
    cards = []
    for position in suspects[:CARDS]:
        row = doubts.rows[position]
        label = head.class_names[table.user_labels[row, head_index]]
        likelier = head.class_names[doubts.classes[position]]
        note = f"Labelled {label}, looks like {likelier} (doubt {whole_percent(doubts.doubt[position])})"
        cards.append(_card(table, row, note))
    title = f"Possible label errors: {head.name}" if len(latents.heads) > 1 else "Possible label errors"
    caption = (
        "These images may be mislabelled: to judge by the other labels, another class fits each better. Many will be "
        "right all the same, but training follows even a wrong label. Test labels are never listed."
    )
    if len(cards) < len(suspects):
        caption += f" Only the {len(cards)} likeliest of {len(suspects):,} are shown."
        caption += " In audit.csv, all have a doubt above 0.5."
    return Gallery(title, caption, cards)


def describe_prediction(latents: Latents, head: ClassHead, label: int, predicted: int) -> str:
    """Such as "Labelled 5, predicted 6". `label` is -1 for an image without one."""
    words = f"predicted {head.class_names[predicted]}"
    if label >= 0:
        words = f"labelled {head.class_names[label]}, {words}"
    if len(latents.heads) > 1:
        return f"{head.name}: {words}"
    return words[0].upper() + words[1:]


def _match_classes(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    if (labels < 0).all():
        return logits
    return logits[:, np.argsort(metrics.match_classes(labels, logits.argmax(1), logits.shape[1]))]


def _prediction_cards(latents: Latents, table: ImageTable, rows: Iterable[int]) -> list[Card]:
    return [_card(table, row, _prediction_note(latents, table, row)) for row in rows]


def _prediction_note(latents: Latents, table: ImageTable, row: int) -> str:
    lines = []
    for index, head in enumerate(latents.heads):
        prediction = describe_prediction(
            latents, head, table.user_labels[row, index], table.predicted.classes[row, index]
        )
        lines.append(f"{prediction} ({whole_percent(table.predicted.confidence[row, index])})")
    return "\n".join(lines)


def _card(table: ImageTable, row: int, note: str) -> Card:
    return Card(table.thumbnail(int(row), _THUMBNAIL_SIDE), str(table.names[row]), note)
