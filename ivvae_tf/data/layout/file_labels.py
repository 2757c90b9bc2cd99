"""Adds up what the folders and the tables say of each file: its labels, its split, its group and its site."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data import sites, split_names
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.layout import own_tables
from ivvae_tf.data.layout.class_folders import Layout
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import Records
from ivvae_tf.data.split_names import IGNORED, TEST, TRAIN, UNLABELLED, VALIDATION
from ivvae_tf.data.tables import label_table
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
    may_lack = [options.allow_unlabelled or own_tables.is_of_page(source) for source in sources]
    for source in (source for source, is_lenient in zip(sources, may_lack, strict=True) if not is_lenient):
        for row in label_table.first_rows(source, options, index.has):
            index.file_of(row.file, row.place, index.subfolder(source))
    tables = label_table.read_all(sources, options, index.has, set(layout.labels))
    heads, paths, findings = head_names([table.columns for table in tables]), index.paths, Findings()
    labels = {head: [""] * len(paths) for head in heads.values() or [ONLY_HEAD]}
    parts, groups, cleared = layout.parts.copy(), {}, set()
    places = sites.of_folders(paths, options.site_level)[1]
    spellings = {name.casefold(): name for name in set(layout.labels)} if len(labels) == 1 else {}
    agreement, roles = _Agreement(paths), _roles_of(sources, any(layout.labels), options, findings)
    for position, (source, table) in enumerate(zip(sources, tables, strict=True)):
        beside, is_suggestions, gone = index.subfolder(source), table.is_suggestions, []
        agreement.correctable = 0 if position < len(found) else len(found)
        for row in table.rows:
            if may_lack[position] and row.file and not index.has(row.file, beside):
                gone.append(row.file)
                continue
            if (file := index.file_of(row.file, row.place, beside)) is None:
                continue
            part = roles[position] if row.part is None else row.part
            for column, label in row.labels.items():
                if label and part != UNLABELLED:
                    label = spellings.get(label.casefold(), label)
                    labels[heads[column]][file] = agreement.label(heads[column], file, label, row.place, position)
                elif not is_suggestions:
                    cleared.add(file)
            if part is not None:
                agreement.check("split", file, part, row.place)
                # A table called train.csv may well list a test folder too.
                if row.part is not None or part != TRAIN:
                    parts[file] = TRAIN if part == UNLABELLED else part
            if row.group:
                agreement.check("group", file, row.group, row.place)
                groups[file] = row.group
            if row.site:
                agreement.check("site", file, row.site.casefold(), row.place)
                places[file] = row.site
        findings.add(table.findings)
        if gone:
            findings.warnings.append(f"{table.source.name} names {counted(len(gone), 'missing file')}: {some(gone)}.")
        if table.columns and not table.classes and not may_lack[position]:
            findings.warnings.append(f"{table.source.name} holds no label.")
    if agreement.corrected:
        count, examples = counted(len(agreement.corrected), "label"), some(agreement.corrected, 3)
        findings.warnings.append(f"A later table corrects {count} of {found[0].name}: {examples}.")
    if count := (parts == IGNORED).sum():
        findings.notices.append(f"The table leaves out {counted(count, 'image')}.")
    if list(labels) == [ONLY_HEAD] and (any(layout.labels) or not heads):
        labels[ONLY_HEAD] = _with_folders(labels[ONLY_HEAD], cleared, layout, paths, findings)
    elif any(layout.labels):
        findings.notices.append("The table has several heads, so the folders are not read as classes.")
    known = {"groups": groups, "sites": sites.named(places, len(paths), options, findings)}
    return Records.of_labels(labels, parts, folder=index.folder, paths=paths, findings=findings, **known)


def head_names(columns_by_table: Sequence[Sequence[str]]) -> dict[str, str]:
    """The head of each label column. Head names become keys of serving signatures, which take only ASCII."""
    heads = {}
    for number, column in enumerate(dict.fromkeys(column for own in columns_by_table for column in own), 1):
        name = re.sub(r"[ .-]+", "_", column)
        heads[column] = name if re.fullmatch(r"[a-z]\w*", name, re.ASCII) else f"head{number}"
    return heads if any(columns[1:] for columns in columns_by_table) else dict.fromkeys(heads, ONLY_HEAD)


def _roles_of(sources: Sequence[Source], has_classes: bool, options: Options, findings: Findings) -> list[int | None]:
    """The split that each table is named after, as `x_test.csv` or `test/labels.csv` is."""
    files = [source.absolute() for source in sources if isinstance(source, Path)]
    roles: list[int | None] = []
    for source in sources:
        names = [source.name, source.stem] if isinstance(source, Path) else []
        if isinstance(source, Path) and len({file.parent for file in files if file.name == source.name}) > 1:
            names.append(source.absolute().parent.name)
        said = split_names.given(options.split_names)
        found = [said.get(name.casefold()) for name in names] + [split_names.role_of(name) for name in names[1:]]
        roles.append(next((role for role in found if role is not None), None))
    # With nothing else to learn from, a name such as test.csv says nothing of splits.
    if not has_classes and not {None, TRAIN} & set(roles):
        return [None] * len(roles)
    for source, role in zip(sources, roles, strict=True):
        if isinstance(source, Path) and role in (VALIDATION, TEST):
            findings.notices.append(
                f"{source} is the {split_names.NAMES[role]} split. If it is not: --split_names={source.stem}=train."
            )
    return [role if role in (TRAIN, VALIDATION, TEST, IGNORED) else None for role in roles]


class _Agreement:
    """Refuses rows that contradict earlier ones, but for the labels of the first tables that are `correctable`."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.correctable, self.corrected, self._paths = 0, list[str](), paths
        self._labels: dict[str, dict[int, tuple[str, str, int]]] = collections.defaultdict(dict)
        self._said: dict[str, dict[int, tuple[object, str]]] = collections.defaultdict(dict)
        self._spellings: dict[tuple[str, str], tuple[str, str]] = {}

    def label(self, head: str, file: int, label: str, place: str, table: int) -> str:
        first, first_place = self._spellings.setdefault((head, label.casefold()), (label, place))
        if first != label:
            raise _differ_in_case(f"{place} has the class {label!r} and {first_place} has {first!r}")
        earlier, earlier_place, earlier_table = self._labels[head].get(file, (label, place, table))
        if earlier != label and earlier_table >= self.correctable:
            raise InputError(
                f"{place} labels {self._paths[file]} as {label!r}, but {earlier_place} has it as {earlier!r}. Keep one."
            )
        self.corrected += [self._paths[file]] * (earlier != label)
        self._labels[head][file] = label, place, table
        return label

    def check(self, kind: str, file: int, value: object, place: str) -> None:
        earlier, earlier_place = self._said[kind].setdefault(file, (value, place))
        if earlier != value:
            raise InputError(f"{place} puts {self._paths[file]} in another {kind} than {earlier_place} does. Keep one.")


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
    added = sum(map(bool, layout.labels)) - len(in_both) - len(cleared)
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
    shared, differing = set(given) & sizes.keys(), sum(given[file] != layout.labels[file] for file in in_both)
    is_by_chance = all(map(str.isdigit, shared)) and 2 * differing > len(in_both) >= _MANY_ROWS
    if not in_both or (shared and not is_by_chance) or (len(set(given) - {""}) == 1 and len(sizes) > 1):
        return True
    pairs = collections.Counter((layout.labels[file], given[file]) for file in in_both)
    if added and all(count == sizes[folder] for (folder, _), count in pairs.items()):
        return True  # The table gives whole folders new names.
    stems = {re.sub(r"\d+", "", name) for name in sizes}
    is_serial = len(stems) == 1 and not re.fullmatch(r"(?i)((class|label|grade|type|level|c|n)\W?_?)?", min(stems))
    if added < len(in_both) or is_serial or len(sizes) == 1:
        return False
    raise InputError(
        f"The table gives {counted(differing, 'image')} another class than its folder's, such as "
        f"{given[in_both[0]]!r} in {layout.labels[in_both[0]]!r}. If the folders are classes too, and label the other "
        f"{added:,}, give --class_folders={layout.level}. If they are no classes, give --class_folders=none."
    )


def _accept(layout: Layout, findings: Findings) -> None:
    """Checks the class folders, now that they are known to count."""
    if layout.question:
        raise InputError(layout.question)
    findings.add(layout.findings)
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(layout.labels):
        if (first := spellings.setdefault(name.casefold(), name)) != name:
            raise _differ_in_case(f"There are class folders called {first!r} and {name!r}")
