"""Figures that the decoder draws."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.core.errors import check_integer, check_seed
from ivvae_tf.data.images.image_arrays import as_batch
from ivvae_tf.data.labels import UNLABELLED, as_labels
from ivvae_tf.figures.canvas import Animation, Figure, image_grid, tiled
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import Answers
from ivvae_tf.model.reading import Reader

MOST_CLASSES, _MOST_DIMENSIONS = 20, 16
_TRAVERSAL_RANGE = 2.5


class ClassChoice(NamedTuple):
    """One class of one head. `ids` is [heads], with -1 for the other heads."""

    name: str
    ids: np.ndarray

    @property
    def head(self) -> int:
        return int(self.ids.argmax())

    @property
    def class_id(self) -> int:
        return int(self.ids.max())


def class_choices(model: IVVAE, classes: Any = None, most: int = MOST_CLASSES) -> list[ClassChoice]:
    """The classes to draw: ids or names, a dict of them by head, or by default the first `most` of each head."""
    heads = model.latents.heads
    if classes is None:
        classes = {head.name: np.arange(min(head.size, most)) for head in heads}
    parts = [{name: ids} for name, ids in classes.items()] if isinstance(classes, Mapping) else [classes]
    return [ClassChoice(class_name(model, ids), ids) for part in parts for ids in as_labels(part, heads)]


def class_name(model: IVVAE, ids: np.ndarray) -> str:
    heads = model.latents.heads
    names = {head.name: head.class_names[i] for head, i in zip(heads, ids, strict=True) if i != UNLABELLED}
    return ", ".join(name if len(heads) == 1 else f"{head} {name}" for head, name in names.items())


def as_seen(model: IVVAE, images: Any) -> np.ndarray:
    """The pixels of images as the model gets them, [N, *image_shape] in 0-1."""
    pixels = as_batch(Observed.of(images).pixels, model.image_shape)
    return np.clip(preprocess(pixels, model.image_shape), 0, 1)


def codes(model: IVVAE, images: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The class ids [N, heads], the style means [N, J], and the dimensions from most informative to least."""
    answers = Answers.of(model, Reader(model).read(images), with_novelty=False)
    mean, stddev = answers.style_mean, answers.style_stddev
    return answers.classes, mean, np.argsort(-(mean**2 + stddev**2 - 2 * np.log(stddev)).mean(0))


def shifted(model: IVVAE, ids: np.ndarray, mean: np.ndarray, dimensions: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """N images with each of D dimensions moved in turn, [N, D, S, H, W, C]. `shifts` broadcasts to [N, D, S]."""
    directions = np.eye(mean.shape[1])[dimensions]
    style = mean[:, None, None] + np.asarray(shifts)[..., None] * directions[:, None]
    drawn = model.generate(np.repeat(ids, style.shape[1] * style.shape[2], 0), style.reshape(-1, mean.shape[1]))
    return drawn.reshape(*style.shape[:3], *drawn.shape[1:])


def reconstructions(model: IVVAE, images: Any) -> Figure:
    """N images, redrawn from their class probabilities and from their likeliest class (Figure 7a)."""
    images = Reader(model).read(images)
    rows = [as_seen(model, images), model.reconstruct(images, soft=True), model.reconstruct(images)]
    names = [class_name(model, ids) for ids in codes(model, images)[0]]
    return image_grid(
        np.stack(rows), "Reconstructions, by predicted class", names, ["input", "soft class", "hard class"]
    )


def styles(model: IVVAE, images: Any, classes: Any = None) -> Figure:
    """The style of each of N images drawn as each class (Figure 7b). `classes` are ids, names or a dict by head."""
    images, choices = Reader(model).read(images), class_choices(model, classes)
    redrawn = (model.reconstruct(images, np.tile(choice.ids, (len(images), 1))) for choice in choices)
    columns = [as_seen(model, images), *redrawn]
    return image_grid(np.stack(columns, 1), "Each style as each class", ["input", *(choice.name for choice in choices)])


def samples(model: IVVAE, classes: Any = None, count: int = 8, seed: int = 0) -> Figure:
    """`count` styles from the prior, one a row, drawn as each class."""
    choices, generator = class_choices(model, classes), np.random.default_rng(check_seed(seed))
    style = generator.standard_normal((check_integer("count", count, 1), model.latents.style_size))
    columns = [model.generate(choice.ids[None], style, seed) for choice in choices]
    return image_grid(np.stack(columns, 1), "Styles from the prior", [choice.name for choice in choices])


def interpolation(model: IVVAE, first: Any, second: Any, steps: int = 9) -> Figure:
    """The way between two images, each [H, W] or [H, W, C] or a file name: in style, in class, and in both."""
    start, end = as_seen(model, Reader(model).each([first, second]))
    ways = ("style", "class", "both")
    rows = [np.stack([start, *model.interpolate(first, second, steps, along), end]) for along in ways]
    names = ["first", *(f"{share:.0%}" for share in np.linspace(0, 1, steps)), "second"]
    return image_grid(np.stack(rows), "From one image to another", names, ways)


def traversals(model: IVVAE, image: Any, steps: int = 11) -> Figure:
    """One image, [H, W] or [H, W, C], with each style dimension swept in turn (Figures S8-S12).

    The dimensions that hold most come first, 16 at most.
    """
    values = np.linspace(-_TRAVERSAL_RANGE, _TRAVERSAL_RANGE, check_integer("steps", steps, 2))
    one = image if isinstance(image, Observed | str | os.PathLike) else np.asarray(image)[None]
    names, drawn = _swept(model, Reader(model).read(one), values)
    return image_grid(drawn[0], "One style dimension at a time", [f"{value:.1f}" for value in values], names)


def animated_traversals(model: IVVAE, images: Any, steps: int = 15) -> Animation:
    """N images, one a row, with a column for each style dimension as it sweeps."""
    images = Reader(model).read(images)
    values = np.linspace(-_TRAVERSAL_RANGE, _TRAVERSAL_RANGE, check_integer("steps", steps, 2))
    names, drawn = _swept(model, images, values)
    grids = [np.concatenate([as_seen(model, images)[:, None], step], 1) for step in np.moveaxis(drawn, 2, 0)]
    figure = image_grid(grids[0], "Each column sweeps one style dimension", ["input", *names])
    # Matplotlib draws the names once. Each frame only has its own tiles pasted between them.
    pixels, size = figure.canvas.print_to_buffer()  # type: ignore[attr-defined]
    left, bottom, right, top = np.round(figure.axes[0].get_window_extent().extents).astype(int).tolist()
    frames = [Image.frombytes("RGBA", size, pixels).convert("RGB") for _ in grids]
    for frame, grid in zip(frames, grids, strict=True):
        tiles = Image.fromarray(tiled(grid, gap=1)).resize((right - left, top - bottom), Image.Resampling.BILINEAR)
        frame.paste(tiles, (left, size[1] - top))
    return Animation(frames)


def _swept(model: IVVAE, images: Any, values: np.ndarray) -> tuple[list[str], np.ndarray]:
    ids, mean, ranked = codes(model, images)
    dimensions = ranked[:_MOST_DIMENSIONS]
    names = [model.latents.dimension_names[dimension] for dimension in dimensions]
    return names, shifted(model, ids, mean, dimensions, values - mean[:, dimensions, None])
