"""Figures made of photos at more than the decoder's size."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from ivvae_tf.data.images.pixel_ranges import as_image
from ivvae_tf.data.table import ImageTable
from ivvae_tf.figures.canvas import DPI, TILE_GAP, Figure, image_grid

# In pixels.
_TILE_SIDE = 160
_MAX_SHOWN_SIDE = 448
_LETTER_WIDTH = 8

_MAX_NOTE_LENGTH = 36
_NOTE_BOX = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1}
# So much of a place's brightness is left where nothing speaks for the class.
_DIMMED = 0.35
_OUTLINE_COLOUR = (255, 200, 0)


class Tile(NamedTuple):
    """A uint8 `photo` [H, W] or [H, W, C] of any size, and a `note` to write on it."""

    photo: np.ndarray
    note: str = ""


def contact_sheet(rows: Sequence[Sequence[Tile]], title: str, columns: Sequence[str] = ()) -> Figure:
    """A grid of photos in their own proportions."""
    width, height = _tile_size(rows)
    pixels = []
    for row in rows:
        pixels.append([ImageOps.pad(_as_rgb(tile.photo), (width, height), color="white") for tile in row])
    figure = image_grid(np.array(pixels) / 255, title, columns, tile_inches=_TILE_SIDE / DPI)

    for row_number, row in enumerate(rows, 1):
        notes, font = figure.readable([_wrap_note(tile.note, width) for tile in row])
        bottom = row_number * (height + 2 * TILE_GAP) - 5
        for column, note in enumerate(notes):
            left = column * (width + 2 * TILE_GAP) + 3
            figure.axes[0].text(left, bottom, note, fontsize=7, va="bottom", bbox=_NOTE_BOX, in_layout=False, **font)
    return figure


def nearest_styles(photos: Sequence[np.ndarray], nearest: Mapping[str, np.ndarray], among: ImageTable) -> Figure:
    """N uint8 photos [H, W, C] of any sizes, each beside the one of nearest style in each class.

    `nearest` holds, by class name, the rows [N] of those `among` the run's images. Each shows its file's name.
    """
    rows = []
    for photo, *neighbours in zip(photos, *nearest.values(), strict=True):
        tiles = [Tile(photo)]
        for neighbour in neighbours:
            file_name = among.names[neighbour].rpartition("/")[2]
            tiles.append(Tile(among.thumbnail(neighbour, _TILE_SIDE), file_name))
        rows.append(tiles)
    title = "The real photo of nearest style in each class, labelled or predicted"
    return contact_sheet(rows, title, ["input", *nearest])


def saliency_overlay(photo: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    """The photo, uint8 [H, W, 3], dimmed but for the outlined places where the `saliency` [h, w] is strong."""
    picture = _as_rgb(shrink(photo))
    side = max(*picture.size, _TILE_SIDE)
    picture = ImageOps.contain(picture, (side, side))
    strength = np.asarray(Image.fromarray(saliency).resize(picture.size, Image.Resampling.BICUBIC))
    strength = strength / max(np.quantile(strength, 0.98), 1e-6)

    brightness = _DIMMED + (1 - _DIMMED) * np.clip(2 * strength, 0, 1)
    pixels = np.asarray(picture) * brightness[..., None]
    is_strong = strength > 0.5
    is_interior = ndimage.binary_erosion(is_strong, iterations=math.ceil(side / 200))
    pixels[is_strong & ~is_interior] = _OUTLINE_COLOUR
    return pixels.astype(np.uint8)


def shrink(photo: np.ndarray) -> np.ndarray:
    """Uint8 [h, w, 3], no larger than a page or a figure shows it."""
    picture = _as_rgb(photo)
    picture.thumbnail((_MAX_SHOWN_SIDE, _MAX_SHOWN_SIDE))
    return np.asarray(picture)


def _tile_size(rows: Sequence[Sequence[Tile]]) -> tuple[int, int]:
    """A width and a height in the photos' median proportions."""
    shapes = np.concatenate([[tile.photo.shape[:2] for tile in row] for row in rows])
    scaled = _TILE_SIDE * shapes / shapes.max(1, keepdims=True)
    height, width = np.median(scaled, 0).clip(_TILE_SIDE // 4)
    return int(width), int(height)


def _wrap_note(note: str, tile_width: int) -> str:
    if len(note) > _MAX_NOTE_LENGTH:
        # Files' names differ at their ends. A class is told by the word before it, such as "predicted".
        first_word, space, _ = note.partition(" ")
        start = first_word + space if space and len(first_word) < _MAX_NOTE_LENGTH // 3 else ""
        note = f"{start}…{note[len(start) + 1 - _MAX_NOTE_LENGTH :]}"
    return textwrap.fill(note, tile_width // _LETTER_WIDTH)


def _as_rgb(photo: np.ndarray) -> Image.Image:
    return as_image(np.atleast_3d(photo)).convert("RGB")
