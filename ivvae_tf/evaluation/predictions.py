"""A model's answers for image files."""

import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import image_files
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import Answers
from ivvae_tf.model.reading import Reader

_FILES_AT_ONCE = 256


def of_files(model: IVVAE, paths: Sequence[Path], sites: Any = None) -> Iterator[tuple[list[Path], Answers]]:
    """The files that can be read and the answers for them, a part at a time. At the end it warns of the others."""
    reader, reasons = Reader(model), []
    site_ids = np.full(len(paths), -1, np.int32) if sites is None else reader.site_ids(sites, len(paths))
    with tqdm(total=len(paths), unit="image", disable=None, leave=False) as progress:
        for start in range(0, len(paths), _FILES_AT_ONCE):
            read, images, skipped = reader.files(some := paths[start : start + _FILES_AT_ONCE])
            reasons += skipped
            if images:
                ids = site_ids[start + np.flatnonzero([path in read for path in some])] if model.sites else None
                yield read, Answers.of(model, dataclasses.replace(images, sites=ids))
            progress.update(len(read) + len(skipped))
    report_skipped(reasons, len(paths))


def report_skipped(reasons: Sequence[str], files: int) -> None:
    """Warns of the files that could not be read, or raises if that was all of them."""
    if len(reasons) == files:
        raise InputError(image_files.describe_skipped(reasons))
    if reasons:
        warnings.warn(image_files.describe_skipped(reasons), stacklevel=2)
