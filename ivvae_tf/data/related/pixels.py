"""Filters on thumbnails. Every image is stretched to a square of 48 pixels, the unit of all lengths here."""

import functools
import hashlib
from collections.abc import Callable

import numpy as np

from ivvae_tf.data.images import storage

SIDE = 48
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SMALLEST_SIDE = 16


def map_batches(function: Callable[[np.ndarray], np.ndarray], items: np.ndarray, size: int = 64) -> np.ndarray:
    """The function's rows for all items, of which there is at least one. Small batches bound the memory."""
    first = function(items[:size])
    results = np.empty((len(items), *first.shape[1:]), first.dtype)
    results[:size] = first
    for start in range(size, len(items), size):
        results[start : start + size] = function(items[start : start + size])
    return results


def find_identical(thumbnails: storage.Images) -> np.ndarray:
    """A number [N] that images with identical pixels share. It is the rank of their digest, whatever their order."""
    digests = []
    for chunk in storage.chunks(thumbnails):
        digests += [hashlib.sha256(image.tobytes()).digest() for image in chunk]
    return np.unique(np.array(digests, "S16"), return_inverse=True)[1]


def select_comparable(thumbnails: storage.Images, identical: np.ndarray) -> np.ndarray:
    """The rows of the images that have detail to compare: one of each `identical` number, in those numbers' order."""
    _, rows = np.unique(identical, return_index=True)
    if not len(rows):
        return rows
    return rows[~map_batches(lambda batch: _is_plain(thumbnails[batch]), rows)]


def _is_plain(images: np.ndarray) -> np.ndarray:
    """Which images are tiny, blank, or a simple shape of one level on another. Those look alike by chance."""
    if min(images.shape[1:3]) < _SMALLEST_SIDE:
        return np.ones(len(images), bool)
    is_black_and_white = ((images == 0) | (images == 255)).all((1, 2, 3))
    grey = smooth(to_grey(to_planes(images)), 0.7)
    contrast = np.ptp(grey, axis=(1, 2), keepdims=True)
    grey = (grey - grey.min((1, 2), keepdims=True)) / (contrast + 1e-3)
    down, right = np.gradient(grey, axis=(1, 2))
    slope = np.sqrt(down**2 + right**2)
    has_two_levels = np.ones(len(images), bool)
    is_solid = np.ones(len(images), bool)
    for side in (grey > 0.5, grey <= 0.5):
        is_flat = side & (slope < 0.04)
        flat_area = np.maximum(1, is_flat.sum((1, 2), dtype=np.float32))
        level = (grey * is_flat).sum((1, 2)) / flat_area
        has_two_levels &= (np.abs(grey - level[:, None, None]) * is_flat).sum((1, 2)) < 0.025 * flat_area
        is_solid &= flat_area > 0.4 * side.sum((1, 2))
    has_short_outline = slope.sum((1, 2)) < np.where(is_solid, 200, 60)
    return is_black_and_white | (contrast.ravel() < 4) | (has_two_levels & has_short_outline)


def to_planes(images: np.ndarray) -> np.ndarray:
    """Uint8 [n, H, W, C] as floats [n, C, H, W], from 0 to 255."""
    return np.moveaxis(images, -1, 1).astype(np.float32, order="C")


def to_grey(planes: np.ndarray) -> np.ndarray:
    """[n, 1 or 3, ...] as [n, ...]."""
    return planes[:, 0] if planes.shape[1] == 1 else np.einsum("nc...,c->n...", planes, _LUMA)


def smooth(planes: np.ndarray, width: float, side: int = SIDE) -> np.ndarray:
    """[..., H, W] as [..., side, side], through a Gaussian of that width."""
    return _gaussians(planes.shape[-2], side, width) @ planes @ _gaussians(planes.shape[-1], side, width).T


@functools.cache
def _gaussians(before: int, after: int, width: float) -> np.ndarray:
    distances = SIDE * np.subtract.outer((np.arange(after) + 0.5) / after, (np.arange(before) + 0.5) / before)
    weights = np.exp(-0.5 * np.square(distances / max(width, 0.55 * SIDE / before)))
    # Denormal numbers slow a product down many times.
    weights[weights < 1e-6] = 0
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
