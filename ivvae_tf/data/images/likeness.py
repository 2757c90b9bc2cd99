"""How alike two images are, whichever way they are turned, mirrored or lit: roughly from outlines, and exactly.

Every image is stretched to a square of 48 pixels, which is the unit of all lengths here. Levels are from 0 to 255.
"""

import functools
from typing import NamedTuple

import numpy as np

_SIDE = 48
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_RADII = np.linspace(2, 20, 10)
_HARMONICS = np.arange(12)
_TILTS = np.radians(np.arange(-16, 17))
_PHASES = np.exp(1j * np.outer(_HARMONICS, np.add.outer(np.arange(4) * np.pi / 2, _TILTS))).astype(np.complex64)
# Two images are compared at every other pixel. A point is x and y from the centre, and a constant for shifts.
_GRID = _SIDE // 2
_POINTS = np.vstack([2 * np.indices((_GRID, _GRID))[::-1].reshape(2, -1) - 23, [_GRID] * _GRID**2]).astype(np.float32)
# What a turn leaves of a picture, and all of it but the rim.
_DISC = (np.hypot(*_POINTS[:2]) <= 20.5).astype(np.float32)
_SQUARE = (np.abs(_POINTS[:2]).max(0) < 22).astype(np.float32)


class Poses(NamedTuple):
    """For n pairs, how to lay the first image on the second, and the `correlation` of their spectra then."""

    correlation: np.ndarray
    is_mirrored: np.ndarray
    quarter_turns: np.ndarray
    tilt: np.ndarray


class Differences(NamedTuple):
    """What is left between n pairs of images once one lies on the other, with its brightness and sharpness.

    Attributes:
        slip: how far things have moved, beyond a turn about the centre. A second shot moves them; a copy does not.
        peak: the greatest difference of any small patch.
        typical: the median difference along the edges.
        detail: the deviation of the levels from their surroundings.
    """

    slip: np.ndarray
    peak: np.ndarray
    typical: np.ndarray
    detail: np.ndarray


def is_plain(images: np.ndarray) -> np.ndarray:
    """Which of uint8 [n, H, W, C] are tiny, blank, or a simple shape of one level on another, as bool [n]."""
    plain = ((images == 0) | (images == 255)).all((1, 2, 3)) | (min(images.shape[1:3]) < 16)
    grey = _smooth(_grey(_planes(images[~plain])), 0.7)
    low, contrast = grey.min((1, 2), keepdims=True), np.ptp(grey, axis=(1, 2), keepdims=True)
    grey = (grey - low) / (contrast + 1e-3)
    slope = np.sqrt(sum(np.square(part) for part in np.gradient(grey, axis=(1, 2))))
    has_two_levels, is_solid = np.ones((2, len(grey)), bool)
    for side in (grey > 0.5, grey <= 0.5):
        even = side & (slope < 0.04)
        count = np.maximum(1, even.sum((1, 2), dtype=np.float32))
        level = (grey * even).sum((1, 2)) / count
        has_two_levels &= (np.abs(grey - level[:, None, None]) * even).sum((1, 2)) < 0.025 * count
        is_solid &= count > 0.4 * side.sum((1, 2))
    outline = slope.sum((1, 2))
    plain[~plain] = (contrast.ravel() < 4) | (has_two_levels & (outline < np.where(is_solid, 200, 60)))
    return plain


def spectra(images: np.ndarray) -> np.ndarray:
    """The harmonics of the detail on rings around the centre, complex [n, 10, 12]. A turn changes only the phases."""
    grey = _grey(_planes(images))
    detail = _smooth(grey, 1) - _smooth(grey, 4)
    # Evening out the contrast keeps one strong outline, such as a leaf's, from deciding alone.
    energy = _smooth(np.square(detail), 4)
    detail /= np.sqrt(energy + energy[:, 10:-10, 10:-10].mean((1, 2), keepdims=True) + 1e-3)
    found = detail.reshape(-1, _SIDE**2) @ _rings()
    found /= np.linalg.norm(found, axis=1, keepdims=True) + 1e-9
    return found.view(np.complex64).reshape(-1, len(_RADII), len(_HARMONICS))


def signatures(spectra: np.ndarray) -> np.ndarray:
    """Floats [n, 288] that neither turning nor mirroring changes: the amplitudes, and the phases between rings."""
    amplitudes = np.abs(spectra[..., 1:])
    roots = spectra[..., 1:] / np.sqrt(amplitudes + 1e-9)
    parts = [spectra[..., 0].real, amplitudes, 0.5 * (roots[:, 2:] * roots[:, :-2].conj()).real]
    parts.append(0.5 * (roots[:, 2:, 1:] * roots[:, 2:, :-1].conj()).real)
    return np.concatenate([part.reshape(len(spectra), -1) for part in parts], axis=1)


