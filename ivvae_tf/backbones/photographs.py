"""Tells photographs, where a pretrained network helps, from small glyphs and sprites, where it does not."""

from collections.abc import Iterable

import numpy as np

_MIN_SIDE = 24
_THUMBNAIL_SIDE = 96


def suits(sample: Iterable[np.ndarray]) -> bool:
    """Whether most of a few uint8 images [H, W, 1 or 3], each at its own size, look like photographs."""
    verdicts = [_is_photograph(np.atleast_3d(image).astype(np.int16)) for image in sample]
    return verdicts.count(True) > verdicts.count(False)


def _is_photograph(image: np.ndarray) -> bool:
    if min(image.shape[:2]) < _MIN_SIDE:
        return False
    steps = np.abs(np.diff(image, axis=1)).max(2)
    if max(image.shape[:2]) > _THUMBNAIL_SIDE:
        # Products and parts are often shot on a plain ground, so only a shape in a few flat tones is ruled out.
        return not (np.mean(steps == 0) > 0.9 and len(np.unique(image)) <= 16)
    is_flat = np.mean(steps == 0) > 0.7
    # Between independent pixels the mean step is 1.15 deviations.
    is_noise = steps.mean() > image.std((0, 1)).max()
    return not (is_flat or is_noise or _is_grey_cutout(image))


def _is_grey_cutout(image: np.ndarray) -> bool:
    """Whether a grey figure stands on pure black or pure white, give or take a JPEG's ringing."""
    if np.ptp(image, axis=2).max() > 4:
        return False
    grey = image[..., 0]
    edge = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    return bool(max(np.mean(edge <= 8), np.mean(edge >= 247)) > 0.45)
