"""A folder of image files, labelled by its subfolders or by tables."""

import collections
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.data import assembly, class_names, file_labels, holdout
from ivvae_tf.data.dataset import Dataset, Split
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.images import cache, image_files, listing
from ivvae_tf.data.images.decoding import _examples, _nothing_read
from ivvae_tf.data.images.originals import FileOriginals
from ivvae_tf.data.images.shapes import choose_shape
from ivvae_tf.data.layout import class_folders as layout
from ivvae_tf.data.options import Options
from ivvae_tf.data.split_names import IGNORED
from ivvae_tf.data.tables import label_table, table_files

_SHAPE_EXAMPLES = 48
# Where the image folders of Hugging Face and of Roboflow keep their labels.
_OWN_TABLES = ("metadata.csv", "metadata.jsonl", "_classes.csv")


def load(folder: Path, options: Options) -> Dataset:
    paths, others = listing.of(folder, image_files.is_image)
    found, findings = layout.infer(paths, options), Findings()
    if not (options.labels or any(found.labels) or options.classes or options.allow_unlabelled):
        tables = [folder / path for path in others if path.rpartition("/")[2] in _OWN_TABLES]
        options = dataclasses.replace(options, labels=tables)
    _note_others(folder, others, options, findings)
    return _dataset(folder, paths, found, options, findings)


def from_frame(frame: pd.DataFrame, options: Options) -> Dataset:
    """The files that a DataFrame names, and no others. Their folders say nothing."""
    rows = list(label_table.read_all([frame, *options.labels], options)[0].rows)
    # Links are not followed, since they may lead all over the disk.
    files = [os.path.abspath(Path(row.file).expanduser()) if row.file else "" for row in rows]  # noqa: PTH100
    if not any(map(os.path.isfile, files)):
        raise InputError(
            f"The DataFrame names no file that exists{f', such as {files[0]}' if files else ''}. "
            "If its paths start from a folder, load that folder with labels=the DataFrame."
        )
    folder = Path(os.path.commonpath([Path(file).parent for file in files if file]))
    paths = sorted({Path(file).relative_to(folder).as_posix() for file in files if file})
    options = dataclasses.replace(options, labels=[frame, *options.labels], class_folders="none")
    return _dataset(folder, paths, layout.infer(paths, options), options, Findings())


def shape_of(folder: Path, paths: Sequence[str], options: Options) -> tuple[int, ...]:
    return tuple(options.image_shape or choose_shape(_examples(folder, paths)))


def _dataset(folder: Path, paths: list[str], found: layout.Layout, options: Options, findings: Findings) -> Dataset:
    if options.labels:
        given = file_labels.of_tables(folder, paths, found, options, findings)
    elif options.split_column or options.group_column:
        raise InputError("--split_column and --group_column name columns of a table. Give it with --labels.")
    else:
        given = file_labels.of_folders(found, findings)
    for head, labels in given.labels.items():
        class_names.check_count(head, len(set(labels) - {""}))
    rows = np.flatnonzero(given.parts != IGNORED)
    if len(rows) < len(paths):
        findings.notices.append(f"--split_names leaves out {counted(len(paths) - len(rows), 'image')}.")
    wanted = [paths[row] for row in rows]

    shape = shape_of(folder, wanted, options)
    decoded = cache.decoded(folder, wanted, shape, options.cache_dir)
    if pixel_range := decoded.survey.pixel_range():
        decoded = cache.decoded(folder, wanted, shape, options.cache_dir, pixel_range)
    is_read = decoded.formats != ""
    if not is_read.any():
        raise _nothing_read(folder, decoded.reasons)
    if decoded.paged:
        findings.warnings.append(
            f"Only the first page or frame is read of {counted(len(decoded.paged), 'file')}: {some(decoded.paged)}."
        )
    kept, files, digests = rows[is_read].tolist(), np.array(wanted, object)[is_read], decoded.digests[is_read]

    value_names, factors = {}, {}
    for head, labels in given.labels.items():
        value_names[head], factors[head] = class_names.numbered(head, [labels[row] for row in kept])
        if lost := {labels[row] for row in rows} - {"", *value_names[head]}:
            findings.warnings.append(f"No file of the class {some(sorted(lost))} can be read, so it is left out.")
    # Without its folder, since moving a file into a class folder is one way to label it.
    draws = holdout.draws_of_images(map(bytes, digests), lambda row: files[row].rpartition("/")[2])
    grouped = [place for place, row in enumerate(kept) if row in given.groups]
    draws[grouped] = holdout.draws_of(given.groups[kept[place]].encode(errors="replace") for place in grouped)
    whole = Split(decoded.images, factors, files, FileOriginals(folder.absolute(), files, digests, pixel_range))
    try:
        dataset = assembly.assemble(whole, given.parts[kept], draws, value_names, options, findings)
    except InputError as error:
        if not decoded.reasons:
            raise
        raise InputError(f"{error}\n{image_files.describe_skipped(decoded.reasons)}") from error
    _check_groups(dataset, {paths[row]: group for row, group in given.groups.items()}, findings)
    return dataclasses.replace(dataset, skipped=decoded.reasons, folder=folder.absolute(), pixel_range=pixel_range)


def _note_others(folder: Path, others: Sequence[str], options: Options, findings: Findings) -> None:
    used = {table.resolve() for table in options.labels if isinstance(table, Path)}
    tables = [path for path in others if path.lower().endswith(table_files.SUFFIXES)]
    if tables and not used:
        findings.notices.append(f"If {some(tables, 3)} holds labels, give it with --labels.")
    kinds = collections.Counter(Path(path).suffix.lower() for path in set(others) - set(tables))
    if kinds:
        endings = ", ".join(f"{suffix or 'no extension'} ({count:,})" for suffix, count in sorted(kinds.items())[:10])
        findings.notices.append(f"Other files are not images: {endings}.")


def _check_groups(dataset: Dataset, groups: Mapping[str, str], findings: Findings) -> None:
    if not groups:
        return
    trained, tested = (
        {groups[path] for path in np.asarray(split.paths)[split.labels >= 0] if path in groups}
        for split in (dataset.train, dataset.test)
    )
    findings.notices.append(
        f"Labels come from {counted(len(trained), 'group')} in training and {len(tested):,} in test."
    )
    if both := trained & tested:
        findings.warnings.append(
            f"Both training and test have labels from {counted(len(both), 'group')}: {some(sorted(both))}. "
            "That flatters the test scores."
        )
