"""dSprites, or any part of it: from TensorFlow Datasets or from an npz in the official layout."""

from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.data import splits
from ivvae_tf.data.images.storage import BinaryImages
from ivvae_tf.data.records import Records

FACTORS = ("shape", "scale", "orientation", "x_position", "y_position")
_SHAPES = ("square", "ellipse", "heart")


def from_tfds(builder: Any) -> Records:
    bits = []
    factors = []
    for batch in builder.as_dataset("train", batch_size=4096).as_numpy_iterator():
        bits.append(_pack(batch["image"]))
        factors.append(np.stack([batch[f"label_{name}"] for name in FACTORS], 1))
    return _records(BinaryImages(np.concatenate(bits), batch["image"].shape[1:]), np.concatenate(factors))


def from_arrays(path: Path, images: np.ndarray, factors: np.ndarray) -> Records:
    if images.ndim != 3 or factors.shape != (len(images), 1 + len(FACTORS)) or not len(images):
        raise InputError(
            f"{path} must have imgs of shape [N, H, W] and latents_classes of shape [N, 6]; "
            f"it has {images.shape} and {factors.shape}."
        )
    # The first column is the colour, which never varies.
    return _records(BinaryImages(_pack(images), (*images.shape[1:], 1)), factors[:, 1:])


def _pack(images: np.ndarray) -> np.ndarray:
    white = images.max()
    bits = []
    # In chunks, because a comparison on all images at once would take another 3 GB.
    for chunk in np.array_split(images.reshape(len(images), -1), len(images) // 4096 + 1):
        is_set = chunk != 0
        if (is_set & (chunk != white)).any():
            raise InputError(f"dSprites pixels are black or white; found the values {np.unique(chunk)[:5]}.")
        bits.append(np.packbits(is_set, axis=1))
    return np.concatenate(bits)


def _records(images: BinaryImages, factors: np.ndarray) -> Records:
    value_names = {}
    ids = {}
    for name, column in zip(FACTORS, factors.T, strict=True):
        # A part of dSprites keeps the official indices, which then have gaps.
        values, ranks = np.unique(column, return_inverse=True)
        known_names = dict(enumerate(_SHAPES)) if name == "shape" else {}
        value_names[name] = [known_names.get(value, str(value)) for value in values]
        ids[name] = ranks.astype(np.int32)
    parts, order = splits.shuffled(len(images), (10, 1, 1))
    return Records(value_names, ids, parts, arrays={"imgs": images}, preset="dsprites", order=order)
