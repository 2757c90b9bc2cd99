"""Chooses the shape at which a model sees images."""

import math
from collections.abc import Iterable

import numpy as np

_LARGEST_SIDE = 64


def choose_shape(examples: Iterable[np.ndarray]) -> tuple[int, int, int]:
    """The model's (H, W, C) for images like these, each uint8 [H, W, C]: their proportions, 32 or 64 pixels long."""
    sizes = []
    is_colour = False
    for image in examples:
        sizes.append(image.shape[:2])
        some_rows = image[:: math.ceil(len(image) / 64)]
        # JPEG leaves a trace of colour in grey images.
        is_colour |= bool(np.mean(np.ptp(some_rows, axis=-1) > 12) > 0.002)
    typical: np.ndarray = np.median(np.array(sizes), 0)
    longest = _LARGEST_SIDE if typical.max() >= 1.5 * _LARGEST_SIDE else _LARGEST_SIDE // 2
    # In multiples of what the networks' halvings divide evenly.
    height, width = (max(round(8 * side / typical.max()), 1) * longest // 8 for side in typical)
    return height, width, 3 if is_colour else 1
