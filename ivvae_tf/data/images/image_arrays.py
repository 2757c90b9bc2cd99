"""Checks users' images, and brings them to the model's shape and range."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ivvae_tf.core.errors import InputError, check_integer
from ivvae_tf.data.images import image_files, pixel_ranges

_ONLY_ZERO_AND_ONE = (
    "The integer images hold only 0 and 1, which on the scale of 0-255 is almost black. "
    "If 1 means white, multiply them by 255 or convert them to floats."
)


class NotABatch(InputError):
    """The array has the wrong axes for a batch of images."""


def checked_shape(image_shape: Any) -> tuple[int, ...]:
    """(H, W, C), from that or from (H, W)."""
    if np.ndim(image_shape) != 1 or len(image_shape) not in (2, 3):
        raise InputError(f"image_shape must be (H, W) or (H, W, C); received {image_shape!r}.")
    return tuple(check_integer("image_shape", size, 1) for size in (*image_shape, 1)[:3])


def as_batch(images: Any, image_shape: Sequence[int]) -> np.ndarray:
    """Checked images as uint8 or float32 [N, H, W, C], for a model of that `image_shape`."""
    if _holds_pictures(images) and image_shape[2] in (1, 3):
        images = _shown(list(images))
    try:
        images = np.asarray(images)
    except ValueError as error:
        raise InputError(f"Images must form one array, all of one size: {error}") from error
    received = images.shape
    if images.ndim == 3:
        images = images[..., None]
    channels = sorted({image_shape[2], 1, 3}) if image_shape[2] in (1, 3) else [image_shape[2]]
    # Without this, one [H, W, C] image would pass for H thin grey ones.
    is_one_image = len(received) == 3 and received[2] in channels and received[2] != image_shape[1]
    if images.ndim != 4 or is_one_image or images.shape[3] not in channels or images.size == 0:
        raise NotABatch(
            f"Images must have shape [N, H, W] or [N, H, W, C], with N at least 1 and C in {channels}; "
            f"received {received}. For one image, pass image[None]."
        )
    if images.dtype.kind not in "buif":
        raise InputError(f"Images must be uint8 in 0-255 or floats in 0-1; received dtype {images.dtype}.")
    is_integer = images.dtype.kind in "ui"
    low = images.min()
    high = images.max()
    if np.isnan(high):
        raise InputError(f"Image {np.isnan(images).any((1, 2, 3)).argmax()} has a NaN pixel.")
    # Resizing in floats leaves rounding errors of this size.
    if low < -1e-5 or high > (255 if is_integer else 1 + 1e-5):
        raise InputError(
            f"Images must be integers in 0-255 or floats in 0-1; received {images.dtype} from {low} to {high}."
            + ("" if is_integer or low < 0 else " Divide them by 255 if that is their scale.")
        )
    return images.astype(np.uint8 if is_integer else np.float32, copy=False)


def check_brightness(brightest: np.generic, *, training: bool) -> None:
    """Objects to 0/1 integers, given the brightest pixel. One dark image is no reason to stop inference."""
    if brightest.dtype == np.uint8 and brightest == 1:
        if training:
            raise InputError(_ONLY_ZERO_AND_ONE)
        warnings.warn(_ONLY_ZERO_AND_ONE, stacklevel=4)


def as_bytes(images: np.ndarray) -> np.ndarray:
    """Uint8 from a checked batch."""
    return images if images.dtype == np.uint8 else np.round(255 * images).astype(np.uint8)


def resized(image: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    if image.shape == image_shape:
        return image
    return image_files.resized(pixel_ranges.as_image(image), image_shape)


def _holds_pictures(images: Any) -> bool:
    is_listed = isinstance(images, list | tuple) or (getattr(images, "ndim", 0) == 1 and images.dtype == np.dtype("O"))
    return is_listed and any(isinstance(image, Image.Image) for image in images)


def _shown(images: list[Any]) -> list[np.ndarray]:
    """Pillow's images as their files would be read. NumPy would give a palette's indices, or CMYK's inks."""

    def shown(image: Any) -> np.ndarray:
        stored = image_files.as_stored(image, pixel_ranges.USUAL) if isinstance(image, Image.Image) else image
        if isinstance(stored, Image.Image):
            stored = pixel_ranges.as_8_bit(stored, pixel_ranges.USUAL).convert("L" if is_grey else "RGB")
        return np.atleast_3d(np.asarray(stored))

    is_grey = all(getattr(image, "mode", "L") in ("1", "L", "LA") for image in images)
    return list(map(shown, images))
