"""Recovers the images, the split and the labels of a run of format 1 or 2, which stored only a digest of them.

The old rules for folders and tables are gone. Migration tries each plausible way in which they may have read the data,
narrowed down by the run's own files, and keeps the one whose digest matches.
"""

import contextlib
import dataclasses
import itertools
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ivvae_tf.config.label_budget import draw_labels
from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import Dataset, loading
from ivvae_tf.data.findings import Findings
from ivvae_tf.data.images import image_files, pixel_ranges
from ivvae_tf.data.layout import class_folders, file_labels, left_out, own_tables
from ivvae_tf.data.named_classes import name_clusters
from ivvae_tf.data.options import Options
from ivvae_tf.data.reading import read_images, with_records
from ivvae_tf.data.records import Records
from ivvae_tf.data.split_names import IGNORED, TEST, TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.data.tables import factor_table
from ivvae_tf.data.tables.file_index import FileIndex
from ivvae_tf.data.tables.table_files import PAGE_NAME
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.manifest import Manifest
from ivvae_tf.runs.migrate import old_splits
from ivvae_tf.runs.migrate.old_settings import LABELLED_FILES
from ivvae_tf.runs.request import Request, reading_options

# Changed data are still taken for the run's if this share of its test images are found as test images.
_MIN_TEST_IMAGES_FOUND = 0.5


@dataclasses.dataclass(frozen=True)
class _RunOutputs:
    """What the run's files say, as far as it came to write them."""

    classes: Mapping[str, Sequence[str]]
    pixel_range: Any
    paths: list[str] | None = None
    test_paths: list[str] | None = None
    labelled_paths: list[str] | None = None

    @classmethod
    def read(cls, run: RunDir) -> Self:
        model = {}
        with contextlib.suppress(OSError, zipfile.BadZipFile, KeyError), zipfile.ZipFile(run.model_file) as archive:
            model = json.loads(archive.read("config.json"))["config"]
        labelled = None
        with contextlib.suppress(OSError, ValueError, KeyError):
            labelled = json.loads((run.path / LABELLED_FILES).read_bytes())["files"]
        paths = _paths_in(run.predictions_file)
        test_paths = _paths_in(run.test_predictions_file)
        return cls(dict(model.get("classes", ())), model.get("pixel_range"), paths, test_paths, labelled)


def recover_manifest(run: RunDir, request: Request) -> Manifest | None:
    """The request says where the data are now. If only the run's files vouch for the result, it is `unverified`."""
    config = run.read_config()
    outputs = _RunOutputs.read(run)
    options = _old_options(run, request)
    is_loaded = isinstance(request.source, Dataset)
    likeliest = None
    best_agreement = _MIN_TEST_IMAGES_FOUND
    for table in [request.source.table] if is_loaded else _plausible_tables(request, options, outputs):
        if Dataset.from_table(table).digest == run.read_record()["data_digest"]:
            inputs_digest = request.inputs_digest if _holds_nothing_new(table, request, options, outputs) else None
            return Manifest.from_table(draw_labels(table, config), inputs_digest)
        agreement = _agreement(table, outputs)
        if agreement > best_agreement or (likeliest is None and agreement == best_agreement):
            likeliest = table
            best_agreement = agreement
    if likeliest is None:
        return None
    manifest = Manifest.from_table(draw_labels(likeliest, config))
    return Manifest(manifest.rows, {**manifest.facts, "unverified": True})


def _old_options(run: RunDir, request: Request) -> Options:
    """The run's own, with the request's tables in place of any that have moved."""
    config = run.read_config()
    data = config.data.changed(data_dir=request.config.data.data_dir, cache_dir=request.config.data.cache_dir)
    options = reading_options(config.changed(data=data))
    for name in ("labels", "factors"):
        if not all(Path(path).exists() for path in getattr(data, name)):
            options = options.changed(**{name: getattr(request.options, name)})
    return options


def _agreement(table: ImageTable, outputs: _RunOutputs) -> float:
    """The share of the run's test images that the table tests on, if it has the run's classes and tests on no other."""
    for head, names in outputs.classes.items():
        if list(table.info.value_names.get(head, names)) != names:
            return 0
    tested = set(table.names[table.is_test])
    if not outputs.test_paths or not tested <= set(outputs.test_paths):
        return 0
    return len(tested) / len(set(outputs.test_paths))


def _plausible_tables(request: Request, options: Options, outputs: _RunOutputs) -> Iterator[ImageTable]:
    folder = loading.folder_of(request.source, options)
    readings = _plausible_records(folder, options, outputs) if folder else [loading.records_of(request.source, options)]
    images = None
    tried = set()
    for records in readings:
        if images is None:
            images = read_images(records, options, pixel_ranges.restored(outputs.pixel_range))
        if not images.info.is_users_own:
            yield images
            return
        if len(images) < len(records.paths):
            records = records.keep_files(_is_among(records.paths, images.names))
        given = name_clusters(with_records(images, records), options)
        given = given.with_info(held_out=not given.is_test.any(), findings=Findings())
        for table in _plausible_splits(given, options, outputs):
            key = (table.split.tobytes(), *(ids.tobytes() for ids in table.factors.values()))
            if key not in tried:
                tried.add(key)
                yield table.sorted_by_split()


