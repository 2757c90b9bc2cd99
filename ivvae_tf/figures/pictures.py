"""Figures that the decoder draws."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.core.errors import check_integer, check_seed
from ivvae_tf.data.images.image_arrays import as_batch
from ivvae_tf.data.labels import UNLABELLED, as_labels
from ivvae_tf.figures.canvas import TILE_GAP, Animation, Figure, image_grid, mosaic
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict
from ivvae_tf.vae.reading import Reader

MOST_CLASSES = 20
_MAX_DIMENSIONS = 16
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


class Encoding(NamedTuple):
    """Of N images: the predicted `class_ids` [N, heads], the `style_mean` [N, J], and the style's dimensions [J].

    The `ranked_dimensions` go from the most informative to the least.
    """

    class_ids: np.ndarray
    style_mean: np.ndarray
    ranked_dimensions: np.ndarray


def class_choices(model: IVVAE, classes: Any = None, most: int = MOST_CLASSES) -> list[ClassChoice]:
    """The classes to draw: ids or names, a dict of them by head, or by default the first `most` of each head."""
    heads = model.latents.heads
    if classes is None:
        classes = {head.name: np.arange(min(head.size, most)) for head in heads}
    # The classes of each head are chosen apart from those of the others.
    selections = [{head: ids} for head, ids in classes.items()] if isinstance(classes, Mapping) else [classes]
    choices = []
    for selection in selections:
        choices += [ClassChoice(class_name(model, ids), ids) for ids in as_labels(selection, heads)]
    return choices


def class_name(model: IVVAE, ids: np.ndarray) -> str:
    """Of class ids [heads]. With several heads, it names each one's too."""
    heads = model.latents.heads
    names = []
    for head, class_id in zip(heads, ids, strict=True):
        if class_id != UNLABELLED:
            name = head.class_names[class_id]
            names.append(name if len(heads) == 1 else f"{head.name} {name}")
    return ", ".join(names)


def model_input(model: IVVAE, images: Any) -> np.ndarray:
    """The pixels of images as the model gets them, [N, *image_shape] in 0-1."""
    pixels = as_batch(ImageBatch.wrap(images).pixels, model.image_shape)
    return np.clip(preprocess(pixels, model.image_shape), 0, 1)


def encode(model: IVVAE, images: Any) -> Encoding:
    answers = predict(model, Reader(model).read(images), with_novelty=False)
    mean = answers.style_mean
    stddev = answers.style_stddev
    # Up to a scale and a constant, this is each dimension's KL divergence from the prior.
    divergence = (mean**2 + stddev**2 - 2 * np.log(stddev)).mean(0)
    return Encoding(answers.classes, mean, np.argsort(-divergence))


