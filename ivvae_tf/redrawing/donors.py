"""Chooses the few real photos that are worth a closer look as donors."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

from ivvae_tf.batches.resizing import preprocess

_BY_STYLE, _DONORS, _SIDE = 100, 8, 16


def nearest(
    photo: Image.Image, style: np.ndarray, styles: np.ndarray, pixels: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The positions among M candidates of those nearest to the photo in `style` [J], and then in outline.

    `styles` are theirs, [M, J]. `pixels` gives those at some positions as uint8 [K, H, W, C].
    """
    near = np.sort(np.argsort(np.sum((styles - style) ** 2, 1))[:_BY_STYLE])
    others = pixels(near) / np.float32(255)
    own = np.asarray(preprocess(np.asarray(photo)[None], others.shape[1:]))
    gaps = np.asarray(preprocess(others - own, (_SIDE, _SIDE, others.shape[3])))
    # A graft is relit, so an even difference in colour counts little.
    distances = np.mean((gaps - 0.7 * gaps.mean((1, 2), keepdims=True)) ** 2, (1, 2, 3))
    # Plain photos are near to everything, and would make every redrawing plain.
    return near[np.argsort(distances * np.maximum(_detail(own) / _detail(others), 1) ** 2)[:_DONORS]]


def _detail(images: np.ndarray) -> np.ndarray:
    return np.abs(ndimage.laplace(images.mean(3), axes=(1, 2))).mean((1, 2)) + 1e-3