def _plausible_splits(given: ImageTable, options: Options, outputs: _RunOutputs) -> Iterator[ImageTable]:
    given_splits = [given.split]
    if outputs.test_paths:
        others = np.where(given.is_test, TRAIN, given.split)
        given_splits.append(np.where(_is_among(given.names, outputs.test_paths), TEST, others))
    for split, rule in itertools.product(given_splits, (old_splits.format_2_split, old_splits.format_1_split)):
        parts, held_out = rule(given.replace(split=split), options.holdout)
        yield given.replace(split=parts, held_out=held_out)


def _plausible_records(folder: Path, options: Options, outputs: _RunOutputs) -> Iterator[Records]:
    """Each way in which the old rules may have labelled the files and given them splits."""
    all_paths = image_files.listed(folder)
    paths = left_out.without_excluded(all_paths, options)
    if outputs.paths is not None:
        paths = sorted(set(outputs.paths) & set(all_paths))
    if not paths:
        return
    index = FileIndex(folder, paths, sorted(set(all_paths) - set(paths)))
    label_masks = [np.ones(len(paths), bool)]
    labelled_rows = [row for path in outputs.labelled_paths or () for row in index.rows_of(path)[:1]]
    if labelled_rows:
        label_masks.append(np.isin(range(len(paths)), labelled_rows))
    layouts = [class_folders.infer(paths, options.changed(class_folders=level)) for level in ("outer", "inner")]
    no_labels = [""] * len(paths)
    folder_labellings = [_folders_named_as_classes(paths, outputs), *(layout.labels for layout in layouts), no_labels]

    for table in _plausible_label_tables(index, options, outputs):
        measured = factor_table.read(index, table, options)
        splits = [np.where(table.parts == IGNORED, layout.parts, table.parts) for layout in layouts]
        splits.append(np.full_like(table.parts, TRAIN))
        # Folders never labelled several heads.
        labellings = [no_labels] if len(table.factors) > 1 else folder_labellings
        for has_label, folder_labels, split in itertools.product(label_masks, labellings, splits):
            labels = {head: _merge_labels(table.labels(head), folder_labels, has_label) for head in table.factors}
            with contextlib.suppress(InputError):
                records = Records.from_labels(labels, split, folder=folder, paths=paths, groups=table.groups)
                yield dataclasses.replace(records, measured=measured)


def _folders_named_as_classes(paths: Sequence[str], outputs: _RunOutputs) -> list[str]:
    """For each path, its outermost folder that has the name of one of the run's classes, or ""."""
    classes = set(itertools.chain(*outputs.classes.values()))
    labels = []
    for path in paths:
        folder_labels = map(class_folders.label_of, path.split("/")[:-1])
        labels.append(next((label for label in folder_labels if label in classes), ""))
    return labels


def _merge_labels(from_table: np.ndarray, from_folders: Sequence[str], has_label: np.ndarray) -> list[str]:
    """A table's label wins, in the spelling of the folders."""
    spellings = {name.casefold(): name for name in set(from_folders)}
    merged = []
    for table_label, folder_label, is_kept in zip(from_table, from_folders, has_label, strict=True):
        label = spellings.get(table_label.casefold(), table_label) if table_label else folder_label
        merged.append(label if is_kept else "")
    return merged


def _plausible_label_tables(index: FileIndex, options: Options, outputs: _RunOutputs) -> Iterator[Records]:
    """What the tables alone say, with IGNORED for the split of a file that they give none."""
    folder = index.folder
    count = len(index.paths)
    blank = class_folders.Layout(np.full(count, IGNORED), [""] * count, "none", True, None, Findings())
    tables = [file.relative_to(folder).as_posix() for file in folder.rglob("*.*") if file.suffix in (".csv", ".jsonl")]
    found = own_tables.find_tables(folder, [path for path in tables if path != PAGE_NAME], False, options)[1]
    no_label = () if options.literal_labels else ("None", "Null", "Nan", "NA")
    lenient = options.changed(allow_unlabelled=True, no_label=no_label)
    for sources in (options.labels or found, []):
        reading = lenient if sources else lenient.changed(split_column=None, group_column=None)
        for columns in (options.label_columns, list(outputs.classes)):
            with contextlib.suppress(InputError):
                yield file_labels.combined(index, blank, sources, (), reading.changed(label_columns=columns))


def _holds_nothing_new(table: ImageTable, request: Request, options: Options, outputs: _RunOutputs) -> bool:
    """Whether the request's inputs hold no file, label or table that the run did not have."""
    folder = table.info.folder
    if not folder or not loading.folder_of(request.source, options):
        return True
    tables_then = {getattr(source, "name", "") for source in options.labels}
    tables_now = {getattr(source, "name", "") for source in request.options.labels}
    if (folder / PAGE_NAME).exists():
        tables_now.add(PAGE_NAME)
    if tables_then != tables_now or options.chosen != request.options.chosen:
        return False
    digest = Dataset.from_table(table).digest
    unaided = _plausible_tables(request, options, _RunOutputs(outputs.classes, outputs.pixel_range))
    return any(Dataset.from_table(other).digest == digest for other in unaided)


def _paths_in(file: Path) -> list[str] | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return files.read_table(file)["path"].tolist()
    return None


def _is_among(names: Sequence[str] | np.ndarray, others: Sequence[str] | np.ndarray) -> np.ndarray:
    known = set(others)
    return np.array([name in known for name in names], bool)
