"""Draws ahead everything that the page's explorer can show, so that the page needs no model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.figures import pictures
from ivvae_tf.figures.canvas import mosaic
from ivvae_tf.report.embedding import pixels_url
from ivvae_tf.report.galleries import describe_prediction
from ivvae_tf.vae import IVVAE

SHIFTS = np.linspace(-3, 3, 9)
_MAX_IMAGES = 10
_MAX_CLASSES = 20
_MAX_DIMENSIONS = 10
_MAX_TILE_SIDE = 64
# Bounds both the size of the page and the time to draw it. Dimensions are given up first, and then images.
_PIXEL_BUDGET = 4_000_000
_WANTED_IMAGES = 4
_MIN_IMAGES = 2
_MIN_DIMENSIONS = 2


def explorer_data(
    model: IVVAE, images: Any, labels: np.ndarray | None, learnt: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """For each image, a sheet with a row for each class, and a run of columns for each dimension.

    `labels` are the true class ids [N, heads] of the N images, with -1 for none. A head that is in `learnt`
    offers only those classes.
    """
    latents = model.latents
    height, width, _ = model.image_shape
    images = images[np.arange(min(len(images), _MAX_IMAGES))]
    predicted, styles, ranked_dimensions = pictures.encode(model, images)
    labels = np.full_like(predicted, -1) if labels is None else np.reshape(labels, (-1, len(latents.heads)))
    choices = _offered_classes(model, np.concatenate([predicted, labels[:_MAX_IMAGES]]), learnt)
    choice_ids = np.stack([choice.ids for choice in choices])

    affordable_sweeps = _PIXEL_BUDGET // (len(choices) * len(SHIFTS) * height * width)
    dimensions = ranked_dimensions[: np.clip(affordable_sweeps // _WANTED_IMAGES, _MIN_DIMENSIONS, _MAX_DIMENSIONS)]
    inputs = pictures.model_input(model, images[: max(affordable_sweeps // len(dimensions), _MIN_IMAGES)])

    entries = []
    for row, image in enumerate(inputs):
        # The other heads keep their predicted classes.
        class_ids = np.where(choice_ids >= 0, choice_ids, predicted[row])
        drawn = pictures.decode_shifted(model, class_ids, np.tile(styles[row], (len(choices), 1)), dimensions, SHIFTS)
        sheet = mosaic(drawn.reshape(len(choices), -1, *model.image_shape))
        descriptions = []
        for index, head in enumerate(latents.heads):
            descriptions.append(describe_prediction(latents, head, labels[row, index], predicted[row, index]))
        entries.append(
            {
                "input": pixels_url(mosaic(image[None, None])),
                "sheet": pixels_url(sheet, min(_MAX_TILE_SIDE / max(height, width), 1)),
                "answer": "; ".join(descriptions),
                "own_class": int((class_ids == predicted[row]).all(1).argmax()),
                "style": styles[row, dimensions].astype(float).round(2).tolist(),
            }
        )
    return {
        "images": entries,
        "classes": [choice.name for choice in choices],
        "all_classes": sum(latents.class_sizes),
        "dimensions": [latents.dimension_names[dimension] for dimension in dimensions],
        "shifts": SHIFTS.tolist(),
    }


def _offered_classes(model: IVVAE, wanted: np.ndarray, learnt: Mapping[str, np.ndarray]) -> list[pictures.ClassChoice]:
    """Those in `wanted` [N, heads], and then each head's first."""
    offered = {}
    for head, ids in zip(model.latents.heads, wanted.T, strict=True):
        drawable = learnt.get(head.name, np.arange(head.size))
        by_priority = pd.unique(np.concatenate([ids[np.isin(ids, drawable)], drawable]))
        offered[head.name] = np.sort(by_priority[:_MAX_CLASSES])
    return pictures.class_choices(model, offered)
