"""Histograms of the directions of edges (after Dalal and Triggs 2005). They see a symbol's shape, with no network."""

import numpy as np
import tensorflow as tf

from ivvae_tf.batches import resizing

CELLS, DIRECTIONS = 10, 12
_SIDE = 48
# An edge counts for a direction by its cosine with it, to this power.
_SHARPNESS = 12
_FAINT = 1e-4


def histograms(images: tf.Tensor) -> tf.Tensor:
    """[B, CELLS², DIRECTIONS], row by row, of images [B, H, W, 3] from 0 to 1. Brightness and contrast hardly count."""
    grey = tf.reduce_sum(images * [0.299, 0.587, 0.114], -1, keepdims=True)
    grey = resizing.resized(grey, (_SIDE, _SIDE), "bilinear", portable=True)
    padded = tf.pad(grey, [[0, 0], [1, 1], [1, 1], [0, 0]], "SYMMETRIC")
    across, down = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    strength = tf.sqrt(across**2 + down**2 + 1e-12)
    angles = np.arange(DIRECTIONS, dtype=np.float32) * np.float32(2 * np.pi / DIRECTIONS)
    votes = tf.nn.relu((across * np.cos(angles) + down * np.sin(angles)) / strength) ** _SHARPNESS * strength
    cells = spread(votes, _tent((np.arange(CELLS) + 0.5) * _SIDE / CELLS - 0.5, _SIDE, _SIDE / CELLS))
    around = _tent(np.arange(CELLS), CELLS, 1.5)
    energy = spread(tf.reduce_sum(cells**2, -1, keepdims=True), around / around.sum(1, keepdims=True))
    energy += 1e-3 * tf.reduce_mean(energy, [1, 2], keepdims=True) + _FAINT
    return tf.reshape(tf.sqrt(cells * tf.math.rsqrt(energy) + _FAINT), [-1, CELLS**2, DIRECTIONS])


def spread(grid: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
    """A square grid [B, n, n, C] with `weights` [m, n] applied along both of its sides: [B, m, m, C]."""
    (side, given), channels = weights.shape, grid.shape[3]
    for other in (given, side):
        rows = tf.matmul(weights.astype(np.float32), tf.reshape(grid, [-1, given, other * channels]))
        grid = tf.transpose(tf.reshape(rows, [-1, side, other, channels]), [0, 2, 1, 3])
    return grid


def _tent(centres: np.ndarray, count: int, reach: float) -> np.ndarray:
    return np.maximum(1 - np.abs(np.arange(count) - centres[:, None]) / reach, 0)