def poses(first: np.ndarray, second: np.ndarray) -> Poses:
    """From the spectra of n pairs."""
    correlations = np.hstack([((own * second.conj()).sum(1) @ _PHASES).real for own in (first, first.conj())])
    is_mirrored, quarter_turns, tilt = np.unravel_index(correlations.argmax(1), (2, 4, len(_TILTS)))
    return Poses(correlations.max(1), is_mirrored == 1, quarter_turns, _TILTS[tilt])


def differences(first: np.ndarray, second: np.ndarray, pose: Poses) -> Differences:
    """For n pairs of uint8 [n, H, W, C]."""
    one, other = _smooth(_planes(first), 1.1), _smooth(_planes(second), 1.1)
    for row, (is_mirrored, quarter_turns) in enumerate(zip(pose.is_mirrored, pose.quarter_turns, strict=True)):
        one[row] = np.rot90(one[row, ..., ::-1] if is_mirrored else one[row], -quarter_turns, (1, 2))
    # The darker image can give the brighter one, whose highlights may be lost, but not the other way round.
    swap = one[..., 12:-12, 12:-12].mean((1, 2, 3)) > other[..., 12:-12, 12:-12].mean((1, 2, 3))
    one[swap], other[swap] = other[swap], one[swap]
    target = _smooth(other, 0, _GRID).reshape(*other.shape[:2], -1)
    grey = _grey(target)
    down, right = (part.reshape(len(grey), 1, -1) / 2 for part in np.gradient(_squares(grey), axis=(1, 2)))
    motions = np.concatenate([right * _POINTS, down * _POINTS], axis=1) / _GRID
    maps = _aligned(_grey(one)[:, None], grey, motions, np.where(swap, -pose.tilt, pose.tilt))
    area = np.where(np.abs(maps[:, 0, 1:2] - maps[:, 1, 0:1]) > 0.024, _DISC, _SQUARE)
    left = _grey(_left_over(_warped(one, maps), target, area))

    steepness = np.square(down[:, 0]) + np.square(right[:, 0])
    moved = (_GRID * (maps - _nearest_turn(maps)).reshape(-1, 1, 6) @ motions)[:, 0]
    order = np.abs(left).argsort(1)
    weights = np.take_along_axis(np.sqrt(steepness) * area, order, 1).cumsum(1)
    middle = np.take_along_axis(order, (weights >= weights[:, -1:] / 2).argmax(1)[:, None], 1)
    return Differences(
        slip=np.sqrt(np.square(moved) @ _DISC / (steepness @ _DISC + 1e-3)),
        peak=np.abs(_blurred(left, 2)).max(1),
        typical=np.abs(np.take_along_axis(left, middle, 1)[:, 0]),
        detail=np.sqrt((np.square(grey - _blurred(grey, 3)) * area).sum(1) / area.sum(1)),
    )


