"""Gives each file its labels, its split and its group, from its folders and from tables."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.layout import class_folders as layout
from ivvae_tf.data.options import Options
from ivvae_tf.data.split_names import TRAIN, UNLABELLED
from ivvae_tf.data.tables import label_table
from ivvae_tf.data.tables.file_index import FileIndex

_MANY_ROWS = 10


@dataclasses.dataclass(frozen=True)
class FileLabels:
    """For N files: by head each one's label or "", its part [N], and by row the group of those that have one."""

    labels: dict[str, list[str]]
    parts: np.ndarray
    groups: dict[int, str]


def of_folders(found: layout.Layout, findings: Findings) -> FileLabels:
    _accept(found, findings)
    return FileLabels({ONLY_HEAD: found.labels}, found.parts, {})


def of_tables(
    folder: Path, paths: Sequence[str], found: layout.Layout, options: Options, findings: Findings
) -> FileLabels:
    index = FileIndex(folder, paths)

    def is_file(cell: str) -> bool:
        return bool(index.rows_of(cell))

    for source in options.labels:
        beside = _subfolder(source, folder)
        for row in label_table.first_rows(source, options, is_file):
            file_of(row.file, row.place, index.rows_of(row.file, beside), folder, paths)
    tables = label_table.read_all(options.labels, options, is_file, set(found.labels))
    heads = head_names([table.columns for table in tables])
    labels = {head: [""] * len(paths) for head in heads.values()} or {ONLY_HEAD: [""] * len(paths)}
    parts, groups, cleared = found.parts.copy(), {}, set()
    spellings = {name.casefold(): name for name in set(found.labels)} if len(labels) == 1 else {}
    agreement = _Agreement(paths)
    for source, table in zip(options.labels, tables, strict=True):
        beside, is_suggestions = _subfolder(source, folder), table.is_suggestions
        for row in table.rows:
            file = file_of(row.file, row.place, index.rows_of(row.file, beside), folder, paths)
            for column, label in row.labels.items():
                if label and row.part != UNLABELLED:
                    label = spellings.get(label.casefold(), label)
                    labels[heads[column]][file] = agreement.label(heads[column], file, label, row.place)
                elif not is_suggestions:
                    cleared.add(file)
            if row.part is not None:
                agreement.check("split", file, row.part, row.place)
                parts[file] = TRAIN if row.part == UNLABELLED else row.part
            if row.group:
                agreement.check("group", file, row.group, row.place)
                groups[file] = row.group
        findings.notices += table.findings.notices
        findings.warnings += table.findings.warnings
        if table.columns and not table.classes:
            findings.warnings.append(f"{table.source.name} holds no label.")
    if list(labels) == [ONLY_HEAD] and any(found.labels):
        if options.class_folders or not _pick_from_folders(tables, labels[ONLY_HEAD], found.labels):
            labels[ONLY_HEAD] = _with_folders(labels[ONLY_HEAD], cleared, found, options, findings)
        elif unused := sum(map(bool, found.labels)) - sum(map(bool, labels[ONLY_HEAD])):
            findings.warnings.append(
                f"The table only repeats some of the class folders' labels, so the other {unused:,} are not used. "
                f"To use them too: --class_folders={found.level}."
            )
    return FileLabels(labels, parts, groups)


def head_names(columns_by_table: Sequence[Sequence[str]]) -> dict[str, str]:
    """The head of each label column. Head names become keys of serving signatures, which take only ASCII."""
    heads = {}
    for number, column in enumerate(dict.fromkeys(column for own in columns_by_table for column in own), 1):
        name = re.sub(r"[ .-]+", "_", column)
        heads[column] = name if re.fullmatch(r"[a-z]\w*", name, re.ASCII) else f"head{number}"
    return heads if any(columns[1:] for columns in columns_by_table) else dict.fromkeys(heads, ONLY_HEAD)


