"""Draws ahead everything that the page's explorer can show, so that the page needs no model."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from ivvae_tf.figures import pictures
from ivvae_tf.figures.canvas import tiled
from ivvae_tf.model import IVVAE

SHIFTS = np.linspace(-3, 3, 9)
_MOST_DIMENSIONS, _LARGEST_TILE = 10, 64
# Bounds both the size of the page and the time to draw it.
_PIXEL_BUDGET, _FEWEST_IMAGES = 6_000_000, 2


def data_url(picture: Image.Image, **options: Any) -> str:
    file = io.BytesIO()
    picture.save(file, "WEBP", **options)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def picture_url(pixels: np.ndarray, scale: float = 1.0) -> str:
    """A uint8 RGB picture as a data URL."""
    picture = Image.fromarray(pixels)
    return data_url(picture.resize((round(picture.width * scale), round(picture.height * scale))), quality=90)


def explorer_data(model: IVVAE, images: Any) -> dict[str, Any]:
    """For each image, a sheet with a row for each class and dimension, and a column for each shift."""
    images, choices = pictures.as_seen(model, images), pictures.class_choices(model)
    ids, mean, ranked = pictures.codes(model, images)
    dimensions, (height, width, _) = ranked[:_MOST_DIMENSIONS], model.image_shape
    count = max(_PIXEL_BUDGET // (len(choices) * len(dimensions) * len(SHIFTS) * height * width), _FEWEST_IMAGES)
    asked = np.stack([choice.ids for choice in choices])
    entries = []
    for image, own, style in zip(images[:count], ids, mean, strict=False):
        classes = np.where(asked >= 0, asked, own)
        drawn = pictures.shifted(model, classes, np.tile(style, (len(choices), 1)), dimensions, SHIFTS)
        sheet = tiled(drawn.reshape(len(choices), -1, *model.image_shape))
        entries.append(
            {
                "input": picture_url(tiled(image[None, None])),
                "sheet": picture_url(sheet, min(_LARGEST_TILE / max(height, width), 1)),
                "predicted": pictures.class_name(model, own),
                "own_class": int((classes == own).all(1).argmax()),
                "style": style[dimensions].round(2).tolist(),
            }
        )
    return {
        "images": entries,
        "classes": [choice.name for choice in choices],
        "dimensions": [model.latents.dimension_names[dimension] for dimension in dimensions],
        "shifts": SHIFTS.tolist(),
    }
