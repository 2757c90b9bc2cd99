"""The images of a folder as labelling sees them: all splits together, with features and the side that each is on."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from ivvae_tf.backbones import features
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import split_names
from ivvae_tf.data.assembly import Undivided
from ivvae_tf.data.findings import DataWarning, some
from ivvae_tf.data.images import image_files, storage
from ivvae_tf.data.images.originals import Originals
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import Records
from ivvae_tf.data.sources import folders, mnist, parquet
from ivvae_tf.model import derived

_PIXEL_SIDE = 16


@dataclasses.dataclass(frozen=True)
class Pool:
    """N images of a `folder`, in the order of their `paths` [N].

    Attributes:
        options: how the folder was read, which `train` must repeat.
        features: [N, F], of the backbone or else of the pixels.
        labels: class ids [N, heads] as they were when the folder was read, with -1 for none.
        heads: the class names of each head.
        learnable: whether a label given to the image is learnt from; bool [N].
        measurable: whether the image is one to label for measuring the error; bool [N].
        reserved: whether a label that the image has is tested on; bool [N].
        sources: the `Originals` that hold each image, and its row there.
    """

    folder: Path
    options: Options
    paths: list[str]
    features: np.ndarray
    labels: np.ndarray
    heads: Mapping[str, Sequence[str]]
    learnable: np.ndarray
    measurable: np.ndarray
    reserved: np.ndarray
    sources: list[tuple[Originals, int]]

    @property
    def learnt_labels(self) -> np.ndarray:
        return np.where(self.learnable[:, None], self.labels, -1)


def load(folder: Path, options: Options, backbone: str = "auto", classes: Sequence[str] = ()) -> Pool:
    """Reads the folder as `train` will. `classes` are names that the user has given beforehand."""
    if mnist.is_idx_folder(folder) or parquet.with_images(folder):
        raise InputError(f"--dataset must be a folder of image files, and {folder} holds IDX or parquet files.")
    options, records = _settled(folder, options.changed(allow_unlabelled=True), classes)
    parts, dataset = (
        dict(zip(records.paths, records.parts.tolist(), strict=True)),
        Undivided.of(records, options).dataset(),
    )
    # Most of the other warnings are about having too few labels, which is why the user is here.
    for finding in records.findings.warnings:
        warnings.warn(finding, DataWarning, stacklevel=2)
    if dataset.skipped:
        warnings.warn(image_files.describe_skipped(dataset.skipped), DataWarning, stacklevel=2)
    splits = [split for split in dataset.splits.values() if len(split.images)]
    paths = np.concatenate([np.asarray(split.paths) for split in splits])
    order = np.argsort(paths)
    sources = [(split.at_own_size, row) for split in splits for row in range(len(split.images))]
    network, _, warning = derived.choose_backbone(dataset, dataset.preset, "tuned", {"backbone": backbone})
    if warning:
        warnings.warn(f"{warning} The choice of images suffers too.", stacklevel=2)
    found = [
        _of_pixels(split.images) if network is None else features.of(split.at_own_size, network, options.cache_dir)
        for split in splits
    ]
    heads = dataset.head_factors(())
    labels = [np.stack([split.factors[factor] for factor in heads.values()], 1) for split in splits]
    reserved = np.concatenate([np.asarray(split.reserved) for split in splits])[order]
    is_training = np.array([parts[path] == split_names.TRAIN for path in paths[order]])
    return Pool(
        folder.absolute(),
        options,
        paths[order].tolist(),
        np.concatenate(found)[order],
        np.concatenate(labels)[order],
        {head: dataset.value_names[factor] for head, factor in heads.items()},
        is_training & ~reserved,
        # The images of an unlabelled test folder may be of another kind than those that are held out.
        reserved & is_training if (reserved & is_training).any() else reserved,
        reserved,
        [sources[row] for row in order],
    )


def _settled(folder: Path, options: Options, classes: Sequence[str]) -> tuple[Options, Records]:
    """The records, and options that say whether the folders are classes, so that later labels cannot change it."""
    contents = folders.Contents.of(folder, options)
    layout, names = contents.layout, set(contents.layout.labels) - {""}
    if (
        names
        and not layout.is_chosen
        and classes[1:]
        and {*map(str.casefold, names)}.isdisjoint(map(str.casefold, classes))
    ):
        warnings.warn(
            f"--classes names none of the folders {some(sorted(names))}, so those are not read as classes. "
            f"To read them so: --class_folders={layout.level}.",
            DataWarning,
            stacklevel=3,
        )
        return _settled(folder, options.changed(class_folders="none"), classes)
    records = contents.records(options)
    if names or layout.is_chosen:
        are_classes = layout.is_chosen or not names.isdisjoint(next(iter(records.value_names.values())))
        options = options.changed(class_folders=layout.level if are_classes else "none")
    return options, records


def _of_pixels(images: storage.Images) -> np.ndarray:
    """Each image as a thumbnail, flat: [N, F]. Averaging makes it tolerate a small shift."""
    small = [tf.image.resize(chunk, (_PIXEL_SIDE, _PIXEL_SIDE), "area") for chunk in storage.chunks(images)]
    return np.concatenate(small).reshape(len(images), -1) / 255
