"""A model's predictions for the files, folders or arrays that a user gives.

A file in the run's data folder goes by its path within that folder, as in a table of labels. Any other goes by the path
that it was given by.
"""

import dataclasses
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.predictions import Predictions
from ivvae_tf.core.progress import progress_bar
from ivvae_tf.data.images import image_files
from ivvae_tf.data.table import table_paths
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict
from ivvae_tf.vae.reading import Reader, paths_in


def files_in(images: Any, folder: Path | None = None) -> list[Path]:
    """The image files that a path or several stand for, with folders opened. None, if `images` are no paths.

    A file that is not found is looked for in the data's `folder`, so that a table's paths can be given back.
    """
    files = []
    for path in paths_in(images):
        is_in_data_folder = folder is not None and not path.exists() and (folder / path).is_file()
        files += image_files.find(folder / path if folder and is_in_data_folder else path)
    return files


def predict_in_parts(
    model: IVVAE, images: Any, folder: Path | None, sites: Any = None
) -> Iterator[tuple[list[Any], Predictions]]:
    """The name of each image, which is its path or its position, and its predictions, a part at a time."""
    files = files_in(images, folder)
    if not files:
        predictions = predict(model, Reader(model).at_sites(images, sites))
        yield list(range(len(predictions))), predictions
        return
    for readable, predictions in predict_files(model, files, sites):
        parents = {parent: within(folder, parent) for parent in {file.parent for file in readable}}
        yield table_paths((parents[file.parent] / file.name).as_posix() for file in readable), predictions


def predict_all(model: IVVAE, images: Any, folder: Path | None) -> tuple[list[Any], Predictions]:
    """As `predict_in_parts`, in one part."""
    names = []
    parts = []
    for part_names, predictions in predict_in_parts(model, images, folder):
        names += part_names
        parts.append(predictions)
    return names, Predictions.concatenate(parts)


def predict_files(model: IVVAE, paths: Sequence[Path], sites: Any = None) -> Iterator[tuple[list[Path], Predictions]]:
    """The files that can be read and their predictions, a part at a time. At the end it warns of the others."""
    reader = Reader(model)
    site_ids = np.full(len(paths), -1, np.int32) if sites is None else reader.site_ids(sites, len(paths))
    reasons = []
    start = 0
    with progress_bar(total=len(paths), unit="image") as bar:
        for readable, images, skipped in reader.file_groups(paths):
            part = paths[start : start + len(readable) + len(skipped)]
            reasons += skipped
            if images and model.sites:
                rows = start + np.flatnonzero([path in readable for path in part])
                images = dataclasses.replace(images, sites=site_ids[rows])
            if images:
                yield readable, predict(model, images)
            start += len(part)
            bar.update(len(part))
    report_skipped(reasons, len(paths))


def report_skipped(reasons: Sequence[str], file_count: int) -> None:
    """Warns of the files that could not be read, or raises if that was all of them."""
    if len(reasons) == file_count:
        raise InputError(image_files.describe_skipped(reasons))
    if reasons:
        warnings.warn(image_files.describe_skipped(reasons), stacklevel=2)


def within(folder: Path | None, place: Path) -> Path:
    """The path of a folder within the data's `folder`, or as it is if it lies elsewhere."""
    if folder is None:
        return place
    # Links are followed only as far as the data's folder, since what that holds may be links to elsewhere.
    absolute = Path(os.path.normpath(place.absolute()))
    for ancestor in (absolute, *absolute.parents):
        if ancestor.resolve() == folder.resolve():
            return absolute.relative_to(ancestor)
    return place
