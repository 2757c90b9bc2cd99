"""Colour and sharpness transfer between sites. It moves nothing in a photo."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from scipy import ndimage

from ivvae_tf.analysis.counterfactuals import large_photos

_MEASURED_SIDE = 160
# The blurs that divide an image into frequency bands, as shares of its longer side.
_BAND_BLURS = np.array([0.7, 1.5, 3.0]) / _MEASURED_SIDE
_MAX_BAND_GAIN = 3.0
# It keeps a site of grey photos from being given colours out of its noise.
_VARIANCE_FLOOR = 4


class Appearance(NamedTuple):
    """Statistics of a site's photos.

    Attributes:
        colour_mean: [3].
        colour_scale: the square root of the colours' covariance, [3, 3].
        band_contrast: each frequency band's share of the contrast, the finest first.
    """

    colour_mean: np.ndarray
    colour_scale: np.ndarray
    band_contrast: np.ndarray

    @classmethod
    def measure(cls, photos: Iterable[np.ndarray]) -> Self:
        """From uint8 photos [H, W, 3] of any sizes."""
        size = (_MEASURED_SIDE, _MEASURED_SIDE)
        small = np.array([Image.fromarray(photo).resize(size) for photo in photos], np.float32)
        variances, axes = np.linalg.eigh(np.cov(small.reshape(-1, 3).T))
        colour_scale = axes * np.sqrt(variances.clip(0) + _VARIANCE_FLOOR) @ axes.T

        greys = small.mean(3)
        band_stddevs = [np.std(_frequency_bands(grey), (1, 2)) for grey in greys]
        band_contrast = (np.mean(band_stddevs, 0) + 0.05) / (greys.std() + 1)
        return cls(small.mean((0, 1, 2)), colour_scale, band_contrast)


def transfer(photo: Image.Image, source: Appearance, target: Appearance) -> None:
    """Edits an RGB photo in place, from the appearance of the `source` site to that of the `target`."""
    gains = np.minimum(target.band_contrast / source.band_contrast, _MAX_BAND_GAIN).tolist()
    finest_gain = gains[0]
    # The sharpened photo is the photo times the finest gain, plus a smooth remainder, which a reduced copy can give.
    remainder = np.array(large_photos.working_copy(photo), np.float32)
    for channel in np.moveaxis(remainder, 2, 0):
        sharpening = sum((gain - 1) * band for gain, band in zip(gains, _frequency_bands(channel), strict=True))
        channel[:] = (1 - finest_gain) * channel + sharpening

    colour_matrix = np.linalg.solve(source.colour_scale, target.colour_scale).astype(np.float32)
    for strip in large_photos.strips(photo.size):
        sharpened = finest_gain * np.asarray(photo.crop(strip), np.float32)
        for index in range(3):
            sharpened[..., index] += large_photos.stretched_strip(remainder[..., index], photo.size, strip)
        recoloured = (sharpened - source.colour_mean) @ colour_matrix + target.colour_mean
        photo.paste(Image.fromarray(np.uint8(recoloured.round().clip(0, 255))), strip)


def _frequency_bands(channel: np.ndarray) -> list[np.ndarray]:
    """The differences of Gaussians of one channel [H, W], the finest first."""
    blurred = [ndimage.gaussian_filter(channel, blur * max(channel.shape)) for blur in _BAND_BLURS]
    return [finer - coarser for finer, coarser in itertools.pairwise([channel, *blurred])]
