"""Tells image files from others, and reads each as a viewer shows it."""

import contextlib
import hashlib
import io
import logging
import mimetypes
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.findings import counted
from ivvae_tf.data.images import bands, listing, pixel_ranges, tiff
from ivvae_tf.data.images.pixel_ranges import Depth, Levels, PixelRange, Stored

pi_heif.register_heif_opener()
Image.init()
# It would log a line without a name for each file that it stumbles on. Such files are named here.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)

MOST_PIXELS = 80_000_000
MOST_BYTES = 2**30
# A JPEG decodes many times faster at a fraction of its size. It keeps at least `MODEL_MARGIN` pixels for each of the
# model's, and for showing sides of at least `DETAILED_SIDE`.
REDUCTIONS = (1, 2, 4, 8)
MODEL_MARGIN = 4
DETAILED_SIDE = 448
# Pillow only recognises these, or hands them to another program, which a stranger's file should not start.
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
# Formats without a signature come last, because trying one means parsing the file.
FORMATS = tuple(sorted((n for n in Image.ID if n not in _NOT_DECODED), key=lambda name: Image.OPEN[name][1] is None))
SUFFIXES = (".mpo", *(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS))
# Pictures that Pillow cannot read. They are named as skipped, where other files are only counted.
_OTHER_PICTURES = (".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm", ".nii", ".nii.gz", ".exr")
# Python's own table, which unlike the system's is the same on every machine.
_KNOWN_TYPES = mimetypes.MimeTypes().types_map[True]
# EXIF's orientations, by what makes the picture upright, in this order.
TRANSPOSED = (5, 6, 7, 8)
UPSIDE_DOWN = (3, 4, 7, 8)
MIRRORED = (2, 3, 6, 7)
_MOST_REASONS_SHOWN = 20


class UnreadableImage(InputError):
    """A file is broken, empty or not an image."""


class _Decoding(NamedTuple):
    """A file's upright samples as it stores them, and the 8-bit RGB image that shows them."""

    stored: Stored
    shown: Image.Image


