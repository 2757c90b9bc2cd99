"""Figures made of photos at more than the decoder's size."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from ivvae_tf.data.images.pixel_ranges import as_image
from ivvae_tf.figures.canvas import Figure, image_grid
from ivvae_tf.labelling.image_set import ImageSet

_SIDE, _LETTER_WIDTH, _LONGEST_NOTE, _SHOWN_SIDE = 160, 8, 36, 448
# So much of a place's brightness is left where nothing speaks for the class.
_DIMMED = 0.35


class Tile(NamedTuple):
    """A uint8 `photo` [H, W] or [H, W, C] of any size, and a `note` to write on it."""

    photo: np.ndarray
    note: str = ""


def sheet(rows: Sequence[Sequence[Tile]], title: str, columns: Sequence[str] = ()) -> Figure:
    """A grid of photos in their own proportions."""
    shapes = np.array([tile.photo.shape[:2] for row in rows for tile in row])
    height, width = np.median(_SIDE * shapes / shapes.max(1, keepdims=True), 0).clip(_SIDE // 4).astype(int).tolist()
    pixels = [[ImageOps.pad(_picture(tile.photo), (width, height), color="white") for tile in row] for row in rows]
    figure = image_grid(np.array(pixels) / 255, title, columns, inches=_SIDE / 120)
    ground = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1}
    for down, row in enumerate(rows, 1):
        notes, lettering = figure.readable([_fitted(tile.note, width) for tile in row])
        for across, note in enumerate(notes):
            place = across * (width + 2) + 3, down * (height + 2) - 5
            figure.axes[0].text(*place, note, fontsize=7, va="bottom", bbox=ground, in_layout=False, **lettering)
    return figure


def nearest_styles(photos: Sequence[np.ndarray], nearest: Mapping[str, np.ndarray], among: ImageSet) -> Figure:
    """N uint8 photos [H, W, C] of any sizes, each beside the one of nearest style in each class.

    `nearest` holds, by class name, the rows [N] of those `among` the run's images. Each shows its file's name.
    """
    rows = [
        [Tile(photo), *(Tile(among.thumbnail(row, _SIDE), among.paths[row].rpartition("/")[2]) for row in others)]
        for photo, *others in zip(photos, *nearest.values(), strict=True)
    ]
    return sheet(rows, "The real photo of nearest style in each class", ["input", *nearest])


def with_evidence(photo: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """The photo, uint8 [H, W, 3], dimmed but for the outlined places where the `evidence` [h, w] is strong."""
    picture = _picture(shrunk(photo))
    picture = ImageOps.contain(picture, (max(*picture.size, _SIDE),) * 2)
    strength = np.asarray(Image.fromarray(evidence).resize(picture.size, Image.Resampling.BICUBIC))
    strength = strength / max(np.quantile(strength, 0.98), 1e-6)
    pixels = np.asarray(picture) * (_DIMMED + (1 - _DIMMED) * np.clip(2 * strength, 0, 1))[..., None]
    is_strong = strength > 0.5
    pixels[is_strong & ~ndimage.binary_erosion(is_strong, iterations=-(-max(picture.size) // 200))] = (255, 200, 0)
    return pixels.astype(np.uint8)


def shrunk(photo: np.ndarray) -> np.ndarray:
    """No larger than a page or a figure shows it."""
    picture = _picture(photo)
    picture.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    return np.asarray(picture)


def _fitted(note: str, tile_width: int) -> str:
    # Files' names differ at their ends.
    ending = note if len(note) <= _LONGEST_NOTE else f"…{note[1 - _LONGEST_NOTE :]}"
    return textwrap.fill(ending, tile_width // _LETTER_WIDTH)


def _picture(photo: np.ndarray) -> Image.Image:
    return as_image(np.atleast_3d(photo)).convert("RGB")
