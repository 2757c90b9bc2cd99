"""Draws ahead everything that the page's explorer can show, so that the page needs no model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ivvae_tf.figures import pictures
from ivvae_tf.figures.canvas import tiled
from ivvae_tf.model import IVVAE
from ivvae_tf.report.embedding import pixels_url
from ivvae_tf.report.galleries import answer_in_words

SHIFTS = np.linspace(-3, 3, 9)
_MOST_IMAGES, _MOST_CLASSES, _MOST_DIMENSIONS, _LARGEST_TILE = 10, 20, 10, 64
# Bounds both the size of the page and the time to draw it. Dimensions are given up first, and then images.
_PIXEL_BUDGET, _WANTED_IMAGES, _FEWEST = 4_000_000, 4, 2


def explorer_data(
    model: IVVAE, images: Any, labels: np.ndarray | None, learnt: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """For each image, a sheet with a row for each class, and a run of columns for each dimension.

    `labels` are the true class ids [N, heads] of the N images, with -1 for none. A head that is in `learnt`
    offers only those classes.
    """
    latents, (height, width, _) = model.latents, model.image_shape
    images = images[np.arange(min(len(images), _MOST_IMAGES))]
    ids, mean, ranked = pictures.codes(model, images)
    labels = np.full_like(ids, -1) if labels is None else np.reshape(labels, (-1, ids.shape[1]))[:_MOST_IMAGES]
    choices = _choices(model, np.concatenate([ids, labels]), learnt)
    sweeps = _PIXEL_BUDGET // (len(choices) * len(SHIFTS) * height * width)
    dimensions = ranked[: np.clip(sweeps // _WANTED_IMAGES, _FEWEST, _MOST_DIMENSIONS)]
    shown = pictures.as_seen(model, images[: max(sweeps // len(dimensions), _FEWEST)])
    asked = np.stack([choice.ids for choice in choices])
    entries = []
    for image, true, own, style in zip(shown, labels, ids, mean, strict=False):
        classes = np.where(asked >= 0, asked, own)
        drawn = pictures.shifted(model, classes, np.tile(style, (len(choices), 1)), dimensions, SHIFTS)
        sheet = tiled(drawn.reshape(len(choices), -1, *model.image_shape))
        answers = (answer_in_words(latents, *of_head) for of_head in zip(latents.heads, true, own, strict=True))
        entries.append(
            {
                "input": pixels_url(tiled(image[None, None])),
                "sheet": pixels_url(sheet, min(_LARGEST_TILE / max(height, width), 1)),
                "answer": "; ".join(answers),
                "own_class": int((classes == own).all(1).argmax()),
                "style": style[dimensions].astype(float).round(2).tolist(),
            }
        )
    return {
        "images": entries,
        "classes": [choice.name for choice in choices],
        "all_classes": sum(latents.class_sizes),
        "dimensions": [latents.dimension_names[dimension] for dimension in dimensions],
        "shifts": SHIFTS.tolist(),
    }


def _choices(model: IVVAE, wanted: np.ndarray, learnt: Mapping[str, np.ndarray]) -> list[pictures.ClassChoice]:
    """The classes on offer: those in `wanted` [N, heads], and then each head's first."""
    offered = {}
    for head, ids in zip(model.latents.heads, wanted.T, strict=True):
        known = learnt.get(head.name, np.arange(head.size))
        in_order = dict.fromkeys([*ids[np.isin(ids, known)].tolist(), *known.tolist()])
        offered[head.name] = np.sort(list(in_order)[:_MOST_CLASSES])
    return pictures.class_choices(model, offered)
