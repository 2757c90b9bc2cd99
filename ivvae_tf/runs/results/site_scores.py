"""Domain shift: what `metrics.json` says of a run's sites, and of the images that lie far from every label."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf import metrics
from ivvae_tf.analysis import audit, retrieval
from ivvae_tf.config.schema import Config
from ivvae_tf.core import text
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import Latents, head_key
from ivvae_tf.data import split_names
from ivvae_tf.data.sources import folders
from ivvae_tf.data.table import ImageTable
from ivvae_tf.data.tables import table_columns, table_files
from ivvae_tf.metrics.classification import share_told
from ivvae_tf.probe.probe import Probe
from ivvae_tf.runs.request import reading_options

_MAX_SITES = 50
# A site shows in the features, so neighbours share it far more often than chance would have it. It is not the class.
_MIN_NEIGHBOUR_AGREEMENT = 0.5
_MAX_CLASS_TOLD = 0.6


def site_scores(table: ImageTable, probe: Probe, latents: Latents, stored: Config) -> dict[str, Any]:
    """`stored` are the settings in the run's folder, which also name the tables that were given in memory."""
    scores = _scores_by_site(table, latents) if table.info.site_names else {}
    is_far = audit.far_from_labels(table, probe)
    if is_far.any():
        scores["far_from_labels"] = {
            "share": float(is_far.mean()),
            "far": _test_errors(table, latents, is_far),
            "near": _test_errors(table, latents, ~is_far),
            "likely_site": None if table.info.site_names else _likely_site_flag(table, probe, stored),
        }
    return scores


def _scores_by_site(table: ImageTable, latents: Latents) -> dict[str, Any]:
    sites = table.sites
    assert sites is not None
    is_learnt = table.learnable_labels.max(1) >= 0
    by_site = {}
    for name in dict.fromkeys([*table.info.site_names, *sorted(set(sites) - {""})]):
        is_there = sites == name
        counts = {"images": int(is_there.sum()), "labels": int(is_learnt[is_there].sum())}
        by_site[name] = counts | _test_errors(table, latents, is_there)
    site_ids = np.where(sites == "", -1, pd.factorize(sites)[0])
    return {
        "sites": by_site,
        "site_reliance": max(share_told(classes, site_ids) for classes in table.predicted.classes.T),
        "site_confounding": max(share_told(labels, site_ids) for labels in table.learnable_labels.T),
    }


def _test_errors(table: ImageTable, latents: Latents, is_among: np.ndarray) -> dict[str, Any]:
    """On the test labels among those images. The plain `error` is the mean over heads."""
    rows = is_among & table.is_test
    scores: dict[str, Any] = {}
    errors = []
    for index, head in enumerate(latents.heads):
        labels = table.labels[rows, index]
        predicted = table.predicted.classes[rows, index]
        if (labels >= 0).any() and table.is_taught[index]:
            errors.append(metrics.error(labels, predicted))
            scores[head_key("error", head)] = errors[-1]
            scores[head_key("error_interval", head)] = list(
                metrics.error_interval(labels, predicted, table.fold_groups[rows])
            )
    scores["test_labels"] = int((table.labels[rows] >= 0).any(1).sum())
    if errors:
        scores["error"] = float(np.mean(errors))
    return scores


def _likely_site_flag(table: ImageTable, probe: Probe, stored: Config) -> str | None:
    """The flag for the column or the level of folders that looks most like the images' site, if one does."""
    classes = retrieval.best_known_classes(table)
    best_flag = None
    best_agreement = _MIN_NEIGHBOUR_AGREEMENT
    for flag, values in _site_candidates(table, stored):
        ids, names = pd.factorize(values.mask(values == ""))
        if not 2 <= len(names) <= _MAX_SITES or max(share_told(ids, head) for head in classes.T) >= _MAX_CLASS_TOLD:
            continue
        agreement = _neighbour_agreement(probe, ids)
        if agreement > best_agreement:
            best_flag = flag
            best_agreement = agreement
    return best_flag


def _neighbour_agreement(probe: Probe, ids: np.ndarray) -> float:
    """Cohen's kappa of the `ids` [N] at the two ends of the graph's edges. It is 0 if most are unknown."""
    graph = probe.space.graph
    node_ids = ids[graph.rows]
    starts, ends = graph.averaging.nonzero()
    is_known = (node_ids[starts] >= 0) & (node_ids[ends] >= 0)
    if np.mean(node_ids >= 0) <= 0.5 or not is_known.any():
        return 0.0
    observed = np.mean((node_ids[starts] == node_ids[ends])[is_known])
    by_chance = np.sum((np.bincount(ids[ids >= 0]) / np.sum(ids >= 0)) ** 2)
    return (observed - by_chance) / (1 - by_chance)


def _site_candidates(table: ImageTable, stored: Config) -> Iterator[tuple[str, pd.Series]]:
    """Each level of the folders and each column of the tables, as a flag and its value for each image."""
    folder = table.info.folder
    if folder is None:
        return
    paths = pd.Series(table.names)
    parents = paths.str.split("/").str[:-1]
    for level in range(int(parents.str.len().max())):
        names = parents.str.get(level).fillna("")
        roles = {name: split_names.role_of(name) for name in set(names)}
        yield f"--site_level={level + 1}", names.where(names.map(roles).isna(), "")
    # A hint is not worth a failure, and the tables may have moved since the run.
    with contextlib.suppress(InputError, OSError):
        options = reading_options(stored, has_shape=False)
        contents = folders.Contents.scan(folder, options)
        for source in contents.tables:
            if isinstance(source, Path):
                yield from _table_columns(source, options.sheet, contents, paths)


def _table_columns(
    source: Path, sheet: str | None, contents: folders.Contents, paths: pd.Series
) -> Iterator[tuple[str, pd.Series]]:
    index = contents.index
    table = table_columns.parse_header(table_files.read(source, sheet), None, index.has)
    path_of_row = []
    for cell in table.column(table.files):
        matches = index.rows_of(cell, index.subfolder(source))
        path_of_row.append(index.paths[matches[0]] if len(matches) == 1 else "")
    for name, cells in zip(table.header, table.cells.T, strict=True):
        yield text.flag("site_column", name), paths.map(dict(zip(path_of_row, cells, strict=True))).fillna("")
