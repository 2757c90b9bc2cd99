"""Recovers an old run's images, split and labels, of which it stored only a digest.

The old rules for folders and tables are gone. Today's readers give a few ways in which they may have read the data,
the run's own files narrow those down, and the digest tells which one is right.
"""

import contextlib
import dataclasses
import itertools
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import Dataset, loading
from ivvae_tf.data.assembly import Undivided
from ivvae_tf.data.findings import Findings
from ivvae_tf.data.images import image_files, pixel_ranges
from ivvae_tf.data.layout import class_folders, file_labels, left_out, own_tables
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import AUTO_PRESET, Records
from ivvae_tf.data.split_names import IGNORED, TEST, TRAIN
from ivvae_tf.data.tables import factor_table
from ivvae_tf.data.tables.file_index import FileIndex
from ivvae_tf.data.tables.table_files import PAGE_NAME
from ivvae_tf.runs import label_budget
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.memory import Memory
from ivvae_tf.runs.migrate import old_splits
from ivvae_tf.runs.migrate.old_settings import LABELLED_FILES
from ivvae_tf.runs.request import Request, options_of


@dataclasses.dataclass(frozen=True)
class _Written:
    """What the run's files say, as far as it came to write them."""

    classes: Mapping[str, Sequence[str]]
    pixel_range: Any
    paths: list[str] | None
    tested: list[str] | None
    labelled: list[str] | None

    @classmethod
    def of(cls, run: RunDir) -> "_Written":
        model, labelled = {}, None
        with contextlib.suppress(OSError, zipfile.BadZipFile, KeyError), zipfile.ZipFile(run.model_file) as archive:
            model = json.loads(archive.read("config.json"))["config"]
        with contextlib.suppress(OSError, ValueError, KeyError):
            labelled = json.loads((run.path / LABELLED_FILES).read_bytes())["files"]
        paths, tested = (_paths_in(file) for file in (run.predictions_file, run.test_predictions_file))
        return cls(dict(model.get("classes", ())), model.get("pixel_range"), paths, tested, labelled)


def recovered(run: RunDir, request: Request) -> Memory | None:
    """The request says where the data are now. If only the run's files vouch for the result, it is `unverified`."""
    config, record, written = run.read_config(), run.read_record(), _Written.of(run)
    places = {name: getattr(request.config.data, name) for name in ("data_dir", "cache_dir")}
    # The run's own tables, unless they have moved.
    tables = {name: getattr(request.options, name) for name in ("labels", "factors")}
    tables = {name: own for name, own in tables.items() if not all(map(_exists, getattr(config.data, name)))}
    options = options_of(config.changed(data=config.data.changed(**places)), True, {}).changed(**tables)
    likeliest = None
    for dataset in [request.source] if isinstance(request.source, Dataset) else _datasets(request, options, written):
        if dataset.digest == record["data_digest"]:
            inputs = request.inputs if _is_all(dataset, request, options, written) else None
            return Memory.of(dataset, label_budget.learnt(dataset, config), inputs)
        has_classes = all(list(dataset.value_names.get(head, own)) == own for head, own in written.classes.items())
        if not likeliest and has_classes and set(dataset.test.names("test")) == set(written.tested or ()):
            likeliest = dataset
    if likeliest is None:
        return None
    memory = Memory.of(likeliest, label_budget.learnt(likeliest, config), None)
    return Memory(memory.table, {**memory.facts, "unverified": True})


def _datasets(request: Request, options: Options, written: _Written) -> Iterator[Dataset]:
    folder, seen, paths = loading.folder_of(request.source, options), set(), None
    for records in _readings(folder, options, written) if folder else [loading.records_of(request.source, options)]:
        if paths is None:
            paths, found = records.paths, Undivided.of(records, options, pixel_ranges.restored(written.pixel_range))
        if len(found.records.paths) < len(paths):
            records = records.of_files(_among(paths, found.records.paths))
        if records.preset != AUTO_PRESET:
            yield found.dataset()
            return
        whole = dataclasses.replace(found.whole, factors=records.factors, measured=records.measured)
        givens, own = [records.parts], dataclasses.replace(found, records=records)
        if written.tested:
            is_tested = _among(whole.names("train"), written.tested)
            givens.append(np.where(is_tested, TEST, np.where(records.parts == TEST, TRAIN, records.parts)))
        for given, rule in itertools.product(givens, (old_splits.of_format_2, old_splits.of_format_1)):
            parts, reserved = rule(whole, given, records.groups, options.holdout)
            if (key := (parts.tobytes(), *(ids.tobytes() for ids in records.factors.values()))) not in seen:
                seen.add(key)
                is_made = not (records.parts == TEST).any()
                yield own.divided(dataclasses.replace(whole, reserved=reserved), parts, is_made, Findings())


