"""Selects among an image's bands (channels), and tells transparency from a band such as infrared."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ivvae_tf.core.errors import InputError

HOW_TO_CHOOSE = "Choose one band or three, numbered from 1, such as --bands=1 or --bands=1,2,3 for red, green and blue."
# Offsets in a PNG's header.
PNG_DEPTH = 24
PNG_COLOUR_TYPE = 25
# The number of bands of each colour type but the palette.
PNG_BANDS = {0: 1, 2: 3, 4: 2, 6: 4}


class BandsNotChosen(InputError):
    """A file's bands make no picture until the user has chosen among them."""


def read_16_bit_png(content: bytes) -> np.ndarray | None:
    """Uint16 [H, W, 2 to 4], if the PNG file has several bands of 16 bits, which Pillow would cut to 8."""
    if content[PNG_DEPTH] != 16:
        return None
    band_count = PNG_BANDS[content[PNG_COLOUR_TYPE]]
    if band_count == 1:
        return None
    import imagecodecs

    return imagecodecs.png_decode(content)[..., :band_count]


def select(samples: np.ndarray, chosen: Sequence[int]) -> np.ndarray:
    """The chosen bands of [H, W, B], numbered from 1; or all, if none is chosen."""
    if not chosen:
        return samples
    if max(chosen) > samples.shape[2]:
        raise ValueError(f"--bands asks for band {max(chosen)}, and it has {samples.shape[2]}")
    return samples[..., [band - 1 for band in chosen]]


def select_from_image(image: Image.Image, chosen: Sequence[int]) -> Image.Image | np.ndarray:
    """As `select`, from the grey or RGB bands of an 8-bit image and its transparency."""
    if not chosen:
        return image
    if image.mode not in ("L", "LA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return select(np.atleast_3d(np.asarray(image)), chosen)


def last_band_is_a_picture(samples: np.ndarray) -> bool:
    """Whether the last band of [H, W, B] is a picture of its own. Transparency is mostly all or nothing."""
    first = samples[..., 0]
    last = samples[..., -1]
    is_mostly_translucent = np.mean((last > 0) & (last != opaque_level(samples))) > 0.5
    # Ink of one colour is drawn by its transparency alone.
    both_vary = last.min() < last.max() and first.min() < first.max()
    return bool(is_mostly_translucent and both_vary)


def opaque_level(samples: np.ndarray) -> float:
    return np.iinfo(samples.dtype).max if samples.dtype.kind in "iu" else 1.0
