"""HOG features: histograms of oriented gradients (after Dalal and Triggs 2005). They see shapes, with no network."""

import numpy as np
import tensorflow as tf

from ivvae_tf.batches import resizing

CELLS = 10
DIRECTIONS = 12
_SIDE = 48
# An edge votes for a direction by its cosine with it, to this power.
_SHARPNESS = 12
_EPSILON = 1e-4


def histograms(images: tf.Tensor) -> tf.Tensor:
    """[B, CELLS², DIRECTIONS], row by row, of images [B, H, W, 3] from 0 to 1. Brightness and contrast hardly count."""
    grey = tf.reduce_sum(images * [0.299, 0.587, 0.114], -1, keepdims=True)
    grey = resizing.resized(grey, (_SIDE, _SIDE), "bilinear", portable=True)
    padded = tf.pad(grey, [[0, 0], [1, 1], [1, 1], [0, 0]], "SYMMETRIC")
    across = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
    down = padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    magnitude = tf.sqrt(across**2 + down**2 + 1e-12)

    angles = np.arange(DIRECTIONS, dtype=np.float32) * np.float32(2 * np.pi / DIRECTIONS)
    cosines = (across * np.cos(angles) + down * np.sin(angles)) / magnitude
    votes = tf.nn.relu(cosines) ** _SHARPNESS * magnitude
    cell_centres = (np.arange(CELLS) + 0.5) * _SIDE / CELLS - 0.5
    cells = resample_grid(votes, _tent(cell_centres, _SIDE, _SIDE / CELLS))

    neighbourhood = _tent(np.arange(CELLS), CELLS, 1.5)
    neighbourhood /= neighbourhood.sum(1, keepdims=True)
    energy = resample_grid(tf.reduce_sum(cells**2, -1, keepdims=True), neighbourhood)
    energy += 1e-3 * tf.reduce_mean(energy, [1, 2], keepdims=True) + _EPSILON
    normalised = tf.sqrt(cells * tf.math.rsqrt(energy) + _EPSILON)
    return tf.reshape(normalised, [-1, CELLS**2, DIRECTIONS])


def resample_grid(grid: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
    """A square grid [B, n, n, C] with `weights` [m, n] applied along both of its sides: [B, m, m, C]."""
    new_side, old_side = weights.shape
    channels = grid.shape[3]
    for width in (old_side, new_side):
        rows = tf.matmul(weights.astype(np.float32), tf.reshape(grid, [-1, old_side, width * channels]))
        grid = tf.transpose(tf.reshape(rows, [-1, new_side, width, channels]), [0, 2, 1, 3])
    return grid


def _tent(centres: np.ndarray, count: int, radius: float) -> np.ndarray:
    return np.maximum(1 - np.abs(np.arange(count) - centres[:, None]) / radius, 0)
