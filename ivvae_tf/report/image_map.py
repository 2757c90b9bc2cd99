"""Lays images out in two dimensions for the page's map, so that like ones lie together."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from sklearn.manifold import TSNE

from ivvae_tf.data.images.pixel_ranges import as_image
from ivvae_tf.report.embedding import pixels_url

# A sample of so many keeps the layout to seconds and the page to a megabyte, whatever the number of images.
MOST_IMAGES = 1500
_FEWEST_IMAGES, _COMPONENTS, _SIDE = 10, 30, 56


def data(
    points: np.ndarray, pixels: np.ndarray, names: Sequence[str], colourings: Mapping[str, pd.Series], total: int
) -> dict[str, Any] | None:
    """What `map.js` draws of M images out of a `total`, or None if they are too few or all alike.

    Args:
        points: their principal components, [M, D].
        pixels: uint8 [M, H, W, C].
        names: their files.
        colourings: by title, the name of each image's group.
        total: how many the run has.
    """
    if len(np.unique(points.round(4), axis=0)) < _FEWEST_IMAGES or points.shape[1] < 2:
        return None
    layout = TSNE(perplexity=min(30, len(points) / 4), max_iter=400, angle=0.7, random_state=0)
    places = layout.fit_transform(points[:, :_COMPONENTS])
    places = (places - places.min(0)) / (np.ptp(places, axis=0) + 1e-9)
    across = math.ceil(len(points) ** 0.5)
    sheet = Image.new("RGB", (across * _SIDE,) * 2)
    for index, image in enumerate(pixels):
        tile = ImageOps.fit(as_image(image).convert("RGB"), (_SIDE, _SIDE))
        sheet.paste(tile, (index % across * _SIDE, index // across * _SIDE))
    groups = {title: pd.factorize(values, sort=True) for title, values in colourings.items()}
    return {
        "places": (1000 * places).round().astype(int).tolist(),
        "names": list(names),
        "sheet": pixels_url(np.asarray(sheet), quality=70),
        "across": across,
        "total": total,
        "colourings": [
            {"title": title, "ids": ids.tolist(), "groups": list(own)} for title, (ids, own) in groups.items()
        ],
    }
