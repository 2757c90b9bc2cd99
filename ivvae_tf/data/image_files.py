"""Finds image files, and reads each as a viewer shows it."""

import os
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ivvae_tf.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".tif", ".tiff")
MOST_PIXELS = 120_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF")
# Besides these, hidden names start with a dot.
_SYSTEM_FOLDERS = ("__macosx", "$recycle.bin", "system volume information", "@eadir", "lost+found")


def find(path: Path) -> list[Path]:
    """That file, or the image files in and under that folder, sorted. Hidden and system files are left out."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} does not exist.")
    found = []
    for folder, subfolders, names in os.walk(path, followlinks=True):
        parent = Path(folder)
        # A link to a folder above would never end.
        above = {place.resolve() for place in (parent, *parent.parents)}
        subfolders[:] = [name for name in subfolders if _is_visible(name) and (parent / name).resolve() not in above]
        found += [parent / name for name in names if _is_visible(name) and name.lower().endswith(SUFFIXES)]
    if not found:
        raise InputError(f"{path} holds no PNG, JPEG, WebP, BMP or TIFF file.")
    return sorted(found)


def read(path: Path) -> np.ndarray:
    """The pixels as uint8 [H, W, 3]: upright, with 8 bits a channel, and on white where transparent."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return np.asarray(_as_shown(ImageOps.exif_transpose(image)))
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has more than {MOST_PIXELS:,} pixels. Make it smaller.") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} is {'not an image' if path.stat().st_size else 'empty'}.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error


def _as_shown(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip everything above 255 to white.
        levels = 255 * np.asarray(image) if image.mode == "F" else np.asarray(image) >> 8
        image = Image.fromarray(np.clip(levels, 0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FOLDERS
