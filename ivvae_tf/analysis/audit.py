"""The audit: all that a run knows about each of its images, from a table with predictions and a probe on it."""

from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.analysis.acquisition import acquire
from ivvae_tf.analysis.label_errors import Doubts, find_label_errors
from ivvae_tf.core.latents import Latents, head_key
from ivvae_tf.core.predictions import DECIMALS
from ivvae_tf.data.images import storage
from ivvae_tf.data.table import ImageTable, table_paths
from ivvae_tf.features.pixel_features import pixel_features
from ivvae_tf.probe.probe import Probe
from ivvae_tf.probe.space import FeatureSpace

_UNLABELLED_SAMPLE = 2000


def audit_probe(table: ImageTable) -> Probe:
    """A probe on the embeddings of all the images, whatever their split, with the labels that may be learnt from."""
    return Probe.from_features(table.predicted.embeddings, table.learnable_labels, table.class_sizes, table.fold_groups)


def label_errors(table: ImageTable, probe: Probe, head: int, count: int) -> Doubts:
    """The labels of one head that are likeliest to be wrong."""
    labels = table.user_labels[:, head]
    if table.features is not None:
        return find_label_errors(probe.space, labels, count, table.held_out, table.fold_groups)
    # The model's own code has memorised the labels, wrong ones too, so they are judged on label-free features.
    unlabelled = np.random.default_rng(0).permutation(np.flatnonzero(labels < 0))[:_UNLABELLED_SAMPLE]
    rows = np.union1d(np.flatnonzero(labels >= 0), unlabelled)
    space = FeatureSpace.build(pixel_features(storage.take(table.images, rows)))
    errors = find_label_errors(space, labels[rows], count, table.held_out[rows], table.fold_groups[rows])
    return errors._replace(rows=rows[errors.rows])


def rows_to_label(table: ImageTable, probe: Probe, count: int, among: np.ndarray | bool = True) -> np.ndarray:
    """The images most worth labelling, `among` those that are marked [N]."""
    return acquire(probe, table.learnable & among, count, sites=table.predicted.sites)


def far_from_labels(table: ImageTable, probe: Probe) -> np.ndarray:
    """Bool [N]: the images that lie far from every training label, if they are a sizeable part."""
    if table.features is None:
        # The model's own code has been fitted to the labels, and sets them apart from any other image.
        return np.zeros(len(table), bool)
    return probe.far_from_labels


def audit_frame(table: ImageTable, probe: Probe, latents: Latents) -> pd.DataFrame:
    """`Run.audit` documents it."""
    predicted = table.predicted
    columns: dict[str, Any] = {"path": table_paths(table.names), "split": table.split_names}
    for index, head in enumerate(latents.heads):
        names = np.array([*head.class_names, None], object)
        errors = label_errors(table, probe, index, len(table))
        doubt = np.full(len(table), np.nan)
        doubt[errors.rows] = errors.doubt
        columns[head_key("label", head)] = names[table.user_labels[:, index]]
        columns[head_key("class", head)] = names[predicted.classes[:, index]]
        columns[head_key("confidence", head)] = predicted.confidence[:, index].astype(float)
        columns[head_key("doubt", head)] = doubt
    columns["novelty"] = predicted.novelty.astype(float)
    columns["needs_review"] = predicted.needs_review
    columns["copy_group"] = np.nan if table.duplicates is None else table.duplicates
    columns["group"] = table.fold_groups
    columns["far_from_labels"] = far_from_labels(table, probe)
    if table.sites is not None and table.info.site_names:
        inferred = np.array(table.info.site_names, object)[predicted.sites]
        columns["site"] = np.where(table.sites != "", table.sites, inferred)
        columns["site_inferred"] = table.sites == ""
    return pd.DataFrame(columns).round(DECIMALS)