def _readings(folder: Path, options: Options, written: _Written) -> Iterator[Records]:
    """Each way in which the old rules may have labelled the files and given them splits."""
    every = image_files.listed(folder)
    paths = left_out.without_excluded(every, options)
    if written.paths is not None:
        paths = sorted(set(written.paths) & set(every))
    if not paths:
        return
    index = FileIndex(folder, paths, sorted(set(every) - set(paths)))
    labelled = [file for cell in written.labelled or () for file in index.rows_of(cell)[:1]]
    had_label = [np.ones(len(paths), bool)] + [np.isin(range(len(paths)), labelled)] * bool(labelled)
    layouts = [class_folders.infer(paths, options.changed(class_folders=level)) for level in ("outer", "inner")]
    names = set(itertools.chain(*written.classes.values()))
    by_name = [[own for own in map(class_folders.label_of, path.split("/")[:-1]) if own in names] for path in paths]
    in_folders = [["".join(own[:1]) for own in by_name], *(layout.labels for layout in layouts), [""] * len(paths)]
    for table in _tables(index, options, written):
        measured = factor_table.read(index, table, options)
        all_parts = [np.where(table.parts == IGNORED, own.parts, table.parts) for own in layouts] + [table.parts * 0]
        heads = list(table.factors)
        for mask, folders, parts in itertools.product(had_label, in_folders[-1 if heads[1:] else 0 :], all_parts):
            spellings = {name.casefold(): name for name in set(folders)}
            labels = {
                head: [
                    (spellings.get(label.casefold(), label) if label else own) * bool(is_kept)
                    for label, own, is_kept in zip(table.labels(head), folders, mask, strict=True)
                ]
                for head in heads
            }
            with contextlib.suppress(InputError):
                given = Records.of_labels(labels, parts, folder=folder, paths=paths, groups=table.groups)
                yield dataclasses.replace(given, measured=measured)


def _tables(index: FileIndex, options: Options, written: _Written) -> Iterator[Records]:
    """What the tables alone say, with IGNORED for the split of a file that they give none."""
    count, folder = len(index.paths), index.folder
    blank = class_folders.Layout(np.full(count, IGNORED), [""] * count, "none", True, None, Findings())
    others = [file.relative_to(folder).as_posix() for file in folder.rglob("*.*") if file.suffix in (".csv", ".jsonl")]
    own = own_tables.of(folder, [path for path in others if path != PAGE_NAME], False, options)[1]
    lenient = options.changed(
        allow_unlabelled=True, no_label=() if options.literal_labels else ("None", "Null", "Nan", "NA")
    )
    for sources, columns in itertools.product(
        [options.labels or own, []], [options.label_columns, list(written.classes)]
    ):
        with contextlib.suppress(InputError):
            changes = {"label_columns": columns} | ({} if sources else {"split_column": None, "group_column": None})
            yield file_labels.combined(index, blank, sources, (), lenient.changed(**changes))


def _is_all(dataset: Dataset, request: Request, options: Options, written: _Written) -> bool:
    """Whether the request's inputs hold no file, label or table that the run did not have."""
    if not dataset.folder or not loading.folder_of(request.source, options):
        return True
    had, has = ({getattr(table, "name", "") for table in own.labels} for own in (options, request.options))
    has |= {PAGE_NAME} if (dataset.folder / PAGE_NAME).exists() else set()
    unaided = _datasets(request, options, dataclasses.replace(written, paths=None, tested=None, labelled=None))
    is_alike = had == has and options.chosen == request.options.chosen
    return is_alike and any(own.digest == dataset.digest for own in unaided)


def _paths_in(file: Path) -> list[str] | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return files.read_table(file)["path"].tolist()
    return None


def _among(names: Sequence[str], others: Sequence[str]) -> np.ndarray:
    known = set(others)
    return np.array([name in known for name in names], bool)


def _exists(path: str) -> bool:
    return Path(path).exists()
