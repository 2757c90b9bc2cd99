"""The data of the page's map: a t-SNE layout of the images' features, and the ways to colour it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from sklearn.manifold import TSNE

from ivvae_tf.core.latents import ClassHead, head_key
from ivvae_tf.data.images.pixel_ranges import as_image
from ivvae_tf.report.embedding import pixels_url

# A sample of so many keeps the layout to seconds and the page to a megabyte, whatever the number of images.
MOST_IMAGES = 1500
# Each of the three kinds of notable image gets at most this share of the sample, so that half of it stays random.
_NOTABLE_SHARE = 1 / 6
_MIN_IMAGES = 10
_COMPONENTS = 30
_THUMBNAIL_SIDE = 56


def from_audit(
    audit: pd.DataFrame,
    heads: Sequence[ClassHead],
    points: np.ndarray,
    read_pixels: Callable[[np.ndarray], np.ndarray],
    labels_comparable: bool = True,
) -> dict[str, Any] | None:
    """The map of a run's N images.

    Args:
        audit: the table of `Run.audit`.
        heads: the model's class heads.
        points: the principal components of the images' features, [N, D].
        read_pixels: gives the images at sorted rows, as uint8 [M, H, W, C].
        labels_comparable: False for a model that saw no labels, whose class names are arbitrary.
    """
    colourings: dict[str, pd.Series] = {}
    has_label = pd.Series(False, audit.index)
    is_mistake = pd.Series(False, audit.index)
    for head in heads:
        of_head = f" of {head.name}" if len(heads) > 1 else ""
        label = audit[head_key("label", head)]
        predicted = audit[head_key("class", head)]
        colourings[f"Predicted class{of_head}"] = predicted.astype(pd.CategoricalDtype(list(head.class_names)))
        colourings[f"Label{of_head}"] = label.astype(pd.CategoricalDtype(list(head.class_names)))
        if labels_comparable:
            has_label |= label.notna()
            is_mistake |= label.notna() & (label != predicted)
    if "site" in audit:
        colourings["Site"] = audit["site"]
    if has_label.any():
        colourings["Mistakes"] = _levels(is_mistake, ["predicted as labelled", "mistake"]).where(has_label)

    novelty_rank = audit["novelty"].rank(method="first", ascending=False) - 1
    novelty_level = 2 - np.digitize(novelty_rank / len(audit), [0.01, 0.05])
    colourings["Novelty"] = _levels(novelty_level, ["usual", "most novel 5%", "most novel 1%"])
    doubt = audit[[head_key("doubt", head) for head in heads]].max(axis=1)
    if doubt.notna().any():
        colourings["Doubt"] = _levels(doubt > 0.5, ["label that fits", "likely label error"]).where(doubt.notna())
    if audit["far_from_labels"].any():
        colourings["Distance from the labels"] = _levels(audit["far_from_labels"], ["near", "far"])

    confidence = audit[[head_key("confidence", head) for head in heads]].min(axis=1)
    rows = _sample_rows(len(audit), [audit["novelty"], confidence[is_mistake], doubt[doubt > 0.5]])
    shown = {title: values.iloc[rows] for title, values in colourings.items()}
    return data(points[rows], read_pixels(rows), list(audit["path"].iloc[rows]), shown, len(audit))


def data(
    points: np.ndarray, pixels: np.ndarray, names: Sequence[str], colourings: Mapping[str, pd.Series], total: int
) -> dict[str, Any] | None:
    """What `map.js` draws of M images out of a `total`, or None if they are too few or all alike.

    Args:
        points: their principal components, [M, D].
        pixels: uint8 [M, H, W, C].
        names: their files.
        colourings: by title, the name of each image's group, or NaN. Ordered categories go from usual to alarming.
        total: how many the run has.
    """
    if len(np.unique(points.round(4), axis=0)) < _MIN_IMAGES or points.shape[1] < 2:
        return None
    layout = TSNE(perplexity=min(30, len(points) / 4), max_iter=400, angle=0.7, random_state=0)
    places = layout.fit_transform(points[:, :_COMPONENTS])
    places = (places - places.min(0)) / (np.ptp(places, axis=0) + 1e-9)
    across = math.ceil(len(points) ** 0.5)
    return {
        "places": (1000 * places).round().astype(int).tolist(),
        "names": list(names),
        "sheet": pixels_url(_sprite_sheet(pixels, across), quality=70),
        "across": across,
        "total": total,
        "colourings": [_colouring(title, values) for title, values in colourings.items()],
    }


def _sample_rows(total: int, notable: Sequence[pd.Series]) -> np.ndarray:
    """Sorted rows: those with the highest values in each `notable` series, and random ones."""
    priority = np.random.default_rng(0).random(total)
    for values in notable:
        priority[values.nlargest(int(_NOTABLE_SHARE * MOST_IMAGES)).index] = -1
    return np.sort(np.argsort(priority)[:MOST_IMAGES])


def _levels(level: pd.Series | np.ndarray, names: list[str]) -> pd.Series:
    return pd.Series(np.take(names, np.asarray(level, int)), dtype=pd.CategoricalDtype(names, ordered=True))


def _colouring(title: str, values: pd.Series) -> dict[str, Any]:
    groups = pd.Categorical(values)
    return {"title": title, "ids": groups.codes.tolist(), "groups": list(groups.categories), "ordered": groups.ordered}


def _sprite_sheet(pixels: np.ndarray, across: int) -> np.ndarray:
    sheet = Image.new("RGB", (across * _THUMBNAIL_SIDE, across * _THUMBNAIL_SIDE))
    for index, image in enumerate(pixels):
        row, column = divmod(index, across)
        thumbnail = ImageOps.fit(as_image(image).convert("RGB"), (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        sheet.paste(thumbnail, (column * _THUMBNAIL_SIDE, row * _THUMBNAIL_SIDE))
    return np.asarray(sheet)
