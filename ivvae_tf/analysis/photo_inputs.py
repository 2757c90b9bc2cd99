"""Loads the photos that a user asks about, one at a time and at their own size."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ivvae_tf.analysis import file_predictions
from ivvae_tf.analysis.counterfactuals.transparency import AlphaAndProfile
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.progress import progress_bar
from ivvae_tf.data.images import image_files, pixel_ranges
from ivvae_tf.data.images.image_arrays import as_batch, as_bytes
from ivvae_tf.data.images.provenance import Mark
from ivvae_tf.data.table import table_paths
from ivvae_tf.vae import IVVAE


class Photo(NamedTuple):
    """One photo at its own size.

    Attributes:
        pixels: uint8 [H, W, C], as the model reads them.
        path: as the tables spell it, or the photo's position.
        alpha_and_profile: what the pixels lack.
        mark: names its file in a redrawing's metadata.
    """

    pixels: np.ndarray
    path: str = ""
    alpha_and_profile: AlphaAndProfile = AlphaAndProfile()
    mark: Mark = Mark()


PhotoLoader = Callable[[], Photo]


def loaders_for(model: IVVAE, images: Any, data_folder: Path | None) -> list[PhotoLoader]:
    """From files and folders, from an array of images, or from a list of images of any sizes."""
    loaders: list[PhotoLoader] = []
    files = file_predictions.files_in(images, data_folder)
    if files:
        for file in files:
            (path,) = table_paths([(file_predictions.within(data_folder, file.parent) / file.name).as_posix()])
            loaders.append(functools.partial(_load_file, file, path, model.pixel_range))
        return loaders

    if isinstance(images, Image.Image):
        images = [images]
    if not isinstance(images, list | tuple) or not images:
        images = as_batch(images, model.image_shape)
    for position, image in enumerate(images):
        loaders.append(functools.partial(_load_image, image, str(position), model.image_shape))
    return loaders


def readable(loaders: Sequence[PhotoLoader]) -> Iterator[Photo]:
    """The photos that can be used. At the end it warns of the others."""
    reasons = []
    for load in progress_bar(loaders, unit="image"):
        try:
            photo = load()
        except image_files.UnreadableImage as error:
            reasons.append(str(error))
        else:
            yield photo
    file_predictions.report_skipped(reasons, len(loaders))


def _load_file(file: Path, path: str, pixel_range: Sequence[float] | None) -> Photo:
    try:
        opened = image_files.ImageFile(file, pixel_range)
        pixels = opened.at_own_size()
    except InputError as error:
        # A file that is too large, or of a depth that the model has no scale for, should not stop the others.
        raise image_files.UnreadableImage(str(error)) from error
    alpha_and_profile = AlphaAndProfile()
    # Chosen bands have no alpha channel, and are not the colours that a profile describes.
    if not pixel_ranges.restored(pixel_range).bands:
        # Pillow does not open every TIFF.
        with contextlib.suppress(OSError, ValueError), file.open("rb") as content:
            alpha_and_profile = AlphaAndProfile.from_image(Image.open(content, formats=image_files.FORMATS))
    return Photo(pixels, path, alpha_and_profile, Mark(file.name, opened.digest.hex()))


def _load_image(image: np.ndarray | Image.Image, path: str, image_shape: Sequence[int]) -> Photo:
    if isinstance(image, Image.Image):
        (pixels,) = as_batch([image], image_shape)
        return Photo(pixels, path, AlphaAndProfile.from_image(image))
    (pixels,) = as_bytes(as_batch(np.asarray(image)[None], image_shape))
    return Photo(pixels, path)
