"""Image registration: lays one image on another, with its brightness and sharpness, and measures what still differs."""

from typing import NamedTuple

import numpy as np

from ivvae_tf.data.related.pixels import SIDE, smooth, to_grey, to_planes
from ivvae_tf.data.related.spectra import Poses

# Two images are compared at every other pixel. A point is x and y from the centre, and a constant for shifts.
_GRID = SIDE // 2
_Y, _X = 2 * np.indices((_GRID, _GRID), np.float32).reshape(2, -1) - (_GRID - 1)
_POINTS = np.stack([_X, _Y, np.full_like(_X, _GRID)])
# What a turn leaves of a picture, and all of it but the rim.
_DISC = (np.hypot(_X, _Y) <= 20.5).astype(np.float32)
_SQUARE = (np.maximum(np.abs(_X), np.abs(_Y)) < 22).astype(np.float32)


class Differences(NamedTuple):
    """What is left between n pairs of aligned images, in pixels and in levels from 0 to 255.

    Attributes:
        shift: how far things have moved, beyond a turn about the centre. A second shot moves them; a copy does not.
        peak: the greatest difference of any small patch.
        typical: the difference that three quarters of the patches along edges stay below.
        tint: the greatest difference of colour, over larger patches.
        detail: the deviation of the levels from their surroundings.
    """

    shift: np.ndarray
    peak: np.ndarray
    typical: np.ndarray
    tint: np.ndarray
    detail: np.ndarray


def measure_differences(first: np.ndarray, second: np.ndarray, poses: Poses) -> Differences:
    """For n pairs of uint8 [n, H, W, C]."""
    source = smooth(to_planes(first), 1.1)
    target = smooth(to_planes(second), 1.1)
    source[poses.is_mirrored] = source[poses.is_mirrored, ..., ::-1]
    for row, quarter_turns in enumerate(poses.quarter_turns):
        source[row] = np.rot90(source[row], -quarter_turns, (1, 2))
    # The darker image can give the brighter one, whose highlights may be lost, but not the other way round.
    is_brighter = (source - target)[..., 12:-12, 12:-12].mean((1, 2, 3)) > 0
    source[is_brighter], target[is_brighter] = target[is_brighter], source[is_brighter]
    tilt = np.where(is_brighter, -poses.tilt, poses.tilt)

    target = smooth(target, 0, _GRID).reshape(*target.shape[:2], -1)
    grey = to_grey(target)
    down, right = np.reshape(np.gradient(_as_squares(grey), 2, axis=(1, 2)), (2, len(grey), 1, -1))
    motions = np.concatenate([right * _POINTS, down * _POINTS], axis=1) / _GRID
    maps = _fit_affine_maps(to_grey(source)[:, None], grey, motions, tilt)
    is_turned = np.abs(maps[:, 0, 1] - maps[:, 1, 0]) > 0.024
    area = np.where(is_turned[:, None], _DISC, _SQUARE)
    residual = _fit_tones(_warp(source, maps), target, area)
    grey_residual = to_grey(residual)

    steepness = np.square(down[:, 0]) + np.square(right[:, 0])
    moved = (_GRID * (maps - _nearest_turns(maps)).reshape(-1, 1, 6) @ motions)[:, 0]
    patches = np.abs(_blur(grey_residual, 2))
    return Differences(
        shift=np.sqrt(np.square(moved) @ _DISC / (steepness @ _DISC + 1e-3)),
        peak=patches.max(1),
        typical=np.quantile(patches, 0.75, axis=1, weights=np.sqrt(steepness) * area + 1e-6, method="inverted_cdf"),
        tint=np.abs(_blur(residual - grey_residual[:, None], 4)).max((1, 2)),
        detail=np.sqrt(np.average(np.square(grey - _blur(grey, 3)), axis=1, weights=area)),
    )


