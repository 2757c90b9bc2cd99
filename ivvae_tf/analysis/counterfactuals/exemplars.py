"""Shortlists the real photos from which a counterfactual may take a part."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

from ivvae_tf.batches.resizing import preprocess

_NEAREST_BY_STYLE = 100
_SHORTLIST_SIZE = 8
_OUTLINE_SIDE = 16
# A composite is relit, so this share of an even difference in colour does not count.
_COLOUR_DISCOUNT = 0.7


def shortlist(
    photo: Image.Image, style: np.ndarray, styles: np.ndarray, read_pixels: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The positions among M candidates of those nearest to the photo in `style` [J], and then in outline.

    `styles` are the candidates', [M, J]. `read_pixels` gives those at some positions as uint8 [K, H, W, C].
    """
    style_distances = np.sum((styles - style) ** 2, 1)
    positions = np.sort(np.argsort(style_distances)[:_NEAREST_BY_STYLE])
    candidates = read_pixels(positions) / np.float32(255)
    query = np.asarray(preprocess(np.asarray(photo)[None], candidates.shape[1:]))

    differences = np.asarray(preprocess(candidates - query, (_OUTLINE_SIDE, _OUTLINE_SIDE, candidates.shape[3])))
    colour_cast = differences.mean((1, 2), keepdims=True)
    distances = np.mean((differences - _COLOUR_DISCOUNT * colour_cast) ** 2, (1, 2, 3))
    # Plain photos are near to everything, and would make every counterfactual plain.
    plainness = np.maximum(_detail(query) / _detail(candidates), 1)
    return positions[np.argsort(distances * plainness**2)[:_SHORTLIST_SIZE]]


def _detail(images: np.ndarray) -> np.ndarray:
    return np.abs(ndimage.laplace(images.mean(3), axes=(1, 2))).mean((1, 2)) + 1e-3
