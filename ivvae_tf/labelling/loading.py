"""Reads a folder for labelling, as `train` will read it, and fits the probe that guides the labelling."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ivvae_tf import backbones
from ivvae_tf.config.extractors import configure_extractor
from ivvae_tf.config.resolve import resolve
from ivvae_tf.config.schema import IN_MEMORY
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.findings import DataWarning
from ivvae_tf.data.holdout import assign_splits
from ivvae_tf.data.images import image_files
from ivvae_tf.data.options import Options
from ivvae_tf.data.reading import read_images
from ivvae_tf.data.records import Records
from ivvae_tf.data.sources import folders, mnist, parquet
from ivvae_tf.data.split_names import TEST
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features import class_texts
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.features.pixel_features import pixel_features
from ivvae_tf.probe.probe import Probe


@dataclasses.dataclass(frozen=True)
class ProbeFitter:
    """Fits probes on all of a table's images. Without an `extractor` they see thumbnails."""

    table: ImageTable
    extractor: FeatureExtractor | None
    descriptions: Mapping[str, str]

    def __call__(self, labels: np.ndarray) -> Probe:
        """For labels [N, heads]. With a backbone each fit weights the views anew, as `train` would."""
        if self.extractor is None:
            return self._on_thumbnails.with_labels(labels)
        features = self.extractor(self.table.originals)
        return Probe.fit(features, self.table.replace(drawn_labels=labels), rows=slice(None))

    def name_scores(self, probe: Probe, classes: Iterable[Sequence[str]]) -> np.ndarray | None:
        """For one of its probes, the cosines [N, C] with each head's `classes`, if a backbone reads names."""
        if self.extractor is None or probe.table_features is None:
            return None
        extractor = self.extractor.replace(fusion=probe.fusion).with_classes(classes, self.descriptions)
        return extractor.name_scores(probe.table_features)

    @functools.cached_property
    def _on_thumbnails(self) -> Probe:
        table = self.table
        return Probe.from_features(pixel_features(table.images), table.labels, table.class_sizes, table.fold_groups)


def load_table(folder: Path, options: Options) -> tuple[ImageTable, Options]:
    """The folder's images in the order of their paths, and the options with which `train` reads them alike.

    The splits are those that the folder gives. An image that only stands in for validation goes back to training
    once it has a label, and a held-out one is tested on only then.
    """
    if mnist.is_idx_folder(folder) or parquet.with_images(folder):
        raise InputError(f"--dataset must be a folder of image files, and {folder} holds IDX or parquet files.")
    records, options = _read_records(folder, options.changed(allow_unlabelled=True))
    given = read_images(records, options)
    # Most of the later warnings are about having too few labels, which is why the user is here.
    for finding in given.info.findings.warnings:
        warnings.warn(finding, DataWarning, stacklevel=2)
    if given.info.skipped:
        warnings.warn(image_files.describe_skipped(given.info.skipped), DataWarning, stacklevel=2)
    table = assign_splits(given, options)
    table = table.take(np.argsort(table.names))
    return table.replace(split=given.split[np.argsort(given.names)]), options


def probe_fitter(
    table: ImageTable, options: Options, backbone: str = "auto", classes: Sequence[str] = ()
) -> ProbeFitter:
    """If the `classes` are named, "auto" adds the backbone that reads names to the one that photographs get."""
    # Fixed views spare the trial of that backbone.
    views = "auto" if len(classes) < 2 else "fixed"
    settings = {"dataset": IN_MEMORY, "model": {"backbone": backbone, "views": views}}
    # Held-out labels must not choose the backbone.
    as_in_training = table.replace(split=np.where(table.held_out, TEST, table.split)).sorted_by_split()
    config = resolve(settings | {"data": {"cache_dir": options.cache_dir}}, as_in_training)
    name = config.model.backbone
    if backbone == "auto" and (options.class_names or (len(classes) > 1 and name != "none")):
        name = backbones.DINOV2_AND_SIGLIP
    if name == "none" and options.class_names:
        raise class_texts.cannot_read_names(name)
    if name == "none":
        return ProbeFitter(table, None, {})
    extractor = configure_extractor(FeatureExtractor.load(name, config.model.backbone_size), config)
    # This refuses names that no backbone reads.
    extractor.with_classes([list(options.class_names)], options.class_names)
    return ProbeFitter(table, extractor, options.class_names)


def _read_records(folder: Path, options: Options) -> tuple[Records, Options]:
    """The records, and options that say whether the folders are classes, so that later labels cannot change it."""
    contents = folders.Contents.scan(folder, options)
    records = contents.records(options)
    layout = contents.layout
    folder_names = set(layout.labels) - {""}
    if folder_names or layout.is_chosen:
        classes = next(iter(records.value_names.values()))
        are_classes = layout.is_chosen or not folder_names.isdisjoint(classes)
        options = options.changed(class_folders=layout.level if are_classes else "none")
    return records, options
