"""MNIST and Fashion-MNIST: from TensorFlow Datasets, from their IDX files, or the sample in this package."""

import gzip
import math
import re
import zlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf import presets
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data.dataset import Dataset, Split, divide
from ivvae_tf.data.images.originals import ArrayOriginals

_UNSIGNED_BYTES = b"\0\0\x08"
# The two datasets have the same file names and sizes, so only their content tells them apart.
_FIRST_FASHION_LABELS = [9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9]


def from_tfds(builder: Any) -> Dataset:
    def read(split: str) -> Split:
        images, labels = builder.as_dataset(split, batch_size=-1, as_supervised=True)
        return _split(split, images.numpy(), labels.numpy())

    return _dataset(read("train"), read("test"), builder.name)


def from_sample() -> Dataset:
    with resources.files(__package__).joinpath("mnist_sample.npz").open("rb") as file, np.load(file) as arrays:
        train, validation, test = (
            _split(name, arrays[f"{name}_images"], arrays[f"{name}_labels"]) for name in ("train", "val", "test")
        )
    return Dataset(train, validation, test, {ONLY_HEAD: _numbered(10)}, "mnist_sample")


def is_idx_folder(folder: Path) -> bool:
    return any(folder.glob("*idx[13]-ubyte*"))


def from_idx_folder(folder: Path) -> Dataset:
    def read(prefix: str) -> Split:
        images, labels = _read_idx(folder, prefix, "images", 3), _read_idx(folder, prefix, "labels", 1)
        if len(images) != len(labels) or not len(images):
            raise InputError(f"The {prefix} files in {folder} hold {len(images)} images and {len(labels)} labels.")
        return _split("test" if prefix == "t10k" else prefix, images, labels)

    train = read("train")
    is_fashion = train.labels[: len(_FIRST_FASHION_LABELS)].tolist() == _FIRST_FASHION_LABELS
    return _dataset(train, read("t10k"), "fashion_mnist" if is_fashion else "mnist")


def _split(title: str, images: np.ndarray, labels: np.ndarray) -> Split:
    images = images.reshape(*images.shape[:3], 1)
    return Split(images, {ONLY_HEAD: labels.astype(np.int32)}, originals=ArrayOriginals.of(images, titles=[title]))


def _dataset(train: Split, test: Split, preset: str) -> Dataset:
    names = _numbered(max(train.labels.max(), test.labels.max()) + 1)
    if preset == "fashion_mnist":
        names = presets.load(preset, "paper")["model"]["classes"]
    train, validation = divide(train, (5, 1))
    return Dataset(train, validation, test, {ONLY_HEAD: names}, preset)


def _numbered(count: int) -> Sequence[str]:
    return [str(index) for index in range(count)]


def _read_idx(folder: Path, prefix: str, kind: str, rank: int) -> np.ndarray:
    # Unpacking tools and mirrors write both `-idx3-ubyte` and `.idx3-ubyte`.
    pattern = rf"{prefix}-{kind}[-.]idx{rank}-ubyte(\.gz)?"
    path = next(
        (file for file in sorted(folder.iterdir()) if re.fullmatch(pattern, file.name) and file.is_file()), None
    )
    if path is None:
        raise InputError(f"{folder} has no {prefix}-{kind}-idx{rank}-ubyte or .gz file. It needs all four IDX files.")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from error
    start = 4 + 4 * rank
    shape = [int.from_bytes(content[offset : offset + 4]) for offset in range(4, start, 4)]
    if content[:4] != _UNSIGNED_BYTES + bytes([rank]) or len(content) != start + math.prod(shape):
        raise InputError(f"{path} is cut short or is not an IDX file of {kind}. Download it again.")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