def _fit_affine_maps(source: np.ndarray, target: np.ndarray, motions: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    """The maps [n, 2, 3] that lay grey images on their targets, by Gauss-Newton steps from a turn."""
    maps = _turns(np.sin(tilt), np.sin(tilt))
    target = target - target @ _DISC[:, None] / _DISC.sum()
    for _ in range(4):
        warped = _warp(source, maps)
        warped -= warped @ _DISC[:, None] / _DISC.sum()
        tones = [warped, warped**2 / 100, warped - _blur(warped, 2), np.ones_like(warped)]
        weights = _least_squares(np.concatenate([motions, *tones], axis=1), target, _DISC, ridge=1e-3)
        # Slopes on the coarse grid are too gentle, so whole steps would overshoot.
        maps += np.clip(0.8 * weights[:, :6].reshape(-1, 2, 3) / _GRID, -0.05, 0.05)
    return maps


def _turns(across: np.ndarray, along: np.ndarray) -> np.ndarray:
    """Turns about the centre, [n, 2, 3]. The two sines differ where a picture was stretched to a square."""
    maps = np.zeros((len(across), 2, 3), np.float32)
    maps[:, 0, 0] = maps[:, 1, 1] = np.sqrt(1 - np.clip(across * along, 0, 1))
    maps[:, 0, 1] = across
    maps[:, 1, 0] = -along
    return maps


def _nearest_turns(maps: np.ndarray) -> np.ndarray:
    """Among the turns of pictures that were up to twice as wide as high, or as high as wide."""
    across = maps[:, 0, 1]
    along = -maps[:, 1, 0]
    sign = np.sign(across + along)
    stretch = np.clip(np.arctan2(sign * along, sign * across), np.arctan(1 / 4), np.arctan(4))
    size = across * np.cos(stretch) + along * np.sin(stretch)
    return _turns(size * np.cos(stretch), size * np.sin(stretch))


def _fit_tones(source: np.ndarray, target: np.ndarray, area: np.ndarray) -> np.ndarray:
    """What a tone curve and a change of sharpness do not explain of `target`, [n, C, points]."""
    count, channels, _ = source.shape
    brightest = source.max((1, 2), keepdims=True)
    knees = [np.maximum(source - share * brightest, 0) for share in (0.5, 0.75, 0.88)]
    fine = source - _blur(source, 1.6)
    # JPEG blurs colour more than brightness.
    sharpness = [fine, fine - _blur(fine, 1.6), fine - to_grey(fine)[:, None]]
    terms = np.stack([np.ones_like(source), source - 100, *knees, *sharpness], axis=1).reshape(count, 8, -1)
    area = area[:, None]
    weights = _least_squares(terms, target.reshape(count, -1), np.tile(area, channels), ridge=1e-5)
    residual = (target - (weights[:, None] @ terms).reshape(target.shape)) * area
    # Highlights burn out before an image is shrunk, which no curve of the shrunk image can imitate.
    gain = (target * area).sum((1, 2), keepdims=True) / (1 + (source * area).sum((1, 2), keepdims=True))
    is_burnt = (np.maximum(target, gain * source) > 235) & (gain > 1.02)
    return residual / (1 + 3 * _blur(is_burnt.astype(np.float32), 2))


def _least_squares(terms: np.ndarray, target: np.ndarray, area: np.ndarray, ridge: float) -> np.ndarray:
    """The weights [n, k] with which `terms` [n, k, points] give `target` [n, points]."""
    counted = terms * area
    identity = np.eye(terms.shape[1])
    products = (counted @ terms.mT) * (1 + ridge * identity) + 0.01 * identity
    return np.linalg.solve(products, counted @ target[..., None])[..., 0].astype(np.float32)


def _warp(images: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Bilinear samples [n, C, points] of [n, C, 48, 48]."""
    places = np.clip(maps @ _POINTS + (SIDE - 1) / 2, 0, SIDE - 1.001)
    corners = np.floor(places)
    right, down = np.split(places - corners, 2, axis=1)
    planes = np.arange(0, images.size, SIDE**2).reshape(*images.shape[:2], 1)
    index = planes + (corners[:, 1:] * SIDE + corners[:, :1]).astype(int)
    upper = (1 - right) * images.take(index) + right * images.take(index + 1)
    lower = (1 - right) * images.take(index + SIDE) + right * images.take(index + SIDE + 1)
    return (1 - down) * upper + down * lower


def _as_squares(points: np.ndarray) -> np.ndarray:
    return points.reshape(*points.shape[:-1], _GRID, _GRID)


def _blur(points: np.ndarray, width: float) -> np.ndarray:
    return smooth(_as_squares(points), width, _GRID).reshape(points.shape)
