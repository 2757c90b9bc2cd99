"""Tells image files from others, and reads each as a viewer shows it."""

import contextlib
import hashlib
import io
import logging
import mimetypes
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pi_heif
from PIL import ExifTags, Image

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.findings import counted
from ivvae_tf.data.images import bands, listing, pixel_ranges
from ivvae_tf.data.images.pixel_ranges import Depth, Levels, PixelRange, Stored

pi_heif.register_heif_opener()
Image.init()
# These would log a line without a name for each TIFF file that they stumble on. Such files are named here.
for _library in ("PIL.TiffImagePlugin", "tifffile"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)

MOST_PIXELS, MOST_BYTES = 80_000_000, 2**30
# A JPEG decodes many times faster at a fraction of its size. It keeps at least this many pixels for each of the
# model's, and for showing sides of at least `DETAILED_SIDE`.
REDUCTIONS, MODEL_MARGIN, DETAILED_SIDE = (1, 2, 4, 8), 4, 448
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
TRANSPOSED, UPSIDE_DOWN, MIRRORED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)


class UnreadableImage(InputError):
    """A file is broken, empty or not an image."""


class ImageFile:
    """One file, read from the disk once. Every way from a file to pixels goes through it.

    Its pixels are upright, and have 8 bits a channel and no transparency, as `pixel_range` says.

    Attributes:
        is_stack: it is a TIFF file with pages of one size, which may be bands. Known once it has been decoded.
    """

    def __init__(self, path: Path, pixel_range: Sequence[float] | None = None) -> None:
        if not path.is_file():
            raise UnreadableImage(f"{path} {'is a link to nothing' if path.is_symlink() else 'is not a file'}.")
        self.path, self.pixel_range, self.is_stack = path, pixel_ranges.restored(pixel_range), False
        self._opened: Image.Image | None = None
        self._shortest_jpeg_side = 0
        self._by_reduction: dict[int, tuple[Stored, Image.Image]] = {}
        with self._blamed():
            _check_size(0, path.stat().st_size)
            self._content = path.read_bytes()
            self._tiff = self._as_tiff()
            if self._tiff is None:
                self._opened = self._open()
                self._shortest_jpeg_side = min(self._opened.size) if self._opened.format in ("JPEG", "MPO") else 0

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
        with self._blamed():
            return Levels.of(next(iter(self._by_reduction.values()))[0])

    def check_visible(self) -> None:
        """Where the range does not say what depths a model has seen, refuses deep values that would come out blank."""
        stored, is_usual = next(iter(self._by_reduction.values()))[0], self.pixel_range.bits == 8
        if is_usual and not self.pixel_range.depths and isinstance(stored, np.ndarray) and self.levels().is_lost:
            self.pixel_range._replace(depths=Depth.BYTE).check_depth(self.path, Depth.of(stored))

    def has_pages(self) -> bool:
        """Whether it holds more pages or frames than were read."""
        # A camera's JPEG may carry a preview as a second picture, and a drawing has layers.
        if self._opened is None or self._opened.format in ("MPO", "PSD"):
            return self.is_stack
        with self._blamed():
            return getattr(self._opened, "is_animated", False)

    def _shown(self, least_side: int) -> Image.Image:
        most = self._shortest_jpeg_side // least_side if least_side else 1
        reduction = max(own for own in REDUCTIONS if own <= max(most, 1))
        if reduction not in self._by_reduction:
            with self._blamed():
                stored = self._decoded(least_side)
                self._by_reduction[reduction] = stored, pixel_ranges.as_8_bit(stored, self.pixel_range)
            self.pixel_range.check_depth(self.path, Depth.of(stored))
        return self._by_reduction[reduction][1]

    def _decoded(self, least_side: int) -> Stored:
        if self._tiff:
            return _upright(self._tiff.samples(), self._tiff.orientation)
        image = self._open() if self._by_reduction or not self._opened else self._opened
        if least_side and self._shortest_jpeg_side:
            image.draft(None, (least_side, least_side))
        deep = bands.of_deep_png(self._content) if self.pixel_range.depths and image.format == "PNG" else None
        return as_stored(image, self.pixel_range, deep)

    def _as_tiff(self) -> bands.Tiff | None:
        if not (self.pixel_range.depths and self._content.startswith(bands.TIFF_SIGNATURES)):
            return None
        tiff = bands.Tiff(self._content, self.pixel_range.bands)
        self.is_stack = tiff.is_stack
        if tiff.suits_pillow:
            return None
        _check_size(tiff.pixels, tiff.bytes)
        return tiff

    def _open(self) -> Image.Image:
        # Given a path, Pillow would map an uncompressed TIFF, and scramble it if it is turned.
        image = Image.open(io.BytesIO(self._content), formats=FORMATS)
        _check_size(image.width * image.height, 0)
        return image

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        """Whatever goes wrong within is put down to the file."""
        try:
            yield
        except bands.Unchosen as error:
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
    elif samples is None and pixel_range.bands:
        own_bands = image.mode if image.mode in ("L", "LA") else "RGBA" if image.has_transparency_data else "RGB"
        samples = np.atleast_3d(np.asarray(image.convert(own_bands)))
    return _upright(image if samples is None else bands.taken(samples, pixel_range.bands), orientation)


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
    return listing.of(folder, is_image).images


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
            if file.read(4) not in bands.TIFF_SIGNATURES:
                Image.open(file, formats=FORMATS)
    except Exception:
        return False
    return True


def describe_skipped(reasons: Sequence[str]) -> str:
    more = f"\n  and {len(reasons) - 20:,} more" if reasons[20:] else ""
    listed_reasons = "".join(f"\n  {reason}" for reason in reasons[:20])
    return f"Skipped {counted(len(reasons), 'file')} that cannot be read:{listed_reasons}{more}"


def _check_size(pixels: int, size: int) -> None:
    if pixels > MOST_PIXELS or size > MOST_BYTES:
        raise Image.DecompressionBombError


def _upright(stored: Stored, orientation: int) -> Stored:
    if isinstance(stored, np.ndarray) and stored.dtype != np.uint8:
        stored = stored.swapaxes(0, 1) if orientation in TRANSPOSED else stored
        return stored[:: -1 if orientation in UPSIDE_DOWN else 1, :: -1 if orientation in MIRRORED else 1]
    image = stored if isinstance(stored, Image.Image) else pixel_ranges.as_image(stored)
    turns = (Image.Transpose.TRANSPOSE, Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.FLIP_LEFT_RIGHT)
    for turn, orientations in zip(turns, (TRANSPOSED, UPSIDE_DOWN, MIRRORED), strict=True):
        image = image.transpose(turn) if orientation in orientations else image
    return image


def _what_else(path: Path, content: bytes) -> str:
    if content.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer. Fetch the images with `git lfs pull`"
    if path.name.lower().endswith(_OTHER_PICTURES):
        return "is in a format that Pillow does not read. Convert it to PNG or TIFF"
    return "is damaged or is not an image" if content else "is empty"
