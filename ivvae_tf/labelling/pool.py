"""The images of a folder as labelling sees them: all splits together, with features and the side that each is on."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from ivvae_tf.backbones import features
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import split_names
from ivvae_tf.data.assembly import Undivided
from ivvae_tf.data.dataset import Split
from ivvae_tf.data.findings import DataWarning, some
from ivvae_tf.data.images import image_files, storage
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import Records
from ivvae_tf.data.sources import folders, mnist, parquet
from ivvae_tf.labelling.image_set import ImageSet
from ivvae_tf.linear.sites import SiteEffects
from ivvae_tf.linear.weighing import Weigher
from ivvae_tf.model import derived
from ivvae_tf.model.view_choice import Views

_PIXEL_SIDE = 16


@dataclasses.dataclass(frozen=True)
class Pool(ImageSet):
    """The images of a `folder`, with the labels that they had when it was read.

    Attributes:
        options: how the folder was read, which `train` must repeat.
        heads: the class names of each head.
        measurable: whether the image is one to label for measuring the error; bool [N].
        views: the backbone's, whose principal components lie side by side in `features`.
    """

    folder: Path
    options: Options
    heads: Mapping[str, Sequence[str]]
    measurable: np.ndarray
    views: Views | None

    def weighed(self, labels: np.ndarray) -> np.ndarray:
        """The features [N, F] as `train` will read them: of the views that labels [N, heads] favour, less any sites."""
        if self.views is None:
            return self.features
        points = self.features.reshape(len(self.features), len(self.views.backbone.offered), -1)
        # Only with sites do the labels have a say in how the views are prepared.
        weigher = self.views.weigher(points, self.sites, labels) if self.options.has_sites else self._weigher
        shares = weigher.shares(labels).tolist()
        mixed = np.hstack([points[:, view] * share**0.5 for view, share in enumerate(shares) if share])
        if not self.options.has_sites:
            return mixed
        return SiteEffects.of(mixed, self.sites, self.sites.max() + 1, labels).removed(mixed, self.sites)

    @functools.cached_property
    def _weigher(self) -> Weigher:
        assert self.views is not None
        points = self.features.reshape(len(self.features), len(self.views.backbone.offered), -1)
        return self.views.weigher(points, self.sites, self.labels)


def load(folder: Path, options: Options, backbone: str = "auto", classes: Sequence[str] = ()) -> Pool:
    """Reads the folder as `train` will. `classes` are names that the user has given beforehand."""
    if mnist.is_idx_folder(folder) or parquet.with_images(folder):
        raise InputError(f"--dataset must be a folder of image files, and {folder} holds IDX or parquet files.")
    options, records = _settled(folder, options.changed(allow_unlabelled=True), classes)
    dataset = Undivided.of(records, options).dataset()
    # Most of the other warnings are about having too few labels, which is why the user is here.
    for finding in records.findings.warnings:
        warnings.warn(finding, DataWarning, stacklevel=2)
    if dataset.skipped:
        warnings.warn(image_files.describe_skipped(dataset.skipped), DataWarning, stacklevel=2)
    splits, views = dataset.splits, None
    if network := derived.choose_backbone(dataset, dataset.preset, "tuned", {"backbone": backbone}).backbone:
        views = Views.of(network, dataset.train.at_own_size, np.zeros(0, int), options.cache_dir)
    found = np.concatenate([_features(split, views, options) for split in splits.values() if len(split.images)])
    heads = dataset.head_factors(())
    labels = [np.stack([split.factors[factor] for factor in heads.values()], 1) for split in splits.values()]
    images = ImageSet.of(splits, found.reshape(len(found), -1), np.concatenate(labels))
    part_of, order = dict(zip(records.paths, records.parts.tolist(), strict=True)), np.argsort(images.paths)
    # An image that only stands in for validation goes back to training once it has a label.
    is_training = np.array([part_of[path] == split_names.TRAIN for path in images.paths[order]])
    reserved = np.concatenate([np.asarray(split.reserved) for split in splits.values()])[order]
    return Pool(
        images.paths[order],
        images.features[order],
        images.labels[order],
        learnable=is_training & ~reserved,
        reserved=reserved,
        sources=[images.sources[row] for row in order],
        sites=np.concatenate([split.site_ids(dataset.site_names) for split in splits.values()])[order],
        folder=folder.absolute(),
        options=options,
        heads={head: dataset.value_names[factor] for head, factor in heads.items()},
        # The images of an unlabelled test folder may be of another kind than those that are held out.
        measurable=reserved & is_training if (reserved & is_training).any() else reserved,
        views=views,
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


def _features(split: Split, views: Views | None, options: Options) -> np.ndarray:
    """Each view's principal components [N, V, D]. Without a backbone, thumbnails, which tolerate a small shift."""
    if views:
        return features.of(split.at_own_size, views.backbone.widest(), options.cache_dir, views.points)
    small = [tf.image.resize(chunk, (_PIXEL_SIDE, _PIXEL_SIDE), "area") for chunk in storage.chunks(split.images)]
    return np.concatenate(small) / 255
