"""An npz file in the layout of Keras's datasets, of MedMNIST or of dSprites. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.data import split_names
from ivvae_tf.data.records import Records
from ivvae_tf.data.sources import arrays, dsprites


def records(path: Path) -> Records:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return _records(path, archive)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{path} is damaged or is not an npz file of plain arrays ({error}). --dataset takes a folder of images, "
            "a zip of one, or an npz; a table of labels goes in --labels."
        ) from error


def _records(path: Path, archive: Mapping[str, np.ndarray]) -> Records:
    keys = {key.lower(): key for key in archive}
    if {"imgs", "latents_classes"} <= keys.keys():
        return dsprites.from_arrays(path, archive["imgs"], archive["latents_classes"])
    groups = []
    for split, part in split_names.PLAIN_NAMES.items():
        for images_key, labels_key in ((f"x_{split}", f"y_{split}"), (f"{split}_images", f"{split}_labels")):
            if images_key in keys:
                images = archive[keys[images_key]]
                labels = archive[keys[labels_key]] if labels_key in keys else None
                groups.append(arrays.Group(f"{keys[images_key]} in {path}", split, part, images, labels))
    if not groups:
        raise InputError(f"{path} must have x_train, train_images or dSprites' imgs; it has {list(archive)}.")
    return arrays.of_groups(groups)
