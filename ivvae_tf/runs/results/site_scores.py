"""What a run's `metrics.json` says of its sites, and of the images that lie far from every label."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf import metrics
from ivvae_tf.core import text
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import head_key
from ivvae_tf.data import split_names
from ivvae_tf.data.sources import folders
from ivvae_tf.data.tables import table_columns, table_files
from ivvae_tf.metrics.classification import share_told
from ivvae_tf.runs.config import Config
from ivvae_tf.runs.request import options_of
from ivvae_tf.runs.results.survey import Survey

_MOST_VALUES = 50
# A site shows in the features, so neighbours share it far more often than chance would have it. It is not the class.
_LEAST_AGREEMENT, _MOST_CLASS = 0.5, 0.6


def compute(survey: Survey, stored: Config) -> dict[str, Any]:
    """`stored` are the settings in the run's folder, which also name the tables that were given in memory."""
    return (_of_sites(survey) if survey.model.sites else {}) | (
        {"far_from_labels": _of_far(survey, stored)} if survey.far.any() else {}
    )


def _of_sites(survey: Survey) -> dict[str, Any]:
    sites, learnt = survey.column(lambda split: split.sites, ""), survey.images.learnt_labels
    found: dict[str, Any] = {}
    for name in dict.fromkeys([*survey.model.sites, *sorted(set(sites) - {""})]):
        labels = int((learnt[sites == name] >= 0).any(1).sum())
        found[name] = {"images": int(np.sum(sites == name)), "labels": labels} | _errors(survey, sites == name)
    ids = np.where(sites == "", -1, pd.factorize(sites)[0])
    return {
        "sites": found,
        "site_reliance": max(share_told(classes, ids) for classes in survey.answers.classes.T),
        "site_confounding": max(share_told(labels, ids) for labels in learnt.T),
    }


def _errors(survey: Survey, is_among: np.ndarray) -> dict[str, Any]:
    """On the test labels among those images. The plain `error` is the mean over heads."""
    rows, found, errors = is_among & (survey.split_of == "test"), dict[str, Any](), []
    labels, answers = survey.images.labels[rows], survey.answers.classes[rows]
    for head, true, predicted, learnt in zip(
        survey.model.latents.heads, labels.T, answers.T, survey.images.learnt_labels.T, strict=True
    ):
        if (true >= 0).any() and (learnt >= 0).any():
            errors.append(metrics.error(true, predicted))
            found[head_key("error", head)] = errors[-1]
            found[head_key("error_interval", head)] = list(metrics.error_interval(true, predicted))
    return (
        found | {"test_labels": int((labels >= 0).any(1).sum())} | ({"error": float(np.mean(errors))} if errors else {})
    )


def _of_far(survey: Survey, stored: Config) -> dict[str, Any]:
    return {
        "share": float(survey.far.mean()),
        "far": _errors(survey, survey.far),
        "near": _errors(survey, ~survey.far),
        "likely_site": None if survey.model.sites else _likely_site(survey, stored),
    }


def _likely_site(survey: Survey, stored: Config) -> str | None:
    """The flag for the column or the level of folders that looks most like the images' site, if one does."""
    graph, agreements = survey.images.learner.space.graph, {}
    edges = graph.averaging.nonzero()
    for flag, values in _candidates(survey, stored):
        ids, names = pd.factorize(values.mask(values == ""))
        if 2 <= len(names) <= _MOST_VALUES and np.mean(ids[graph.rows] >= 0) > 0.5:
            first, second = (ids[graph.rows][ends] for ends in edges)
            is_known = (first >= 0) & (second >= 0)
            chance = np.sum((np.bincount(ids[ids >= 0]) / np.sum(ids >= 0)) ** 2)
            if is_known.any() and max(share_told(ids, classes) for classes in survey.classes.T) < _MOST_CLASS:
                agreements[flag] = (np.mean((first == second)[is_known]) - chance) / (1 - chance)
    best = max(agreements, key=agreements.__getitem__, default=None)
    return best if best and agreements[best] > _LEAST_AGREEMENT else None


def _candidates(survey: Survey, stored: Config) -> Iterator[tuple[str, pd.Series]]:
    paths, folder = pd.Series(survey.images.paths), survey.experiment.dataset.folder
    if folder is None:
        return
    for level in range(int(paths.str.count("/").max())):
        names = paths.map(lambda path, level=level: "".join(path.split("/")[:-1][level : level + 1]))
        roles = {name: split_names.role_of(name) for name in set(names)}
        yield f"--site_level={level + 1}", names.where(names.map(roles).isna(), "")
    # A hint is not worth a failure, and the tables may have moved since the run.
    with contextlib.suppress(InputError, OSError):
        options = options_of(stored, False, {})
        contents = folders.Contents.of(folder, options)
        for source in (table for table in contents.tables if isinstance(table, Path)):
            table = table_columns.of_grid(table_files.read(source, options.sheet), None, contents.index.has)
            rows = [
                contents.index.rows_of(cell, contents.index.subfolder(source)) for cell in table.column(table.files)
            ]
            named = [contents.index.paths[own[0]] if len(own) == 1 else "" for own in rows]
            for name, cells in zip(table.header, table.cells.T, strict=True):
                yield text.flag("site_column", name), paths.map(dict(zip(named, cells, strict=True))).fillna("")
