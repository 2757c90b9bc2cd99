"""Reads the samples that Pillow would cut to 8 bits, take for transparency or not see, and chooses among them."""

import io
import math
from collections.abc import Sequence

import numpy as np

from ivvae_tf.core.errors import InputError

HOW_TO_CHOOSE = "Choose one band or three, numbered from 1, such as --bands=1 or --bands=1,2,3 for red, green and blue."
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Places in a PNG's header, and the bands of each of its colour types but the palette.
PNG_DEPTH, PNG_COLOUR_TYPE, PNG_BANDS = 24, 25, {0: 1, 2: 3, 4: 2, 6: 4}
_GREY, _RGB, _PREMULTIPLIED, _ORIENTATION = 1, 2, 1, 274
_PILLOW_GREYS = ("bool", "uint8", "uint16", "int16", "int32", "float32")
_MOST_BANDS_LAST = 64


class Unchosen(InputError):
    """A file's bands make no picture until the user has chosen among them."""


class Tiff:
    """The first image of a TIFF file, with its bands wherever they lie: within the pixels, in planes or on pages.

    Attributes:
        is_stack: it has pages of one size, and does not say that they are bands.
        suits_pillow: it is an ordinary picture.
    """

    def __init__(self, content: bytes, chosen: Sequence[int]) -> None:
        import tifffile  # It is slow to import, and most folders do without it.

        # An OME file may name others, which are not opened.
        self._series = tifffile.TiffFile(io.BytesIO(content), _multifile=False).series[0]
        self._chosen, self._page = chosen, self._series.keyframe
        self._axes, shape, page = self._series.axes, self._series.shape, self._page
        # This is how tifffile writes an array [H, W, bands] that it knows nothing about.
        if self._axes == "QYX" and shape[2] < min(*shape[:2], _MOST_BANDS_LAST):
            self._axes = "YXC"
        self.pixels, self.bytes = shape[self._axes.index("Y")] * shape[self._axes.index("X")], self._series.nbytes
        self._count = math.prod(size for axis, size in zip(self._axes, shape, strict=True) if axis in "CS")
        pages = self._series.size // (self.pixels * self._count)
        if chosen and self._count == 1:
            self._axes, self._count, pages = "".join(a if a in "YX" else "C" for a in self._axes), pages, 1
        self.is_stack, self.orientation = pages > 1, int(page.tags.valueof(_ORIENTATION, 1))
        is_grey = self._count == 1 and self._series.dtype.name in _PILLOW_GREYS
        is_colour = self._count == 3 and page.photometric == _RGB and self._series.dtype == np.uint8
        has_other_colours = page.photometric not in (_GREY, _RGB) and self._count == page.samplesperpixel
        self.suits_pillow = is_grey or is_colour or has_other_colours

    def samples(self) -> np.ndarray:
        """[H, W, B]: the chosen bands; or else grey or RGB, and perhaps transparency."""
        are_pages, extras = "C" in self._axes and self._count > 1, self._page.extrasamples
        if not self._chosen and (are_pages or self._count > 4):
            raise Unchosen(f"holds {self._count} bands or channels")
        kept = [axis for axis in self._axes if axis in "YXCS"]
        values = self._series.asarray(maxworkers=1)[tuple(slice(None) if a in kept else 0 for a in self._axes)]
        values = np.moveaxis(values, (kept.index("Y"), kept.index("X")), (0, 1))
        values = values.reshape(*values.shape[:2], -1)
        if self._chosen or self._count in (1, 3):
            return taken(values, self._chosen)
        if not any(extras) and np.ptp(values[..., -1].astype(float)) == 0:
            return values[..., :-1]
        if (extras and not any(extras)) or ends_in_a_band(values):
            raise Unchosen(f"holds {self._count} bands, of which the last is no transparency, but perhaps infrared")
        if _PREMULTIPLIED in extras:
            opacity = values[..., -1:] / opaque(values)
            values[..., :-1] = np.minimum(values[..., :-1] / np.where(opacity, opacity, 1), opaque(values))
        return values


def of_deep_png(content: bytes) -> np.ndarray | None:
    """Uint16 [H, W, 2 to 4], if the PNG file has several bands of 16 bits."""
    if content[PNG_DEPTH] != 16 or (count := PNG_BANDS[content[PNG_COLOUR_TYPE]]) == 1:
        return None
    import imagecodecs

    return imagecodecs.png_decode(content)[..., :count]


def taken(values: np.ndarray, chosen: Sequence[int]) -> np.ndarray:
    """Those of the bands [H, W, B], numbered from 1; or all, if none is chosen."""
    if max(chosen, default=0) > values.shape[2]:
        raise ValueError(f"--bands asks for band {max(chosen)}, and it has {values.shape[2]}")
    return values[..., [band - 1 for band in chosen]] if chosen else values


def ends_in_a_band(values: np.ndarray) -> bool:
    """Whether the last of the bands [H, W, B] is a picture of its own. Transparency is mostly all or nothing."""
    last, first = values[..., -1], values[..., 0]
    is_between = np.mean((last > 0) & (last != opaque(values))) > 0.5
    # Ink of one colour is drawn by its transparency alone.
    return bool(is_between and last.min() < last.max() and first.min() < first.max())


def opaque(values: np.ndarray) -> float:
    return np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1.0
