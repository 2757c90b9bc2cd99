"""A folder of image files, labelled by its subfolders and by tables."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.data import sites
from ivvae_tf.data.findings import Findings, some
from ivvae_tf.data.images import image_files, listing
from ivvae_tf.data.layout import class_folders, file_labels, left_out, own_tables
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import Records
from ivvae_tf.data.split_names import IGNORED
from ivvae_tf.data.tables import factor_table, label_table, table_files
from ivvae_tf.data.tables.file_index import FileIndex


@dataclasses.dataclass(frozen=True)
class Contents:
    """A folder's images in `index`, what their folders say, and the `tables` of labels, given or `found` in it."""

    index: FileIndex
    layout: class_folders.Layout
    tables: Sequence[Path | pd.DataFrame]
    found: Sequence[Path]
    findings: Findings

    @classmethod
    def scan(cls, folder: Path, options: Options) -> "Contents":
        all_paths, others = listing.list_files(folder, image_files.is_image)
        findings = Findings()
        paths = left_out.kept_images(folder, all_paths, options, findings)
        others = left_out.without_excluded(others, options)
        if not options.class_folders:
            options = options.changed(class_folders=own_tables.level_of(folder, options))
        paths_without_sites, _ = sites.of_folders(paths, options.site_level)
        layout = class_folders.infer(paths_without_sites, options)
        tables, found = own_tables.find_tables(folder, others, any(layout.labels), options)
        _note_others(others, bool(tables), findings)
        index = FileIndex(folder, paths, sorted(set(all_paths) - set(paths)))
        return cls(index, layout, tables, found, findings)

    def records(self, options: Options) -> Records:
        given = file_labels.combined(self.index, self.layout, self.tables, self.found, options)
        given.findings.notices = self.findings.notices + given.findings.notices
        given.findings.warnings = self.findings.warnings + given.findings.warnings
        given = dataclasses.replace(given, measured=factor_table.read(self.index, given, options))
        return given.keep_files(given.parts != IGNORED)


def records(folder: Path, options: Options) -> Records:
    return Contents.scan(folder, options).records(options)


def from_frame(frame: pd.DataFrame, options: Options) -> Records:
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
    all_paths = sorted({Path(file).relative_to(folder).as_posix() for file in files if file})
    options = options.changed(class_folders="none", keep_masks=True)
    findings = Findings()
    paths = left_out.kept_images(folder, all_paths, options, findings)
    index = FileIndex(folder, paths, sorted(set(all_paths) - set(paths)))
    layout = class_folders.infer(paths, options)
    return Contents(index, layout, [frame, *options.labels], (), findings).records(options)


def _note_others(others: Sequence[str], has_tables: bool, findings: Findings) -> None:
    tables = [path for path in others if path.lower().endswith(table_files.SUFFIXES)]
    if tables and not has_tables:
        findings.notices.append(f"If {some(tables, 3)} holds labels, give it with --labels.")
    kinds = collections.Counter(Path(path).suffix.lower() for path in set(others) - set(tables))
    if kinds:
        endings = ", ".join(f"{suffix or 'no extension'} ({count:,})" for suffix, count in sorted(kinds.items())[:10])
        findings.notices.append(f"Other files are not images: {endings}.")