def decode_shifted(
    model: IVVAE, class_ids: np.ndarray, style: np.ndarray, dimensions: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """N styles with each of D dimensions moved in turn, [N, D, S, H, W, C]. `shifts` broadcasts to [N, D, S]."""
    style_size = style.shape[1]
    directions = np.eye(style_size)[dimensions]
    shifted = style[:, None, None] + np.asarray(shifts)[..., None] * directions[:, None]
    count, dimension_count, steps, _ = shifted.shape
    drawn = model.generate(np.repeat(class_ids, dimension_count * steps, 0), shifted.reshape(-1, style_size))
    return drawn.reshape(count, dimension_count, steps, *drawn.shape[1:])


def reconstructions(model: IVVAE, images: Any) -> Figure:
    """N images, redrawn from their class probabilities and from their likeliest class (Figure 7a)."""
    images = Reader(model).read(images)
    rows = {
        "input": model_input(model, images),
        "soft class": model.reconstruct(images, soft=True),
        "hard class": model.reconstruct(images),
    }
    names = [class_name(model, ids) for ids in encode(model, images).class_ids]
    return image_grid(np.stack(list(rows.values())), "Reconstructions, by predicted class", names, list(rows))


def styles(model: IVVAE, images: Any, classes: Any = None) -> Figure:
    """The style of each of N images drawn as each class (Figure 7b). `classes` are ids, names or a dict by head."""
    images = Reader(model).read(images)
    columns = [model_input(model, images)]
    names = ["input"]
    for choice in class_choices(model, classes):
        columns.append(model.reconstruct(images, np.tile(choice.ids, (len(images), 1))))
        names.append(choice.name)
    return image_grid(np.stack(columns, 1), "Each style as each class", names)


def samples(model: IVVAE, classes: Any = None, count: int = 8, seed: int = 0) -> Figure:
    """`count` styles from the prior, one a row, drawn as each class."""
    choices = class_choices(model, classes)
    generator = np.random.default_rng(check_seed(seed))
    style = generator.standard_normal((check_integer("count", count, 1), model.latents.style_size))
    columns = [model.generate(choice.ids[None], style, seed) for choice in choices]
    return image_grid(np.stack(columns, 1), "Styles from the prior", [choice.name for choice in choices])


def interpolation(model: IVVAE, first: Any, second: Any, steps: int = 9) -> Figure:
    """The way between two images, each [H, W] or [H, W, C] or a file name: in style, in class, and in both."""
    start, end = model_input(model, Reader(model).each([first, second]))
    ways = ("style", "class", "both")
    rows = [np.stack([start, *model.interpolate(first, second, steps, along), end]) for along in ways]
    shares = [f"{share:.0%}" for share in np.linspace(0, 1, steps)]
    return image_grid(np.stack(rows), "From one image to another", ["first", *shares, "second"], ways)


def traversals(model: IVVAE, image: Any, steps: int = 11) -> Figure:
    """One image, [H, W] or [H, W, C], with each style dimension swept in turn (Figures S8-S12).

    The dimensions that hold most come first, 16 at most.
    """
    values = _traversal_values(steps)
    batch = image if isinstance(image, ImageBatch | str | os.PathLike) else np.asarray(image)[None]
    names, drawn = _traverse(model, Reader(model).read(batch), values)
    return image_grid(drawn[0], "One style dimension at a time", [f"{value:.1f}" for value in values], names)


def animated_traversals(model: IVVAE, images: Any, steps: int = 15) -> Animation:
    """N images, one a row, with a column for each style dimension as it sweeps."""
    images = Reader(model).read(images)
    names, drawn = _traverse(model, images, _traversal_values(steps))
    inputs = model_input(model, images)[:, None]
    grids = [np.concatenate([inputs, step], 1) for step in np.moveaxis(drawn, 2, 0)]

    # Matplotlib draws the names once. Each frame only has its own tiles pasted between them.
    figure = image_grid(grids[0], "Each column sweeps one style dimension", ["input", *names])
    pixels, size = figure.canvas.print_to_buffer()  # type: ignore[attr-defined]
    background = Image.frombytes("RGBA", size, pixels).convert("RGB")
    left, bottom, right, top = np.round(figure.axes[0].get_window_extent().extents).astype(int).tolist()
    frames = []
    for grid in grids:
        tiles = Image.fromarray(mosaic(grid, TILE_GAP)).resize((right - left, top - bottom), Image.Resampling.BILINEAR)
        frame = background.copy()
        frame.paste(tiles, (left, frame.height - top))
        frames.append(frame)
    return Animation(frames)


def _traversal_values(steps: int) -> np.ndarray:
    return np.linspace(-_TRAVERSAL_RANGE, _TRAVERSAL_RANGE, check_integer("steps", steps, 2))


def _traverse(model: IVVAE, images: Any, values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The names of D dimensions, and the images with each set to each of the S `values`, [N, D, S, H, W, C]."""
    class_ids, style, ranked_dimensions = encode(model, images)
    dimensions = ranked_dimensions[:_MAX_DIMENSIONS]
    names = [model.latents.dimension_names[dimension] for dimension in dimensions]
    return names, decode_shifted(model, class_ids, style, dimensions, values - style[:, dimensions, None])
