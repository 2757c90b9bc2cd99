"""Finds the source that a dataset's name or path stands for."""

from pathlib import Path

from ivvae_tf.data import dsprites, mnist, tfds
from ivvae_tf.data.dataset import Dataset
from ivvae_tf.errors import InputError, check_choice

NAMES = ("mnist_sample", "mnist", "fashion_mnist", "dsprites")


def load(dataset: str | Path, data_dir: str | Path | None = None) -> Dataset:
    """Loads a dataset with the paper's splits.

    Args:
        dataset: one of `NAMES`, a folder with the four IDX files of MNIST or Fashion-MNIST, or a dSprites npz.
        data_dir: where TensorFlow Datasets keeps its data.
    """
    if dataset == "mnist_sample":
        return mnist.from_sample()
    if dataset == "dsprites":
        return dsprites.from_tfds(tfds.prepared("dsprites", data_dir))
    if isinstance(dataset, str) and dataset in NAMES:
        return mnist.from_tfds(tfds.prepared(dataset, data_dir))
    path = Path(dataset).expanduser()
    if path.is_dir():
        return mnist.from_idx_folder(path)
    if path.is_file():
        return dsprites.from_npz(path)
    if len(path.parts) == 1 and not path.suffix:
        check_choice("dataset, and no such folder:", str(dataset), NAMES)
    raise InputError(f"The dataset {path} does not exist. Give one of {', '.join(NAMES)}, an IDX folder or an npz.")