class _Agreement:
    """Refuses rows that contradict earlier ones."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._said: dict[str, dict[int, tuple[object, str]]] = collections.defaultdict(dict)
        self._spellings: dict[tuple[str, str], tuple[str, str]] = {}

    def label(self, head: str, file: int, label: str, place: str) -> str:
        first, first_place = self._spellings.setdefault((head, label.casefold()), (label, place))
        if first != label:
            raise _differ_in_case(f"{place} has the class {label!r} and {first_place} has {first!r}")
        earlier, earlier_place = self._said[f"head {head}"].setdefault(file, (label, place))
        if earlier != label:
            raise InputError(
                f"{place} labels {self._paths[file]} as {label!r}, but {earlier_place} has it as {earlier!r}. Keep one."
            )
        return label

    def check(self, kind: str, file: int, value: object, place: str) -> None:
        earlier, earlier_place = self._said[kind].setdefault(file, (value, place))
        if earlier != value:
            raise InputError(f"{place} puts {self._paths[file]} in another {kind} than {earlier_place} does. Keep one.")


def _differ_in_case(finding: str) -> InputError:
    return InputError(f"{finding}, which differ only in letter case. Spell them alike, or rename one.")


def _accept(found: layout.Layout, findings: Findings) -> None:
    """Checks the class folders, now that they are known to count."""
    if found.question:
        raise InputError(found.question)
    findings.notices += found.findings.notices
    findings.warnings += found.findings.warnings
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(found.labels):
        if (first := spellings.setdefault(name.casefold(), name)) != name:
            raise _differ_in_case(f"There are class folders called {first!r} and {name!r}")


def _pick_from_folders(tables: Sequence[label_table.Table], given: list[str], in_folders: list[str]) -> bool:
    """Whether the tables say nothing new of any class, so that their only use is to choose which labels count."""
    return (
        not any(table.is_suggestions for table in tables)
        and set().union(*(table.classes for table in tables)) == set(in_folders) - {""}
        and all(label in ("", own) for label, own in zip(given, in_folders, strict=True))
    )


def _with_folders(
    given: list[str], cleared: set[int], found: layout.Layout, options: Options, findings: Findings
) -> list[str]:
    """The tables' labels, and the folders' for the other files if the folders are classes of the same kind."""
    classes, folders = set(given) - {""}, set(found.labels) - {""}
    in_both = [(label, own) for label, own in zip(given, found.labels, strict=True) if label and own]
    corrected = sum(label != own for label, own in in_both)
    added = sum(bool(own) and not given[file] and file not in cleared for file, own in enumerate(found.labels))
    keep = f"--class_folders={found.level}"
    if not options.class_folders:
        if in_both and classes.isdisjoint(folders) and len(classes) > 1:
            (findings.warnings if added and len(folders) > 1 else findings.notices).append(
                f"The labels name none of the folders {some(sorted(folders))}, so those are not read as classes. "
                f"To add them as classes: {keep}."
            )
            return given
        is_by_chance = all(name.isdigit() for name in classes & folders) and 2 * corrected > len(in_both) >= _MANY_ROWS
        if added and is_by_chance:
            raise InputError(
                f"The labels differ from the numbers of their folders for {corrected:,} of {len(in_both):,} images. "
                f"If they correct class folders, give {keep}. If the folders are no classes, give --class_folders=none."
            )
    if added:
        _accept(found, findings)
        findings.notices.append(
            f"Class folders label {counted(added, 'image')} that no table does. To use the tables alone: "
            "--class_folders=none."
        )
    removed = sum(bool(found.labels[file]) and not given[file] for file in cleared)
    if corrected or removed:
        findings.warnings.append(
            f"The table wins over the class folders: it corrects {counted(corrected, 'label')} and clears {removed:,}."
        )
    return [label or ("" if file in cleared else found.labels[file]) for file, label in enumerate(given)]


def _subfolder(source: Path | pd.DataFrame, folder: Path) -> str:
    """Where within the folder the table lies, or ""."""
    if isinstance(source, pd.DataFrame) or not source.parent.resolve().is_relative_to(folder.resolve()):
        return ""
    return "/".join(source.parent.resolve().relative_to(folder.resolve()).parts)


def file_of(cell: str, place: str, files: list[int], folder: Path, paths: Sequence[str]) -> int:
    """The one of `files` that a table's cell names, or an error that says why there is not one."""
    if not cell:
        raise InputError(f"{place} names no file. Fill it in, or delete the row.")
    if not files:
        raise InputError(f"{place} names {cell!r}, which is no image in {folder}. Correct or delete the row.")
    if files[1:]:
        fits = " and ".join(paths[file] for file in files[:2])
        raise InputError(f"{place} names {cell!r}, which fits both {fits}. Give its path within the folder.")
    return files[0]
