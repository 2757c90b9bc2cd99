"""Reads TIFF files with tifffile, and turns their samples into the picture that a viewer shows."""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ivvae_tf.data.images import bands
from ivvae_tf.data.images.pixel_ranges import Stored

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Values of the tag PhotometricInterpretation.
_MIN_IS_WHITE = 0
_PALETTE = 3
_CMYK = 5
_YCBCR = 6
_LAB = 8
# Values of the tag ExtraSamples.
_UNSPECIFIED = 0
_PREMULTIPLIED_ALPHA = 1
_UNCOMPRESSED = 1
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)
_MOST_TRAILING_BANDS = 64


class Tiff:
    """The first image of a TIFF file, with its bands wherever they lie: within the pixels, in planes or on pages.

    Attributes:
        is_stack: it has pages of one size, and does not say that they are bands.
        has_more_pages: it has pages that `read` leaves out.
        orientation: as EXIF numbers it.
        pixel_count: height times width.
        byte_count: the memory that decoding takes.
    """

    def __init__(self, content: bytes, chosen_bands: Sequence[int] = ()) -> None:
        import tifffile  # It is slow to import, and most folders do without it.

        # An OME file may name others, which are not opened.
        file = tifffile.TiffFile(io.BytesIO(content), _multifile=False)
        if not file.series:
            raise ValueError("it is damaged, and holds no image")
        self._series = file.series[0]
        self._page = self._series.keyframe
        self._file_size = len(content)
        self._chosen_bands = chosen_bands

        shape = self._series.shape
        self._axes = self._series.axes
        # This is how tifffile writes an array [H, W, bands] that it knows nothing about.
        if self._axes == "QYX" and shape[2] < min(*shape[:2], _MOST_TRAILING_BANDS):
            self._axes = "YXC"
        self.pixel_count = shape[self._axes.index("Y")] * shape[self._axes.index("X")]
        self._band_count = math.prod(size for axis, size in zip(self._axes, shape, strict=True) if axis in "CS")
        page_count = self._series.size // (self.pixel_count * self._band_count)
        if chosen_bands and self._band_count == 1:
            self._axes = "".join(axis if axis in "YX" else "C" for axis in self._axes)
            self._band_count = page_count
            page_count = 1

        self._bands_are_pages = self._band_count != self._page.samplesperpixel
        self.is_stack = page_count > 1
        self.has_more_pages = self.is_stack or len(file.series) > 1
        self.orientation = int(self._page.tags.valueof("Orientation", 1))
        self.byte_count = self._series.nbytes if self._bands_are_pages else self._page.nbytes

    def read(self) -> Stored:
        """The chosen bands; or else grey or RGB, and perhaps transparency. It is not yet turned upright."""
        if not self._chosen_bands and self._bands_are_pages:
            raise bands.BandsNotChosen(f"holds {self._band_count} bands or channels")
        if self._bands_are_pages:
            samples = _height_width_bands(self._series.asarray(maxworkers=1), self._axes)
            return bands.select(self._as_brightness(samples), self._chosen_bands)

        samples = self._first_page_samples()
        picture = self._from_other_colours(samples)
        if picture is not None:
            return bands.select_from_image(picture, self._chosen_bands)
        samples = self._as_brightness(samples)
        if self._chosen_bands or self._band_count in (1, 3):
            return bands.select(samples, self._chosen_bands)
        if self._band_count > 4:
            raise bands.BandsNotChosen(f"holds {self._band_count} bands or channels")
        return self._with_last_band_as_alpha(samples)

    def read_first_page(self) -> Stored:
        """The first page with no question asked: a fourth band is transparency, and colour has its upper 8 bits."""
        samples = self._first_page_samples()
        picture = self._from_other_colours(samples)
        if picture is not None:
            return picture
        samples = self._as_brightness(samples)
        colour_count = 3 if samples.shape[2] - len(self._page.extrasamples) >= 3 else 1
        if self._page.extrasamples[:1] == (_UNSPECIFIED,) and colour_count == 3:
            samples = samples[..., :3]
        if samples.shape[2] > 4 or (self._page.extrasamples[1:] and colour_count == 1):
            raise ValueError(f"it holds {samples.shape[2]} bands, and the model reads grey or RGB")
        if samples.shape[2] > 1 and samples.dtype == np.uint16:
            samples = _upper_8_bits(samples)
        return self._without_premultiplication(samples)

    def _first_page_samples(self) -> np.ndarray:
        """[H, W, B]"""
        page = self._page
        ends = [start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=False)]
        # Some decoders would fill in what is missing.
        if page.compression != _UNCOMPRESSED and max(ends) > self._file_size:
            raise ValueError("it is cut short")
        return _height_width_bands(page.asarray(maxworkers=1), page.axes)

    def _from_other_colours(self, samples: np.ndarray) -> Image.Image | None:
        """The picture, if the samples are indices into a palette, CMYK, YCbCr or Lab."""
        page = self._page
        if page.photometric == _PALETTE and page.colormap is not None:
            colours = _upper_8_bits(page.colormap).T[samples[..., 0].astype(np.intp)]
            return Image.fromarray(np.dstack([colours, _upper_8_bits(samples[..., 1:2])]))
        if page.photometric == _CMYK and samples.shape[2] >= 4:
            return _image_in_mode("CMYK", samples[..., :4])
        # The JPEG decoder gives RGB by itself.
        if page.photometric == _YCBCR and samples.shape[2] == 3 and page.compression not in _JPEG_COMPRESSIONS:
            return _image_in_mode("YCbCr", samples).convert("RGB")
        if page.photometric == _LAB and samples.shape[2] >= 3:
            return _image_in_mode("LAB", samples[..., :3])
        return None

    def _as_brightness(self, samples: np.ndarray) -> np.ndarray:
        """Samples in which more is brighter. Those of fewer than 8 bits are spread over 0-255."""
        bits = self._page.bitspersample
        if isinstance(bits, int) and bits < 8:
            samples = (samples.astype(np.uint16) * 255 // (2**bits - 1)).astype(np.uint8)
            bits = 8
        # Without the tag, viewers invert only 8 bits or fewer.
        is_stated = "PhotometricInterpretation" in self._page.tags or bits == 8
        if self._page.photometric == _MIN_IS_WHITE and is_stated:
            has_alpha = any(self._page.extrasamples)
            levels = samples[..., :-1] if has_alpha else samples
            white = {"u": 2**bits - 1, "i": -1}.get(samples.dtype.kind, 1)
            levels[:] = white - levels
        return samples

    def _with_last_band_as_alpha(self, samples: np.ndarray) -> np.ndarray:
        is_declared_alpha = any(self._page.extrasamples)
        is_constant = np.ptp(samples[..., -1].astype(float)) == 0
        if is_constant and not is_declared_alpha:
            return samples[..., :-1]
        is_declared_other = bool(self._page.extrasamples) and not is_declared_alpha
        if is_declared_other or bands.last_band_is_a_picture(samples):
            raise bands.BandsNotChosen(
                f"holds {self._band_count} bands, of which the last is no transparency, but perhaps infrared"
            )
        return self._without_premultiplication(samples)

    def _without_premultiplication(self, samples: np.ndarray) -> np.ndarray:
        if _PREMULTIPLIED_ALPHA in self._page.extrasamples:
            opaque = bands.opaque_level(samples)
            opacity = samples[..., -1:] / opaque
            samples[..., :-1] = np.minimum(samples[..., :-1] / np.where(opacity, opacity, 1), opaque)
        return samples


def _height_width_bands(values: np.ndarray, axes: str) -> np.ndarray:
    """[H, W, B], from the first plane along any axis of time or depth."""
    kept_axes = [axis for axis in axes if axis in "YXCS"]
    first_plane = tuple(slice(None) if axis in kept_axes else 0 for axis in axes)
    values = np.moveaxis(values[first_plane], (kept_axes.index("Y"), kept_axes.index("X")), (0, 1))
    return values.reshape(*values.shape[:2], -1)


def _upper_8_bits(samples: np.ndarray) -> np.ndarray:
    if samples.dtype.kind == "f":
        raise ValueError("floats are read only as grey or RGB")
    return (samples >> (8 * samples.itemsize - 8)).astype(np.uint8)


def _image_in_mode(mode: str, samples: np.ndarray) -> Image.Image:
    height, width = samples.shape[:2]
    return Image.frombytes(mode, (width, height), _upper_8_bits(samples).tobytes())
