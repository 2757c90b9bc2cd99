"""Keeps the working memory for a large photo small: it is analysed as a reduced copy, and edited in strips."""

import itertools

import numpy as np
from PIL import Image

from ivvae_tf.data.images.pixel_ranges import as_image

# Four times what a backbone sees, so that reducing to it changes the features very little.
_LEAST_SIDE = 896
STRIPS = 8

# Left, top, right and bottom, in pixels.
Box = tuple[int, int, int, int]


def working_copy(photo: Image.Image) -> Image.Image:
    """A copy that is reduced by a whole factor if the photo is large."""
    return photo.reduce(max(min(photo.size) // _LEAST_SIDE, 1))


def working_pixels(pixels: np.ndarray) -> np.ndarray:
    """The `working_copy` of uint8 pixels [H, W, C]."""
    if min(pixels.shape[:2]) < 2 * _LEAST_SIDE:
        return pixels
    return np.atleast_3d(np.asarray(working_copy(as_image(pixels))))


def cuts(length: int) -> list[int]:
    """The boundaries, both ends included, that divide a side into at most `STRIPS` parts."""
    return np.unique(np.linspace(0, length, STRIPS + 1).round().astype(int)).tolist()


def strips(size: tuple[int, int]) -> list[Box]:
    """The horizontal strips of a photo of that width and height."""
    width, height = size
    return [(0, top, width, bottom) for top, bottom in itertools.pairwise(cuts(height))]


def stretched_strip(values: np.ndarray, size: tuple[int, int], strip: Box) -> np.ndarray:
    """One strip, float32 [rows, width], of a map [h, w] that is stretched over a photo of that `size`."""
    width, height = size
    _, top, _, bottom = strip
    map_height, map_width = values.shape
    source = (0, top * map_height / height, map_width, bottom * map_height / height)
    stretched = Image.fromarray(values.astype(np.float32)).resize(
        (width, bottom - top), Image.Resampling.BILINEAR, source
    )
    return np.asarray(stretched)
