"""Test photos of each class with their saliency map and a counterfactual, for the report."""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ivvae_tf import report
from ivvae_tf.analysis.counterfactuals.redrawer import Redrawer, Redrawing
from ivvae_tf.analysis.photo_inputs import Photo
from ivvae_tf.analysis.retrieval import learnt_classes
from ivvae_tf.core.latents import Latents, head_key
from ivvae_tf.data.table import ImageTable
from ivvae_tf.figures import Figure, photos
from ivvae_tf.figures.pictures import ClassChoice, class_choices, class_name
from ivvae_tf.report.heads import whole_percent

_ACROSS = 6
_NEARLY_ALL = 0.9


class Example(NamedTuple):
    """A test photo with its saliency map and a counterfactual.

    Attributes:
        path: the photo's.
        label: the name of its label, or None.
        predicted: the name of its predicted class, which the `saliency` picture explains.
    """

    path: str
    label: str | None
    predicted: str
    photo: np.ndarray
    saliency: np.ndarray
    redrawing: Redrawing


class _Candidate(NamedTuple):
    turn: int
    row: int
    predicted: ClassChoice
    others: list[ClassChoice]


def choose(redrawer: Redrawer, table: ImageTable, test: ImageTable, count: int) -> list[Example]:
    """A random photo of each predicted class in turn, each redrawn as a random other class that has been learnt."""
    if table.features is None:
        return []
    model = redrawer.model
    generator = np.random.default_rng(0)
    choices = class_choices(model, learnt_classes(table))
    candidates = []
    for predicted in choices:
        others = [choice for choice in choices if choice.head == predicted.head and choice is not predicted]
        rows = generator.permutation(np.flatnonzero(test.predicted.classes[:, predicted.head] == predicted.class_id))
        candidates += [_Candidate(turn, row, predicted, others) for turn, row in enumerate(rows[:count]) if others]
    chosen = sorted(candidates, key=lambda candidate: candidate.turn)[:count]

    examples = []
    for _, row, predicted, others in sorted(chosen, key=lambda candidate: candidate.predicted.name):
        photo = photos.shrink(test.photo(row))
        (redrawing,) = redrawer.redrawn(Photo(photo), [others[generator.integers(len(others))]])
        saliency = redrawer.explain(photo, predicted.head, predicted.class_id)
        label_id = test.labels[row, predicted.head]
        label = class_name(model, np.where(predicted.ids >= 0, label_id, predicted.ids)) if label_id >= 0 else None
        examples.append(Example(test.names[row], label, predicted.name, photo, saliency, redrawing))
    return examples


def scores(examples: Sequence[Example], latents: Latents) -> dict[str, int]:
    counts = collections.Counter[str]()
    for example in examples:
        head = latents.heads[example.redrawing.choice.head]
        counts[head_key("redrawn", head)] += 1
        counts[head_key("redrawn_reached", head)] += example.redrawing.reached
        counts[head_key("redrawn_whole", head)] += example.redrawing.changed > _NEARLY_ALL
    return dict(counts)


def gallery(examples: Sequence[Example], latents: Latents, commands: report.Commands | None) -> report.Gallery:
    caption = (
        "Each group has a random test photo, a saliency map whose bright parts speak for its predicted class, and a "
        "counterfactual: the photo redrawn as another class. That is no real photo, but a composite with a part of a "
        "training photo."
    )
    shown = len({example.predicted for example in examples})
    if shown < sum(latents.class_sizes):
        caption += f" These are {shown} of the {sum(latents.class_sizes)} classes."
    command = ""
    if commands:
        caption += " To draw more, use this command, to which you can add --images and --classes:"
        command = commands.counterfactuals
    cards = list(map(_card, examples))
    return report.Gallery("Saliency maps and counterfactuals", caption, cards, is_open=True, command=command)


def _card(example: Example) -> report.Card:
    drawn = example.redrawing
    known = "Predicted" if example.label is None else f"Labelled {example.label}, predicted"
    outcome = f"confidence {whole_percent(drawn.confidence)}" if drawn.reached else "not reached"
    note = (
        f"{known} {example.predicted}\n"
        f"Redrawn as {drawn.choice.name} ({outcome}, {whole_percent(drawn.changed)} of the area changed)"
    )
    beside = {
        f"The saliency map for {example.predicted}": example.saliency,
        f"Redrawn as {drawn.choice.name}": np.asarray(drawn.image),
    }
    source = f", with a part of {', '.join(drawn.sources)}" if drawn.sources else ""
    return report.Card(example.photo, example.path + source, note, beside)


def figure(examples: Sequence[Example]) -> Figure:
    some = examples[:: math.ceil(len(examples) / _ACROSS)]
    originals = [photos.Tile(example.photo, f"predicted {example.predicted}") for example in some]
    redrawn = [example.redrawing.tile(f"as {example.redrawing.choice.name}") for example in some]
    return photos.contact_sheet([originals, redrawn], "Test photos, and below them their counterfactuals")
