"""Adds up what the folders and the tables say of each file: its labels, its split, its group and its site."""

import collections
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data import class_names, sites, split_names
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.layout.class_folders import Layout
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import Records
from ivvae_tf.data.split_names import IGNORED, TEST, TRAIN, UNLABELLED, VALIDATION
from ivvae_tf.data.tables import label_table, page_table
from ivvae_tf.data.tables.file_index import FileIndex

Source = Path | pd.DataFrame

_MANY_ROWS = 10


def combined(
    index: FileIndex, layout: Layout, sources: Sequence[Source], found: Sequence[Path], options: Options
) -> Records:
    """`found` are those of the `sources` that nobody named, which the others may correct."""
    if not sources and (options.split_column or options.group_column or options.site_column):
        raise InputError(
            "--split_column, --group_column and --site_column name columns of a table. Give it with --labels."
        )
    for source in sources:
        if not _may_name_missing_files(source, options):
            for row in label_table.first_rows(source, options, index.has):
                index.file_of(row.file, row.place, index.subfolder(source))
    tables = label_table.read_all(sources, options, index.has, set(layout.labels))
    heads = head_names([table.columns for table in tables])
    has_class_folders = any(layout.labels)
    findings = Findings()
    table_splits = _splits_by_table_name(sources, has_class_folders, options, findings)

    merged = _MergedTables(index, layout, heads, options, findings)
    for position, source in enumerate(sources):
        merged.add(source, tables[position], table_splits[position], is_correctable=position < len(found))
    if merged.corrected:
        findings.warnings.append(
            f"A later table corrects {counted(len(merged.corrected), 'label')} of {found[0].name}: "
            f"{some(merged.corrected, 3)}."
        )
    ignored_count = (merged.parts == IGNORED).sum()
    if ignored_count:
        findings.notices.append(f"The table leaves out {counted(ignored_count, 'image')}.")

    labels = merged.labels
    if list(labels) == [ONLY_HEAD] and (has_class_folders or not heads):
        with_folders = _with_folders(labels[ONLY_HEAD], merged.cleared, layout, index.paths, findings)
        labels[ONLY_HEAD] = [merged.respelled.get(label, label) for label in with_folders]
    elif has_class_folders:
        findings.notices.append("The table has several heads, so the folders are not read as classes.")
    return Records.from_labels(
        labels,
        merged.parts,
        folder=index.folder,
        paths=index.paths,
        findings=findings,
        groups=merged.groups,
        sites=sites.named(merged.sites, len(index.paths), options, findings),
    )


def _may_name_missing_files(source: Source, options: Options) -> bool:
    return options.allow_unlabelled or page_table.is_edited_by_page(source)


def head_names(columns_by_table: Sequence[Sequence[str]]) -> dict[str, str]:
    """The head of each label column. Head names become keys of serving signatures, which take only ASCII."""
    columns = dict.fromkeys(itertools.chain(*columns_by_table))
    if all(len(table_columns) <= 1 for table_columns in columns_by_table):
        return dict.fromkeys(columns, ONLY_HEAD)
    heads = {}
    for number, column in enumerate(columns, 1):
        name = re.sub(r"[ .-]+", "_", column)
        heads[column] = name if re.fullmatch(r"[a-z]\w*", name, re.ASCII) else f"head{number}"
    return heads


def _splits_by_table_name(
    sources: Sequence[Source], has_classes: bool, options: Options, findings: Findings
) -> list[int | None]:
    """The split that each table is named after, as `x_test.csv` or `test/labels.csv` is."""
    files = [source.absolute() for source in sources if isinstance(source, Path)]
    roles = [_role_in_name(source, files, options) if isinstance(source, Path) else None for source in sources]
    # With nothing else to learn from, a name such as test.csv says nothing of splits.
    if not has_classes and not {None, TRAIN} & set(roles):
        return [None] * len(roles)
    for source, role in zip(sources, roles, strict=True):
        if isinstance(source, Path) and role in (VALIDATION, TEST):
            remedy = split_names.role_flag(source.stem, "train")
            findings.notices.append(f"{source} is the {split_names.NAMES[role]} split. If it is not: {remedy}.")
    return [role if role in (TRAIN, VALIDATION, TEST, IGNORED) else None for role in roles]


def _role_in_name(table: Path, all_tables: Sequence[Path], options: Options) -> int | None:
    names = [table.stem]
    # Tables of one name are told apart by their folders.
    if len({other.parent for other in all_tables if other.name == table.name}) > 1:
        names.append(table.absolute().parent.name)
    stated = split_names.given(options.split_names)
    roles = [stated.get(name.casefold()) for name in [table.name, *names]]
    roles += [split_names.role_of(name) for name in names]
    return next((role for role in roles if role is not None), None)


