"""MNIST and Fashion-MNIST: from TensorFlow Datasets, from their IDX files, or the sample in this package."""

import gzip
import math
import re
import zlib
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf import presets
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data import splits
from ivvae_tf.data.records import Records
from ivvae_tf.data.split_names import TEST

# Images [N, H, W] or [N, H, W, 1], and their labels [N].
Pair = tuple[np.ndarray, np.ndarray]

_UNSIGNED_BYTES = b"\0\0\x08"
# The two datasets have the same file names and sizes, so only their content tells them apart.
_FIRST_FASHION_LABELS = [9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9]


def from_tfds(builder: Any) -> Records:
    def read(split: str) -> Pair:
        images, labels = builder.as_dataset(split, batch_size=-1, as_supervised=True)
        return images.numpy(), labels.numpy()

    return _with_validation(read("train"), read("test"), builder.name)


def from_sample() -> Records:
    with resources.files(__package__).joinpath("mnist_sample.npz").open("rb") as file, np.load(file) as arrays:
        pairs = {name: (arrays[f"{name}_images"], arrays[f"{name}_labels"]) for name in ("train", "val", "test")}
    return _records(pairs, np.repeat(range(3), [len(labels) for _, labels in pairs.values()]), None, "mnist_sample")


def is_idx_folder(folder: Path) -> bool:
    return any(folder.glob("*idx[13]-ubyte*"))


def from_idx_folder(folder: Path) -> Records:
    def read(prefix: str) -> Pair:
        images = _read_idx(folder, prefix, "images", 3)
        labels = _read_idx(folder, prefix, "labels", 1)
        if len(images) != len(labels) or not len(images):
            raise InputError(f"The {prefix} files in {folder} hold {len(images)} images and {len(labels)} labels.")
        return images, labels

    train = read("train")
    is_fashion = train[1][: len(_FIRST_FASHION_LABELS)].tolist() == _FIRST_FASHION_LABELS
    return _with_validation(train, read("t10k"), "fashion_mnist" if is_fashion else "mnist")


def _with_validation(train: Pair, test: Pair, preset: str) -> Records:
    parts, order = splits.shuffled(len(train[1]), (5, 1))
    tested = len(order) + np.arange(len(test[1]))
    parts = np.append(parts, np.full(len(tested), TEST))
    order = np.append(order, tested)
    return _records({"train": train, "test": test}, parts, order, preset)


def _records(pairs: dict[str, Pair], parts: np.ndarray, order: np.ndarray | None, preset: str) -> Records:
    labels = np.concatenate([labels for _, labels in pairs.values()]).astype(np.int32)
    names = [str(index) for index in range(labels.max() + 1)]
    if preset == "fashion_mnist":
        names = presets.load(preset, "paper")["model"]["classes"]
    arrays = {title: images.reshape(*images.shape[:3], 1) for title, (images, _) in pairs.items()}
    return Records({ONLY_HEAD: names}, {ONLY_HEAD: labels}, parts, arrays=arrays, preset=preset, order=order)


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
