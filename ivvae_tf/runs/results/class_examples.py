"""Test photos of each class with their evidence and a redrawing, for the report."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ivvae_tf import report
from ivvae_tf.core.latents import Latents, head_key
from ivvae_tf.figures import Figure, photos
from ivvae_tf.figures.pictures import class_choices
from ivvae_tf.report.heads import whole_percent
from ivvae_tf.runs.results.redrawings import Redrawer, Redrawing
from ivvae_tf.runs.results.survey import Survey

_ACROSS, _NEARLY_ALL = 6, 0.9


class Example(NamedTuple):
    """A test `photo` that the model takes for the class `name`, with a picture of the `evidence` for that."""

    path: str
    name: str
    photo: np.ndarray
    evidence: np.ndarray
    redrawing: Redrawing


def of(tested: Survey, redrawer: Redrawer, count: int) -> list[Example]:
    """A random photo of each predicted class in turn, each redrawn as a random other class that has been learnt."""
    model, generator, turns = tested.model, np.random.default_rng(0), []
    choices = class_choices(model, tested.experiment.learnt_classes)
    for own in choices:
        others = [choice for choice in choices if choice.head == own.head and choice is not own]
        rows = generator.permutation(np.flatnonzero(tested.answers.classes[:, own.head] == own.class_id))
        turns += [(turn, row, own, others) for turn, row in enumerate(rows[:count]) if others]
    examples = []
    for _, row, own, others in sorted(sorted(turns, key=lambda turn: turn[0])[:count], key=lambda turn: turn[2].name):
        photo = photos.shrunk(tested.images.photo(row))
        (redrawing,) = redrawer.redrawn(photo, [others[generator.integers(len(others))]])
        evidence = redrawer.explain(photo, own.head, own.class_id)
        examples.append(Example(tested.images.paths[row], own.name, photo, evidence, redrawing))
    return examples


def scores(examples: Sequence[Example], latents: Latents) -> dict[str, int]:
    counts = collections.Counter[str]()
    for example in examples:
        head = latents.heads[example.redrawing.choice.head]
        counts[head_key("redrawn", head)] += 1
        counts[head_key("redrawn_reached", head)] += example.redrawing.reached
        counts[head_key("redrawn_whole", head)] += example.redrawing.changed > _NEARLY_ALL
    return dict(counts)


def gallery(examples: Sequence[Example], latents: Latents) -> report.Gallery:
    cards = []
    for path, name, photo, evidence, drawn in examples:
        outcome = f"confidence {whole_percent(drawn.confidence)}" if drawn.reached else "not reached"
        outcome += f", {whole_percent(drawn.changed)} of the area changed"
        beside = {f"The evidence for {name}": evidence, f"Redrawn as {drawn.choice.name}": np.asarray(drawn.image)}
        source = f", with a part of {', '.join(drawn.sources)}" if drawn.sources else ""
        cards.append(report.Card(photo, path + source, f"{name}, redrawn as {drawn.choice.name} ({outcome})", beside))
    shown, every = len({example.name for example in examples}), sum(latents.class_sizes)
    caption = (
        "Each group has a random test photo, the bright parts that speak for its predicted class, and the photo "
        "redrawn as another class. The redrawing is no real photo: a part of a training photo has been grafted in."
    )
    more = f" These are {shown} of the {every} classes. For others, use generate --figure=class_changes or evidence."
    return report.Gallery("Evidence and redrawings", caption + more * (shown < every), cards, is_open=True)


def figure(examples: Sequence[Example]) -> Figure:
    some = examples[:: -(-len(examples) // _ACROSS)]
    rows = (
        [photos.Tile(e.photo, e.name) for e in some],
        [e.redrawing.tile(f"as {e.redrawing.choice.name}") for e in some],
    )
    return photos.sheet(rows, "Test photos, and below them their redrawings")
