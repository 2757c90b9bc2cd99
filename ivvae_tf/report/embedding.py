"""Turns pictures into data URLs, so that the page is one file."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image


def pixels_url(pixels: np.ndarray, scale: float = 1.0, quality: int = 90) -> str:
    """A uint8 image [H, W] or [H, W, C]."""
    pixels = np.atleast_3d(pixels)
    picture = Image.fromarray(pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0])
    size = (round(picture.width * scale), round(picture.height * scale))
    return _data_url(picture.resize(size), quality=quality)


def file_url(file: Path) -> str:
    """A PNG or a GIF as WebP, which takes a fraction of the bytes."""
    with Image.open(file) as picture:
        return _data_url(picture, save_all=True, quality=70 if file.suffix == ".gif" else 90)


def _data_url(picture: Image.Image, **options: Any) -> str:
    file = io.BytesIO()
    # The quickest of WebP's methods.
    picture.save(file, "WEBP", method=0, **options)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
