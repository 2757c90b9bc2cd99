"""Picks and captions the images that the report asks a person to look at."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ivvae_tf import metrics
from ivvae_tf.core.latents import ClassHead, Latents
from ivvae_tf.labelling.doubt import Doubts
from ivvae_tf.labelling.image_set import ImageSet
from ivvae_tf.model.answers import Answers
from ivvae_tf.report.heads import whole_percent

CARDS = 12
_MISTAKES, _SIDE = 18, 256
# From an image, a head's position and a class id to a picture of the evidence.
Explain = Callable[[np.ndarray, int, int], np.ndarray]


class Card(NamedTuple):
    """A uint8 image [H, W, C], where it is from, and what to say of it. `beside` it stand others, by their names."""

    image: np.ndarray
    name: str
    note: str
    beside: Mapping[str, np.ndarray] = {}


class Gallery(NamedTuple):
    """The page leaves out a gallery that has no cards, and folds one that is not open."""

    title: str
    caption: str
    cards: Sequence[Card]
    is_open: bool = False


def of_test_images(
    latents: Latents, images: ImageSet, answers: Answers, match: bool = False, explain: Explain | None = None
) -> list[Gallery]:
    """The galleries that every run shows. `match` first matches the model's classes to the labels, as its error did."""
    if match:
        answers = dataclasses.replace(answers, logits=list(map(_matched, images.labels.T, answers.logits)))
    mistakes = wrong(latents, images, answers, None if match else explain)
    return [mistakes, unsure(latents, images, answers), novel(latents, images, answers)]


def wrong(latents: Latents, images: ImageSet, answers: Answers, explain: Explain | None) -> Gallery:
    """The test images that were given a wrong class, the surest mistakes first."""
    is_wrong = (images.labels >= 0) & (answers.classes != images.labels)
    count = int(is_wrong.any(1).sum())
    rows = np.argsort(-(answers.confidence * is_wrong).max(1), kind="stable")[: min(count, _MISTAKES)]
    shown = f"These are the {len(rows)} surest mistakes" if len(rows) < count else "The surest mistakes come first"
    caption = (
        f"The model is wrong about {count:,} of {(images.labels >= 0).any(1).sum():,} labelled test images. {shown}. "
        "If some of these labels look wrong, check all the test labels: to correct only these would flatter the error."
    )
    cards = _cards(latents, images, answers, rows)
    if explain:
        caption += " Beside each, the bright parts are those that speak for the wrong class."
        for place, (row, head) in enumerate(zip(rows, is_wrong[rows].argmax(1), strict=True)):
            evidence = explain(images.photo(row), head, answers.classes[row, head])
            cards[place] = cards[place]._replace(beside={"The evidence for the predicted class": evidence})
    return Gallery("Wrong test images", caption, cards, is_open=True)


def unsure(latents: Latents, images: ImageSet, answers: Answers) -> Gallery:
    """The test images with the lowest confidence."""
    rows = np.argsort(answers.confidence.min(1), kind="stable")[:CARDS]
    caption = "The test images with the lowest confidence, whether the answer is right or wrong."
    return Gallery("Unsure test images", caption, _cards(latents, images, answers, rows))


def novel(latents: Latents, images: ImageSet, answers: Answers) -> Gallery:
    """The images that are least like the training images."""
    rows = np.argsort(-answers.novelty, kind="stable")[:CARDS]
    cards = [
        card._replace(note=f"Novelty {answers.novelty[row]:.2f}\n{card.note}")
        for row, card in zip(rows, _cards(latents, images, answers, rows), strict=True)
    ]
    caption = (
        "These are least like the training images. The median image has a novelty of "
        f"{np.median(answers.novelty) if cards else 0:.2f}. Look for broken files and for things of no known class: "
        "the model gives even those a class, and can be sure of it."
    )
    return Gallery("Most novel test images", caption, cards)


def far(latents: Latents, images: ImageSet, answers: Answers, rows: Iterable[int]) -> Gallery:
    """The given rows, as examples of the images that no label speaks for."""
    caption = "No training label is near these, so their classes are guesses. They are the best of their kind to label."
    return Gallery("Far from every label", caption, _cards(latents, images, answers, rows), is_open=True)


def to_label(latents: Latents, images: ImageSet, answers: Answers, rows: Iterable[int]) -> Gallery:
    """The given rows, as the images to label next."""
    caption = "Labels for these should teach the model most. For a longer list, use predict --suggest=N."
    return Gallery("Images to label next", caption, _cards(latents, images, answers, rows))


def to_check(latents: Latents, images: ImageSet, head_index: int, doubts: Doubts) -> Gallery:
    """Those of one head's doubted labels that another class fits better."""
    head, cards = latents.heads[head_index], []
    for row, likelier, doubt in zip(*doubts, strict=True):
        if doubt > 0.5:
            given, rival = head.class_names[images.labels[row, head_index]], head.class_names[likelier]
            cards.append(_card(images, row, f"Labelled {given}, looks like {rival} (doubt {whole_percent(doubt)})"))
    title = "Labels to check" + (f": {head.name}" if len(latents.heads) > 1 else "")
    caption = (
        "To judge by the other labels, another class fits each of these better. Many will be right all the same, "
        "but training follows even a wrong one. Test labels are never listed."
    )
    return Gallery(title, caption, cards)


def answer_in_words(latents: Latents, head: ClassHead, true: int, predicted: int) -> str:
    """Such as "True 5, predicted 6". `true` is -1 for an image without a label."""
    known = f"true {head.class_names[true]}, " if true >= 0 else ""
    words = f"{known}predicted {head.class_names[predicted]}"
    return f"{head.name}: {words}" if len(latents.heads) > 1 else words[0].upper() + words[1:]


def _matched(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    if (labels < 0).all():
        return logits
    return logits[:, np.argsort(metrics.match_classes(labels, logits.argmax(1), logits.shape[1]))]


def _cards(latents: Latents, images: ImageSet, answers: Answers, rows: Iterable[int]) -> list[Card]:
    def note(row: int) -> str:
        heads = zip(latents.heads, images.labels[row], answers.classes[row], answers.confidence[row], strict=True)
        lines = (f"{answer_in_words(latents, head, *ids)} ({whole_percent(sure)})" for head, *ids, sure in heads)
        return "\n".join(lines)

    return [_card(images, row, note(row)) for row in rows]


def _card(images: ImageSet, row: int, note: str) -> Card:
    return Card(images.thumbnail(int(row), _SIDE), str(images.paths[row]), note)
