"""Circular harmonics of an image, which find its near-duplicates however they are turned, mirrored or lit."""

import functools
from typing import NamedTuple

import numpy as np

from ivvae_tf.data.related.pixels import SIDE, smooth, to_grey, to_planes

_RADII = np.linspace(2, 20, 10)
_HARMONICS = np.arange(12)
_TILTS = np.radians(np.arange(-16, 17))
_ANGLES = np.add.outer(np.arange(4) * np.pi / 2, _TILTS)
_PHASES = np.exp(1j * np.outer(_HARMONICS, _ANGLES)).astype(np.complex64)


class Poses(NamedTuple):
    """For n pairs, how to lay the first image on the second, and the `correlation` of their spectra then."""

    correlation: np.ndarray
    is_mirrored: np.ndarray
    quarter_turns: np.ndarray
    tilt: np.ndarray


def compute_spectra(images: np.ndarray) -> np.ndarray:
    """The harmonics of the detail on rings around the centre, complex [n, 10, 12]. A turn changes only the phases."""
    grey = to_grey(to_planes(images))
    detail = smooth(grey, 1) - smooth(grey, 4)
    # Evening out the contrast keeps one strong outline, such as a leaf's, from deciding alone.
    energy = smooth(np.square(detail), 4)
    detail /= np.sqrt(energy + energy[:, 10:-10, 10:-10].mean((1, 2), keepdims=True) + 1e-3)
    spectra = detail.reshape(-1, SIDE**2) @ _ring_waves()
    spectra /= np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-9
    return spectra.view(np.complex64).reshape(-1, len(_RADII), len(_HARMONICS))


def compute_signatures(spectra: np.ndarray) -> np.ndarray:
    """Unit vectors [n, 288] that neither turning nor mirroring changes: amplitudes, and phases between neighbours."""
    amplitudes = np.abs(spectra[..., 1:])
    roots = spectra[..., 1:] / np.sqrt(amplitudes + 1e-9)
    between_rings = 0.5 * (roots[:, 2:] * roots[:, :-2].conj()).real
    between_harmonics = 0.5 * (roots[:, 2:, 1:] * roots[:, 2:, :-1].conj()).real
    parts = [spectra[..., 0].real, amplitudes, between_rings, between_harmonics]
    signatures = np.hstack([part.reshape(len(spectra), -1) for part in parts])
    return signatures / (np.linalg.norm(signatures, axis=1, keepdims=True) + 1e-9)


def estimate_poses(first: np.ndarray, second: np.ndarray) -> Poses:
    """From the spectra of n pairs."""
    unmirrored = (first * second.conj()).sum(1) @ _PHASES
    mirrored = (first * second).conj().sum(1) @ _PHASES
    correlations = np.hstack([unmirrored.real, mirrored.real])
    is_mirrored, quarter_turns, tilt = np.unravel_index(correlations.argmax(1), (2, *_ANGLES.shape))
    return Poses(correlations.max(1), is_mirrored == 1, quarter_turns, _TILTS[tilt])


@functools.cache
def _ring_waves() -> np.ndarray:
    """The matrix from pixels to the real and imaginary parts of a spectrum."""
    y, x = np.indices((SIDE, SIDE)).reshape(2, -1, 1, 1) - (SIDE - 1) / 2
    radii = _RADII[:, None]
    rings = np.exp(-0.5 * np.square(np.hypot(x, y) - radii))
    rings[rings < 1e-6] = 0
    weights = np.sqrt(radii / np.where(_HARMONICS == 0, 2, 1)) / rings.sum(0)
    # A small ring has too few pixels for the high harmonics.
    weights[1.2 * radii < _HARMONICS] = 0
    waves = rings * weights * np.exp(-1j * _HARMONICS * np.arctan2(x, y))
    return waves.reshape(SIDE**2, -1).astype(np.complex64).view(np.float32)