class _LabelOrigin(NamedTuple):
    """The row that gave a label, and whether later tables may overrule it."""

    place: str
    is_correctable: bool


class _MergedTables:
    """What the tables say of N files, added one table at a time. A row that contradicts an earlier one is refused.

    Attributes:
        labels: by head, each file's label or "", [N].
        parts: each file's split, [N].
        groups: by file, for those that have one.
        sites: likewise.
        cleared: the files that have a row with an empty label.
        corrected: the paths whose label in a data set's own table has been overruled.
        respelled: by class folder, the name in another letter case that the labelling page has given it.
    """

    def __init__(
        self, index: FileIndex, layout: Layout, heads: Mapping[str, str], options: Options, findings: Findings
    ) -> None:
        self.labels = {head: [""] * len(index.paths) for head in heads.values() or [ONLY_HEAD]}
        self.parts = layout.parts.copy()
        self.groups: dict[int, str] = {}
        _, self.sites = sites.of_folders(index.paths, options.site_level)
        self.cleared: set[int] = set()
        self.corrected: list[str] = []
        self.respelled: dict[str, str] = {}
        self._index = index
        self._layout = layout
        self._heads = heads
        self._options = options
        self._findings = findings
        self._folder_classes = {name.casefold(): name for name in set(layout.labels)} if len(self.labels) == 1 else {}
        self._label_origins: dict[tuple[str, int], _LabelOrigin] = {}
        self._first_spellings: dict[tuple[str, str], tuple[str, str]] = {}
        self._first_values: dict[tuple[str, int], tuple[object, str]] = {}

    def add(self, source: Source, table: label_table.Table, table_split: int | None, is_correctable: bool) -> None:
        subfolder = self._index.subfolder(source)
        may_name_missing_files = _may_name_missing_files(source, self._options)
        is_of_page = page_table.is_edited_by_page(source)
        empty_cells_clear = not table.is_suggestions
        missing = []
        for row in table.rows:
            if may_name_missing_files and row.file and not self._index.has(row.file, subfolder):
                missing.append(row.file)
                continue
            file = self._index.file_of(row.file, row.place, subfolder)
            if file is None:
                continue
            part = table_split if row.part is None else row.part
            for column, label in row.labels.items():
                if label and part != UNLABELLED:
                    self._set_label(self._heads[column], file, label, _LabelOrigin(row.place, is_correctable))
                    if is_of_page:
                        self._note_respelling(file, label)
                elif empty_cells_clear:
                    self.cleared.add(file)
            self._set_split_group_and_site(file, row, part)

        self._findings.add(table.findings)
        name = table.source.name
        if missing:
            self._findings.warnings.append(f"{name} names {counted(len(missing), 'missing file')}: {some(missing)}.")
        if table.columns and not table.classes and not may_name_missing_files:
            self._findings.warnings.append(f"{name} holds no label.")

    def _set_label(self, head: str, file: int, label: str, origin: _LabelOrigin) -> None:
        label = self._folder_classes.get(label.casefold(), label)
        spelling, spelling_place = self._first_spellings.setdefault((head, label.casefold()), (label, origin.place))
        if spelling != label:
            raise _differ_in_case(f"{origin.place} has the class {label!r} and {spelling_place} has {spelling!r}")
        earlier_label = self.labels[head][file]
        if earlier_label and earlier_label != label:
            path = self._index.paths[file]
            earlier = self._label_origins[head, file]
            if origin.is_correctable or not earlier.is_correctable:
                raise InputError(
                    f"{origin.place} labels {path} as {label!r}, but {earlier.place} has it as {earlier_label!r}. "
                    "Keep one."
                )
            self.corrected.append(path)
        self.labels[head][file] = label
        self._label_origins[head, file] = origin

    def _note_respelling(self, file: int, label: str) -> None:
        folder_class = self._layout.labels[file]
        if label != folder_class and label.casefold() == folder_class.casefold():
            self.respelled[folder_class] = label

    def _set_split_group_and_site(self, file: int, row: label_table.Row, part: int | None) -> None:
        if part is not None:
            self._check_agreement("split", file, part, row.place)
            # A table called train.csv may well list a test folder too.
            if row.part is not None or part != TRAIN:
                self.parts[file] = TRAIN if part == UNLABELLED else part
        if row.group:
            self._check_agreement("group", file, row.group, row.place)
            self.groups[file] = row.group
        if row.site:
            self._check_agreement("site", file, class_names.comparison_key(row.site), row.place)
            self.sites[file] = row.site

    def _check_agreement(self, kind: str, file: int, value: object, place: str) -> None:
        first_value, first_place = self._first_values.setdefault((kind, file), (value, place))
        if first_value != value:
            path = self._index.paths[file]
            raise InputError(f"{place} puts {path} in another {kind} than {first_place} does. Keep one.")


