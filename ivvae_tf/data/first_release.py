"""Reads and holds out as the first release did, so that the runs that it stored find their data unchanged.

It checks nothing: data that pass here are compared with the run's digest.
"""

import dataclasses
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data import assembly, class_names, file_labels
from ivvae_tf.data.dataset import Dataset, Split
from ivvae_tf.data.findings import Findings
from ivvae_tf.data.images import cache, listing
from ivvae_tf.data.images.originals import FileOriginals
from ivvae_tf.data.layout import class_folders as layout
from ivvae_tf.data.options import Options
from ivvae_tf.data.sources import folders
from ivvae_tf.data.split_names import PLAIN_NAMES, TEST, TRAIN, VALIDATION
from ivvae_tf.data.tables import table_columns, table_files
from ivvae_tf.data.tables.file_index import FileIndex

_SUFFIXES = r".*\.(png|jpe?g|jfif|webp|bmp|tiff?|gif|hei[cf]|avif|jxl|dng|cr2|nef|arw|dcm)"
_FORMATS = ("PNG", "JPEG", "MPO", "WEBP", "BMP", "TIFF", "GIF")
_UNLABELLED = {"unlabeled", "unlabelled"}


def load(folder: Path, options: Options) -> Dataset:
    paths = listing.of(folder, lambda _, name: bool(re.fullmatch(_SUFFIXES, name.lower(), re.DOTALL))).images
    parts, folder_labels = _layout(paths)
    labels = _table_labels(folder, paths, folder_labels, options) if options.labels else {ONLY_HEAD: folder_labels}
    numbered = {head: class_names.numbered(head, own) for head, own in labels.items()}
    decoded = cache.decoded(folder, paths, folders.shape_of(folder, paths, options), options.cache_dir)
    read = np.flatnonzero(decoded.formats != "")
    files, factors = np.array(paths, object)[read], {head: ids[read] for head, (_, ids) in numbered.items()}
    whole = Split(decoded.images, factors, files, FileOriginals(folder.absolute(), files, decoded.digests[read]))
    kept = np.flatnonzero(np.isin(decoded.formats[read], _FORMATS))
    dataset = assemble(whole.take(kept), parts[read][kept], {head: own[0] for head, own in numbered.items()}, options)
    return dataclasses.replace(dataset, skipped=decoded.reasons, folder=folder.absolute())


def assemble(whole: Split, parts: np.ndarray, value_names: Mapping[str, Sequence[str]], options: Options) -> Dataset:
    """Holds out a share of each class, in the order of a hash of the files' names."""
    labels, parts = np.stack(list(whole.factors.values()), 1), parts.copy()
    is_labelled = labels.max(1) >= 0
    keys = np.random.default_rng(0).random(len(parts))
    if whole.paths is not None:
        keys = np.array([hashlib.sha256(os.fsencode(path)).digest()[:8] for path in whole.paths])
    order = np.argsort(keys, kind="stable")
    if is_labelled.any():
        parts[(parts == TEST) & ~is_labelled] = TRAIN
    if held_out := not (parts == TEST).any():
        candidates = order[(is_labelled & (parts == TRAIN))[order]]
        share = min(options.holdout, 5000 / max(len(candidates), 1))
        for class_id in np.unique(labels[candidates, 0]):
            rows = candidates[labels[candidates, 0] == class_id]
            parts[rows[: min(round(share * len(rows)), len(rows) - 1)]] = TEST
    whole = dataclasses.replace(whole, reserved=parts == TEST)
    for part in (TEST, VALIDATION):
        if not (parts == part).any():
            spare = order[(parts == TRAIN)[order]]
            unlabelled = spare[~is_labelled[spare]]
            parts[(unlabelled if len(unlabelled) else spare)[: min(max(len(spare) // 20, 1), 500)]] = part
    return assembly.divided(whole, parts, value_names, options, held_out, Findings())


def _layout(paths: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    above = [path.split("/")[:-1] for path in paths]
    tops = {names[0].casefold() for names in above if names} - _UNLABELLED
    splits = tops & PLAIN_NAMES.keys()
    has_splits = (
        len(splits) > 1 or splits == tops or any(names[1:] and names[0].casefold() in splits for names in above)
    )
    parts, labels = np.full(len(paths), TRAIN), []
    for row, names in enumerate(above):
        if has_splits and names and names[0].casefold() in splits:
            parts[row] = PLAIN_NAMES[names.pop(0).casefold()]
        labels.append(layout.label_of(names[0]) if names and _UNLABELLED.isdisjoint(map(str.casefold, names)) else "")
    return parts, labels


def _table_labels(
    folder: Path, paths: Sequence[str], folder_labels: list[str], options: Options
) -> dict[str, list[str]]:
    tables = [table_columns.of_grid(table_files.read(source), options.file_column) for source in options.labels]
    columns = [{table.header[i].casefold(): i for i in _label_columns(table, options)} for table in tables]
    heads, index = file_labels.head_names([list(own) for own in columns]), FileIndex(folder, paths)
    labels = {head: [""] * len(paths) for head in heads.values()}
    for table, own in zip(tables, columns, strict=True):
        for position, cells in enumerate(table.cells):
            if len(files := index.rows_of(cells[table.files])) != 1:
                raise InputError(f"{table.place(position)} names {cells[table.files]!r}, which is not one image.")
            for column, place in own.items():
                label = re.sub(r"^(-?\d+)[.,]0$", r"\1", " ".join(cells[place].split()))
                if label.casefold() not in ("", "-1", *_UNLABELLED):
                    labels[heads[column]][files[0]] = label
    # Suggestions that had been filled in added to the class folders. Any other table replaced them.
    if list(labels) == [ONLY_HEAD] and all(table.matching("predicted.*") for table in tables):
        given = set(labels[ONLY_HEAD]) - {""}
        if given & set(folder_labels) or not given:
            return {ONLY_HEAD: [label or own for label, own in zip(labels[ONLY_HEAD], folder_labels, strict=True)]}
    return labels


def _label_columns(table: table_columns.Columns, options: Options) -> list[int]:
    if options.label_columns:
        return [table.named(name) for name in options.label_columns]
    never = (table.files, *table.matching(table_columns.NEVER_LABELS))
    others = [index for index, name in enumerate(table.header) if name and index not in never]
    return next(filter(None, map(table.matching, table_columns.LABEL_HEADERS[:3])), others)
