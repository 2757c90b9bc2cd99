"""Gives a photo the colours and the sharpness of another site, and moves nothing in it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from scipy import ndimage

_SIDE = 160
# The blurs that part an image into bands of detail, as shares of its longer side.
_BANDS = np.array([0.7, 1.5, 3.0]) / _SIDE
_MOST_GAIN = 3.0


class Look(NamedTuple):
    """Of some photos: the colours' `mean` [3], the `root` [3, 3] of their covariance, and each band's `detail`."""

    mean: np.ndarray
    root: np.ndarray
    detail: np.ndarray

    @classmethod
    def of(cls, photos: Sequence[np.ndarray]) -> Self:
        """From uint8 photos [H, W, 3] of any sizes."""
        small = np.array([Image.fromarray(own).resize((_SIDE, _SIDE)) for own in photos], np.float32)
        variances, axes = np.linalg.eigh(np.cov(small.reshape(-1, 3).T))
        # The floor keeps a site of grey photos from being given colours out of its noise.
        root = axes * np.sqrt(variances.clip(0) + 4) @ axes.T
        detail = np.mean([[band.std() for band in _bands(grey)] for grey in small.mean(3)], 0)
        return cls(small.mean((0, 1, 2)), root, (detail + 0.05) / (small.mean(3).std() + 1))


def changed(photo: Image.Image, own: Look, other: Look) -> Image.Image:
    """The RGB photo, which has its `own` site's look, with the `other`."""
    pixels, gains = np.asarray(photo, np.float32), np.minimum(other.detail / own.detail, _MOST_GAIN)
    for channel in np.moveaxis(pixels, 2, 0):
        channel += sum((gain - 1) * band for gain, band in zip(gains.tolist(), _bands(channel), strict=True))
    coloured = (pixels - own.mean) @ np.float32(np.linalg.solve(own.root, other.root)) + other.mean
    return Image.fromarray(np.uint8(coloured.round().clip(0, 255)))


def _bands(levels: np.ndarray) -> list[np.ndarray]:
    """Each band of detail in one channel [H, W], the finest first."""
    blurred = [levels, *(ndimage.gaussian_filter(levels, blur * max(levels.shape)) for blur in _BANDS)]
    return [finer - coarser for finer, coarser in itertools.pairwise(blurred)]