def _differ_in_case(finding: str) -> InputError:
    return InputError(f"{finding}, which differ only in letter case. Spell them alike, or rename one.")


def _with_folders(
    given: list[str], cleared: set[int], layout: Layout, paths: Sequence[str], findings: Findings
) -> list[str]:
    """The tables' labels, and the folders' for the other files."""
    cleared = {file for file in cleared if layout.labels[file] and not given[file]}
    in_both = [file for file, label in enumerate(given) if label and layout.labels[file]]
    if len(cleared) > max(_MANY_ROWS, len(in_both)):
        # That is a list of all files, to be filled in.
        findings.notices.append(
            f"The table has no label for {len(cleared):,} images in class folders, which keep theirs."
        )
        cleared = set()
    # How many labels only the folders give.
    added = len(layout.labels) - layout.labels.count("") - len(in_both) - len(cleared)
    if not (layout.is_chosen or _are_classes(given, in_both, added, layout)):
        findings.notices.append(
            f"The labels name none of the folders {some(sorted(set(layout.labels) - {''}))}, so those are not read as "
            f"classes. To add them as classes: --class_folders={layout.level}."
        )
        return given
    if added or not any(given):
        _accept(layout, findings)
    if added and any(given):
        findings.notices.append(
            f"Class folders label {counted(added, 'image')} that no table does. To use the tables alone: "
            "--class_folders=none."
        )
    corrected = [file for file in in_both if given[file] != layout.labels[file]]
    if corrected or cleared:
        findings.warnings.append(
            f"The table wins over the class folders: it corrects {counted(len(corrected), 'label')} and clears "
            f"{len(cleared):,}, of {some((paths[file] for file in [*corrected, *sorted(cleared)]), 3)}."
        )
    return [label or ("" if file in cleared else layout.labels[file]) for file, label in enumerate(given)]


def _are_classes(given: list[str], in_both: list[int], added: int, layout: Layout) -> bool:
    """Whether the folders are classes of the table's kind. It asks where the answer is open and would matter."""
    sizes = collections.Counter(filter(None, layout.labels))
    table_classes = set(given) - {""}
    shared = table_classes & sizes.keys()
    differing = sum(given[file] != layout.labels[file] for file in in_both)
    # Numbered folders and class ids can share names by chance.
    is_by_chance = all(map(str.isdigit, shared)) and len(in_both) >= _MANY_ROWS and 2 * differing > len(in_both)
    if not in_both or (shared and not is_by_chance):
        return True
    if len(table_classes) == 1 and len(sizes) > 1:
        return True
    pair_counts = collections.Counter((layout.labels[file], given[file]) for file in in_both)
    renames_whole_folders = all(count == sizes[folder] for (folder, _), count in pair_counts.items())
    if added and renames_whole_folders:
        return True
    if added < len(in_both) or len(sizes) == 1 or _are_numbered_batches(sizes):
        return False
    raise InputError(
        f"The table gives {counted(differing, 'image')} another class than its folder's, such as "
        f"{given[in_both[0]]!r} in {layout.labels[in_both[0]]!r}. If the folders are classes too, and label the other "
        f"{added:,}, give --class_folders={layout.level}. If they are no classes, give --class_folders=none."
    )


def _are_numbered_batches(folders: Iterable[str]) -> bool:
    """Whether the names differ only in a number, and are not those of numbered classes."""
    stems = {re.sub(r"\d+", "", name) for name in folders}
    return len(stems) == 1 and not re.fullmatch(r"(?i)((class|label|grade|type|level|c|n)\W?_?)?", min(stems))


def _accept(layout: Layout, findings: Findings) -> None:
    """Checks the class folders, now that they are known to count."""
    if layout.question:
        raise InputError(layout.question)
    findings.add(layout.findings)
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(layout.labels):
        first = spellings.setdefault(name.casefold(), name)
        if first != name:
            raise _differ_in_case(f"There are class folders called {first!r} and {name!r}")