class ImageFile:
    """One file, read from the disk once. Every way from a file to pixels goes through it.

    Its pixels are upright, and have 8 bits a channel and no transparency, as `pixel_range` says.

    Attributes:
        is_stack: it is a TIFF file with pages of one size, which may be bands.
    """

    def __init__(self, path: Path, pixel_range: Sequence[float] | None = None) -> None:
        if not path.is_file():
            raise UnreadableImage(f"{path} {'is a link to nothing' if path.is_symlink() else 'is not a file'}.")
        self.path = path
        self.pixel_range = pixel_ranges.restored(pixel_range)
        self.is_stack = False
        self._shortest_jpeg_side = 0
        self._by_reduction: dict[int, _Decoding] = {}
        self._opened: Image.Image | tiff.Tiff
        with self._naming_the_file():
            _check_size(0, path.stat().st_size)
            self._content = path.read_bytes()
            if self._content.startswith(tiff.SIGNATURES):
                self._opened = tiff.Tiff(self._content, self.pixel_range.bands)
                _check_size(self._opened.pixel_count, self._opened.byte_count)
                self.is_stack = self._opened.is_stack
            else:
                self._opened = self._open_with_pillow()
                if self._opened.format in ("JPEG", "MPO"):
                    self._shortest_jpeg_side = min(self._opened.size)

    @property
    def digest(self) -> bytes:
        """Of the very bytes that the pixels come from."""
        return hashlib.sha256(self._content).digest()[:16]

    def at_shape(self, image_shape: Sequence[int], least_side: int | None = None) -> np.ndarray:
        """Uint8 [*image_shape]."""
        if image_shape[2] not in (1, 3):
            raise InputError(f"Files are read as 1 or 3 channels, but the model takes {image_shape[2]}. Pass arrays.")
        return resized(self._shown(least_side or MODEL_MARGIN * max(image_shape)), image_shape)

    def at_own_size(self, least_side: int = 0) -> np.ndarray:
        """Uint8 [H, W, 3]. With `least_side`, a large JPEG comes with sides as little longer as is quick."""
        return np.asarray(self._shown(least_side))

    def levels(self) -> Levels:
        """Of the first decoding."""
        with self._naming_the_file():
            return Levels.measure(self._first_stored())

    def check_visible(self) -> None:
        """Where the range does not say what depths a model has seen, refuses deep values that would come out blank."""
        if self.pixel_range.depths or self.pixel_range.bits != 8:
            return
        stored = self._first_stored()
        if isinstance(stored, np.ndarray) and self.levels().is_lost:
            self.pixel_range._replace(depths=Depth.BYTE).check_depth(self.path, Depth.from_samples(stored))

    def has_more_pages(self) -> bool:
        """Whether it holds more pages or frames than were read."""
        if isinstance(self._opened, tiff.Tiff):
            return self._opened.has_more_pages
        # A camera's JPEG may carry a preview as a second picture, and a drawing has layers.
        if self._opened.format in ("MPO", "PSD"):
            return False
        with self._naming_the_file():
            return getattr(self._opened, "is_animated", False)

    def _first_stored(self) -> Stored:
        return next(iter(self._by_reduction.values())).stored

    def _shown(self, least_side: int) -> Image.Image:
        largest_reduction = max(self._shortest_jpeg_side // least_side, 1) if least_side else 1
        reduction = max(factor for factor in REDUCTIONS if factor <= largest_reduction)
        if reduction not in self._by_reduction:
            with self._naming_the_file():
                stored = self._decode(least_side)
                self._by_reduction[reduction] = _Decoding(stored, pixel_ranges.as_8_bit(stored, self.pixel_range))
            self.pixel_range.check_depth(self.path, Depth.from_samples(stored))
        return self._by_reduction[reduction].shown

    def _decode(self, least_side: int) -> Stored:
        reads_full_depth = bool(self.pixel_range.depths)
        if isinstance(self._opened, tiff.Tiff):
            stored = self._opened.read() if reads_full_depth else self._opened.read_first_page()
            return _upright(stored, self._opened.orientation)
        # An image that Pillow has loaded cannot be loaded again at another size.
        image = self._open_with_pillow() if self._by_reduction else self._opened
        if least_side and self._shortest_jpeg_side:
            image.draft(None, (least_side, least_side))
        samples = None
        if reads_full_depth and image.format == "PNG":
            samples = bands.read_16_bit_png(self._content)
        return as_stored(image, self.pixel_range, samples)

    def _open_with_pillow(self) -> Image.Image:
        image = Image.open(io.BytesIO(self._content), formats=FORMATS)
        _check_size(image.width * image.height, 0)
        return image

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        """Whatever goes wrong within is put down to the file."""
        try:
            yield
        except bands.BandsNotChosen as error:
            raise InputError(f"{self.path} {error}. {bands.HOW_TO_CHOOSE}") from None
        except Image.DecompressionBombError as error:
            limits = f"{MOST_PIXELS:,} pixels or {MOST_BYTES >> 30} GB"
            raise InputError(f"{self.path} has more than the limit of {limits}. Shrink or remove it.") from error
        except Image.UnidentifiedImageError as error:
            raise UnreadableImage(f"{self.path} {_what_else(self.path, self._content)}.") from error
        except MemoryError:
            raise
        # On a damaged file, the decoders raise errors of every type.
        except Exception as error:
            cause = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
            raise UnreadableImage(f"{self.path} cannot be read: {cause}.") from error


def read(
    path: Path, image_shape: Sequence[int] | None = None, pixel_range: Sequence[float] | None = None
) -> np.ndarray:
    """The pixels as uint8 [H, W, 3] or as `image_shape`. `pixel_range` is a `Dataset.pixel_range`."""
    file = ImageFile(path, pixel_range)
    return file.at_own_size() if image_shape is None else file.at_shape(image_shape)


def as_stored(image: Image.Image, pixel_range: PixelRange, samples: np.ndarray | None = None) -> Stored:
    """The image upright, and in the chosen bands. `samples` [H, W, B] take the place of its own."""
    image.load()
    # `ImageOps.exif_transpose` also writes the other tags anew, and fails on one of the wrong type.
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if samples is None and image.mode.startswith(("I", "F")):
        samples = np.atleast_3d(np.asarray(image))
    if samples is None:
        return _upright(bands.select_from_image(image, pixel_range.bands), orientation)
    return _upright(bands.select(samples, pixel_range.bands), orientation)


def resized(image: Image.Image, image_shape: Sequence[int]) -> np.ndarray:
    """Uint8 [*image_shape]. `serving.image_bytes` gives the same bits, and `batches.resizing` the same unrounded."""
    height, width, channels = image_shape
    image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(image_shape)


def find(path: Path) -> list[Path]:
    """That file, or the image files in and under that folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return [path / name for name in listed(path)] if path.is_dir() else [path]


def listed(folder: Path) -> list[str]:
    """The image files in and under a folder, as sorted paths within it. Hidden and system files are left out."""
    return listing.list_files(folder, is_image).images


def is_image(folder: Path, name: str) -> bool:
    """Whether a file is meant as an image: by its extension, or by its content if the extension says nothing."""
    if name.lower().endswith(SUFFIXES + _OTHER_PICTURES):
        return True
    if Path(name).suffix.lower() in _KNOWN_TYPES:
        return False
    if not (folder / name).is_file():
        # A link to nothing may have led to a whole class, so it is named as skipped.
        return not (folder / name).exists()
    try:
        with (folder / name).open("rb") as file:
            if file.read(4) not in tiff.SIGNATURES:
                Image.open(file, formats=FORMATS)
    except Exception:
        return False
    return True


def describe_skipped(reasons: Sequence[str]) -> str:
    lines = [f"Skipped {counted(len(reasons), 'file')} that cannot be read:", *reasons[:_MOST_REASONS_SHOWN]]
    if len(reasons) > _MOST_REASONS_SHOWN:
        lines.append(f"and {len(reasons) - _MOST_REASONS_SHOWN:,} more")
    return "\n  ".join(lines)


def _check_size(pixels: int, size: int) -> None:
    if pixels > MOST_PIXELS or size > MOST_BYTES:
        raise Image.DecompressionBombError


def _upright(stored: Stored, orientation: int) -> Stored:
    """Samples of 8 bits come back as an image."""
    if isinstance(stored, np.ndarray) and stored.dtype != np.uint8:
        if orientation in TRANSPOSED:
            stored = stored.swapaxes(0, 1)
        if orientation in UPSIDE_DOWN:
            stored = stored[::-1]
        if orientation in MIRRORED:
            stored = stored[:, ::-1]
        return stored
    image = stored if isinstance(stored, Image.Image) else pixel_ranges.as_image(stored)
    if orientation in TRANSPOSED:
        image = image.transpose(Image.Transpose.TRANSPOSE)
    if orientation in UPSIDE_DOWN:
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    if orientation in MIRRORED:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image


def _what_else(path: Path, content: bytes) -> str:
    if content.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer. Fetch the images with `git lfs pull`"
    if path.name.lower().endswith(_OTHER_PICTURES):
        return "is in a format that Pillow does not read. Convert it to PNG or TIFF"
    return "is damaged or is not an image" if content else "is empty"
