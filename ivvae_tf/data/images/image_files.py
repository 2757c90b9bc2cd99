"""Tells image files from others, and reads each as a viewer shows it."""

import contextlib
import mimetypes
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.findings import counted
from ivvae_tf.data.images import listing, pixel_ranges

pillow_heif.register_heif_opener()
Image.init()

MOST_PIXELS = 80_000_000
# Pillow only recognises these, or hands them to another program, which a stranger's file should not start.
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
# Formats without a signature come last, because trying one means parsing the file.
FORMATS = tuple(sorted((n for n in Image.ID if n not in _NOT_DECODED), key=lambda name: Image.OPEN[name][1] is None))
SUFFIXES = (".mpo", *(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS))
# Pictures that Pillow cannot read. They are named as skipped, where other files are only counted.
_OTHER_PICTURES = (".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm", ".nii", ".nii.gz", ".exr")
# Python's own table, which unlike the system's is the same on every machine.
_KNOWN_TYPES = mimetypes.MimeTypes().types_map[True]
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(InputError):
    """A file is broken, empty or not an image."""


class Facts(NamedTuple):
    """What a file holds besides its pixels: Pillow's name of its `format`, its `levels`, and whether more pages."""

    format: str
    levels: pixel_ranges.Levels
    has_pages: bool


def read(
    path: Path,
    image_shape: Sequence[int] | None = None,
    pixel_range: Sequence[float] | None = None,
    *,
    shortest: int | None = None,
) -> np.ndarray:
    """The pixels as uint8 [H, W, 3] or as `image_shape`: upright, 8 bits a channel, and white where transparent.

    `pixel_range` is a `Dataset.pixel_range`. With `shortest`, a large JPEG may come with sides of only twice that.
    """
    with _opened(path, 4 * max(image_shape) if image_shape else 2 * (shortest or 0)) as image:
        return _pixels(image, image_shape, pixel_range)


def read_with_facts(
    path: Path, image_shape: Sequence[int], pixel_range: Sequence[float] | None
) -> tuple[np.ndarray, Facts]:
    with _opened(path, 4 * max(image_shape)) as image:
        pixels, levels = _pixels(image, image_shape, pixel_range), pixel_ranges.Levels.of(image)
        # A camera's JPEG may carry a preview as a second picture, and a drawing has layers.
        has_pages = image.format not in ("MPO", "PSD") and getattr(image, "is_animated", False)
        return pixels, Facts(image.format or "", levels, has_pages)


def read_or_reason(
    path: Path, image_shape: Sequence[int] | None = None, pixel_range: Sequence[float] | None = None
) -> np.ndarray | str:
    try:
        return read(path, image_shape, pixel_range)
    except UnreadableImage as error:
        return str(error)


def resized(image: Image.Image, image_shape: Sequence[int]) -> np.ndarray:
    """Uint8 [*image_shape], as `images.preprocess` would give it but for rounding."""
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
        Image.open(folder / name, formats=FORMATS).close()
    except Exception:
        return False
    return True


def describe_skipped(reasons: Sequence[str]) -> str:
    more = f"\n  and {len(reasons) - 20:,} more" if reasons[20:] else ""
    listed_reasons = "".join(f"\n  {reason}" for reason in reasons[:20])
    return f"Skipped {counted(len(reasons), 'file')} that cannot be read:{listed_reasons}{more}"


@contextlib.contextmanager
def _opened(path: Path, least_side: int) -> Iterator[Image.Image]:
    """The decoded image. Whatever goes wrong while it is open is put down to the file."""
    if not path.is_file():
        raise UnreadableImage(f"{path} {'is a link to nothing' if path.is_symlink() else 'is not a file'}.")
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            # A JPEG decodes many times faster at a fraction of its size.
            if least_side and image.format in ("JPEG", "MPO"):
                image.draft(None, (least_side, least_side))
            image.load()
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has more than the limit of {MOST_PIXELS:,} pixels. Shrink or remove it.") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage(f"{path} {_what_else(path)}.") from error
    except MemoryError:
        raise
    # On a damaged file, Pillow's decoders raise errors of every type.
    except Exception as error:
        cause = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise UnreadableImage(f"{path} cannot be read: {cause}.") from error


def _what_else(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(40)
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer. Fetch the images with `git lfs pull`"
    if path.name.lower().endswith(_OTHER_PICTURES):
        return "is in a format that Pillow does not read. Convert it to PNG or TIFF"
    return "is damaged or is not an image" if start else "is empty"


def _pixels(image: Image.Image, image_shape: Sequence[int] | None, pixel_range: Sequence[float] | None) -> np.ndarray:
    # `ImageOps.exif_transpose` also writes the other tags anew, and fails on one of the wrong type.
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    shown = pixel_ranges.as_8_bit(image if turn is None else image.transpose(turn), pixel_ranges.restored(pixel_range))
    return np.asarray(shown) if image_shape is None else resized(shown, image_shape)