def _aligned(image: np.ndarray, target: np.ndarray, motions: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    """The affine maps [n, 2, 3] that lay grey images on their targets, by the steps of Gauss and Newton."""
    maps = np.array([[np.cos(tilt), np.sin(tilt), 0 * tilt], [-np.sin(tilt), np.cos(tilt), 0 * tilt]], np.float32)
    maps = maps.transpose(2, 0, 1).copy()
    target = target - target @ _DISC[:, None] / _DISC.sum()
    for _ in range(4):
        seen = _warped(image, maps)
        seen -= seen @ _DISC[:, None] / _DISC.sum()
        terms = np.concatenate([motions, seen, seen**2 / 100, seen - _blurred(seen, 2), np.ones_like(seen)], axis=1)
        steps = _least_squares(terms, target, _DISC, ridge=1e-3)[:, :6].reshape(-1, 2, 3)
        # Slopes on the coarse grid are too gentle, so whole steps would overshoot.
        maps += np.clip(0.8 * steps / _GRID, -0.05, 0.05)
    return maps


def _nearest_turn(maps: np.ndarray) -> np.ndarray:
    """Turns about the centre, of pictures that were up to twice as wide as high, or as high as wide."""
    across, along = maps[:, 0, 1], -maps[:, 1, 0]
    sign = np.sign(across + along)
    stretch = np.clip(np.arctan2(sign * along, sign * across), np.arctan(1 / 4), np.arctan(4))
    size = across * np.cos(stretch) + along * np.sin(stretch)
    cosine = np.sqrt(1 - np.clip(across * along, 0, 1))
    rows = [[cosine, size * np.cos(stretch), 0 * size], [-size * np.sin(stretch), cosine, 0 * size]]
    return np.array(rows, np.float32).transpose(2, 0, 1)


def _left_over(seen: np.ndarray, target: np.ndarray, area: np.ndarray) -> np.ndarray:
    """What a tone curve and a change of sharpness do not explain of `target`, [n, C, points]."""
    top, fine = seen.max((1, 2), keepdims=True), seen - _blurred(seen, 1.6)
    curve = [np.ones_like(seen), seen - 100, *(np.maximum(seen - knee * top, 0) for knee in (0.5, 0.75, 0.88))]
    # JPEG blurs colour more than brightness.
    sharpness = [fine, fine - _blurred(fine, 1.6), fine - _grey(fine)[:, None]]
    terms = np.stack(curve + sharpness, axis=1).reshape(len(seen), 8, -1)
    weights = _least_squares(terms, target.reshape(len(seen), -1), np.tile(area[:, None], seen.shape[1]), ridge=1e-5)
    left = (target - (weights[:, None] @ terms).reshape(target.shape)) * area[:, None]
    # Highlights burn out before an image is shrunk, which no curve of the shrunk image can imitate.
    gain = ((target * area[:, None]).sum((1, 2)) / (1 + (seen * area[:, None]).sum((1, 2))))[:, None, None]
    is_burnt = (np.maximum(target, gain * seen) > 235) & (gain > 1.02)
    return left / (1 + 3 * _blurred(is_burnt.astype(np.float32), 2))


def _least_squares(terms: np.ndarray, target: np.ndarray, area: np.ndarray, ridge: float) -> np.ndarray:
    """The weights [n, k] with which `terms` [n, k, points] give `target` [n, points]."""
    counted, identity = terms * area, np.eye(terms.shape[1])
    products = (counted @ terms.mT) * (1 + ridge * identity) + 0.01 * identity
    return np.linalg.solve(products, counted @ target[..., None])[..., 0].astype(np.float32)


def _warped(images: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Bilinear samples [n, C, points] of [n, C, 48, 48]."""
    places = np.clip(maps @ _POINTS + (_SIDE - 1) / 2, 0, _SIDE - 1.001)
    corners = np.floor(places)
    right, down = np.split(places - corners, 2, axis=1)
    starts = np.arange(0, images.size, _SIDE**2).reshape(*images.shape[:2], 1)
    index, flat = starts + (corners[:, 1:] * _SIDE + corners[:, :1]).astype(int), images.ravel()
    upper, lower = ((1 - right) * flat[row:].take(index) + right * flat[row + 1 :].take(index) for row in (0, _SIDE))
    return (1 - down) * upper + down * lower


def _planes(images: np.ndarray) -> np.ndarray:
    return np.moveaxis(images, -1, 1).astype(np.float32, order="C")


def _grey(planes: np.ndarray) -> np.ndarray:
    return planes[:, 0] if planes.shape[1] == 1 else np.einsum("nc...,c->n...", planes, _LUMA)


def _squares(points: np.ndarray) -> np.ndarray:
    return points.reshape(*points.shape[:-1], _GRID, _GRID)


def _blurred(points: np.ndarray, width: float) -> np.ndarray:
    return _smooth(_squares(points), width, _GRID).reshape(points.shape)


def _smooth(planes: np.ndarray, width: float, side: int = _SIDE) -> np.ndarray:
    """[..., H, W] as [..., side, side], through a Gaussian of that width."""
    return _gaussians(planes.shape[-2], side, width) @ planes @ _gaussians(planes.shape[-1], side, width).T


@functools.cache
def _gaussians(before: int, after: int, width: float) -> np.ndarray:
    distances = _SIDE * np.subtract.outer((np.arange(after) + 0.5) / after, (np.arange(before) + 0.5) / before)
    weights = np.exp(-0.5 * np.square(distances / max(width, 0.55 * _SIDE / before)))
    # Numbers too small for float32's usual form slow a product down many times.
    weights[weights < 1e-6] = 0
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


@functools.cache
def _rings() -> np.ndarray:
    """The matrix from pixels to the real and imaginary parts of a spectrum."""
    y, x = np.indices((_SIDE, _SIDE)).reshape(2, -1, 1, 1) - (_SIDE - 1) / 2
    radii = _RADII[:, None]
    rings = np.exp(-0.5 * np.square(np.hypot(x, y) - radii))
    rings[rings < 1e-6] = 0
    # A small ring has too few pixels for the high harmonics.
    weights = np.sqrt(radii / np.where(_HARMONICS == 0, 2, 1)) * (1.2 * radii >= _HARMONICS) / rings.sum(0)
    waves = rings * weights * np.exp(-1j * _HARMONICS * np.arctan2(x, y))
    return waves.reshape(_SIDE**2, -1).astype(np.complex64).view(np.float32)
