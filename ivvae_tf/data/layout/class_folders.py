"""Infers from the shape of a folder tree which folders are splits, which are classes, and which only wrap others."""

import collections
import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.text import list_flag, pattern_flag
from ivvae_tf.data import class_names, split_names
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.options import Options
from ivvae_tf.data.split_names import TEST, TRAIN, UNLABELLED, VALIDATION, role_flag
from ivvae_tf.data.tables.file_index import normal

_LONE_CLASS_SHARE = 0.9
_MAYBE_UNLABELLED = r"(?i)unknown|to[-_ ]?do|inbox"

Tree: TypeAlias = dict[str, "Tree"]


class _Place(NamedTuple):
    """What a folder's path says of its files: their split, and the class folders that they lie in, outermost first."""

    part: int
    class_folders: list[str]


# Takes the folders above a file, starting where the tree first branches.
Rule: TypeAlias = Callable[[list[str]], _Place]


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the folders say of N files.

    Attributes:
        parts: each file's split, [N].
        labels: the class folder that each file is in, or "".
        level: the value of `class_folders` that stands for this reading.
        is_chosen: whether the user has chosen it.
        question: if another reading is as plausible, the message to refuse with before the labels are used.
        findings: what to tell the user if the labels are used.
    """

    parts: np.ndarray
    labels: list[str]
    level: str
    is_chosen: bool
    question: str | None
    findings: Findings


@dataclasses.dataclass(frozen=True)
class _TopLevel:
    """The folders where the tree first branches.

    Attributes:
        wrappers: the folders above them, each of which holds just the next.
        tree: by name, what each holds.
        subfolders: by name, the names in lower case at which each branches in turn.
        splits: the split of each whose name stands for one.
    """

    wrappers: list[str]
    tree: Tree
    subfolders: dict[str, set[str]]
    splits: dict[str, int]

    def path_from_top(self, names: list[str]) -> list[str]:
        """The folders of a path from the top level on, or none if it does not pass through that level."""
        depth = len(self.wrappers)
        passes_through = names[:depth] == self.wrappers and len(names) > depth and names[depth] in self.tree
        return names[depth:] if passes_through else []


def infer(paths: Sequence[str], options: Options) -> Layout:
    """Reads the folders of N `paths` as splits and classes."""
    chosen_level = options.class_folders
    folder_of_file = [path.rpartition("/")[0] for path in paths]
    folders = list(dict.fromkeys(folder_of_file))
    unlabelled = _unlabelled_folders(folders, options)
    top = _find_top_level(_tree(folders, unlabelled), options)
    level = _class_level(top, options)

    findings = Findings()
    make_rule = _rule_for_split_folders if level == "inner" else _rule_for_class_folders
    rule = make_rule(top, options, findings)
    places = {folder: _place(folder, top, rule, unlabelled, options) for folder in folders}

    question = None
    if not chosen_level:
        labelled_count = sum(1 for folder in folder_of_file if places[folder].class_folders)
        # A lone folder with nearly all the images only holds them.
        if len(top.tree) == 1 and level == "outer" and labelled_count > _LONE_CLASS_SHARE * len(paths):
            places = {folder: _Place(place.part, []) for folder, place in places.items()}
        if level == "outer":
            question = _outer_or_inner_question(top)
        question = question or _depth_question(places.values(), findings)
        question = question or _class_or_unlabelled_question(places.values(), options)
    _note_unlabelled_folders(unlabelled, findings)

    parts = np.array([places[folder].part for folder in folder_of_file])
    labels = [_label(places[folder].class_folders, chosen_level) for folder in folder_of_file]
    return Layout(parts, labels, chosen_level or level, bool(chosen_level), question, findings)


def _find_top_level(tree: Tree, options: Options) -> _TopLevel:
    wrappers, top = _unwrap(tree)
    subfolders = {name: _subfolder_keys(inner) for name, inner in top.items()}
    splits = {}
    for name in top:
        role = split_names.role_of(name, options.split_names)
        if role is not None and role != UNLABELLED:
            splits[name] = role
    return _TopLevel(wrappers, top, subfolders, splits)


def _class_level(top: _TopLevel, options: Options) -> str:
    """The top folders are the classes for "outer", and are splits for "inner"."""
    if options.class_folders in ("outer", "inner"):
        return options.class_folders
    return "inner" if _are_splits(top, options) else "outer"


def _place(folder: str, top: _TopLevel, rule: Rule, unlabelled: set[str], options: Options) -> _Place:
    names = folder.split("/") if folder else []
    from_top = top.path_from_top(names)
    if not from_top:
        return _Place(TRAIN, [])
    part, class_folders = rule(from_top)
    if part == UNLABELLED:
        return _Place(TRAIN, [])
    if options.class_folders == "none" or not unlabelled.isdisjoint(names):
        return _Place(part, [])
    return _Place(part, [label_of(name) for name in class_folders])


def _label(class_folders: list[str], chosen_level: str | None) -> str:
    if not class_folders:
        return ""
    if chosen_level == "deepest":
        return class_folders[-1]
    depth = int(chosen_level) if chosen_level and chosen_level.isdecimal() else 1
    return class_folders[:depth][-1]


def _note_unlabelled_folders(unlabelled: Iterable[str], findings: Findings) -> None:
    names = sorted(name for name in unlabelled if "unlabel" not in name.casefold())
    if names:
        findings.notices.append(
            f"The images in {some(names)} have no label. If that is a class: {role_flag(names[0], 'class')}."
        )


def label_of(folder_name: str) -> str:
    return normal(os.fsencode(folder_name).decode(errors="replace")).strip()


def _unlabelled_folders(folders: Iterable[str], options: Options) -> set[str]:
    """The names of the folders, at any depth, whose images have no label."""
    names = {name for folder in folders for name in folder.split("/")}
    found = {name for name in names if split_names.role_of(name, options.split_names) == UNLABELLED}
    # Beside `torn_label`, the folder `no_label` holds bottles without one.
    if any(re.search("label(?!l?ed)", name.casefold()) for name in names - found):
        stated = split_names.given(options.split_names)
        return {name for name in found if name.casefold() in stated or not re.search("labels?$", name.casefold())}
    return found


def _tree(folders: Iterable[str], unlabelled: Collection[str]) -> Tree:
    """The folders that could be splits or classes."""
    tree: Tree = {}
    for folder in filter(None, folders):
        node = tree
        for name in folder.split("/"):
            if name in unlabelled:
                break
            node = node.setdefault(name, {})
    return tree


def _unwrap(tree: Tree, classes: Collection[str] = ()) -> tuple[list[str], Tree]:
    """The folders that each hold just the next, and what the last of them holds. None of `classes` is a wrapper."""
    wrappers = []
    while len(tree) == 1:
        ((name, inner),) = tree.items()
        if not inner or name.casefold() in classes:
            break
        wrappers.append(name)
        tree = inner
    return wrappers, tree


def _keys(names: Iterable[str]) -> set[str]:
    return {name.casefold() for name in names}


def _subfolder_keys(tree: Tree) -> set[str]:
    _, branches = _unwrap(tree)
    return _keys(branches)


def _are_splits(top: _TopLevel, options: Options) -> bool:
    """A name alone is weak evidence, since a train is also a vehicle and `valid` may stand beside `invalid`."""
    plainly_named = {role for name, role in top.splits.items() if name.casefold() in split_names.PLAIN_NAMES}
    if len(plainly_named) > 1:
        return True
    if len(set(top.splits.values())) > 1 and 2 * len(top.splits) >= len(top.tree):
        return True
    if _keys(top.splits) & split_names.given(options.split_names).keys():
        return True
    if top.splits and len(top.tree) == 1:
        return True
    if any(_repeats_its_siblings(name, top) for name in top.tree):
        return True
    for name in top.splits:
        inside = top.subfolders[name]
        others = [other for other in top.tree if other != name]
        if inside & _keys(others) or any(len(inside & top.subfolders[other]) > 1 for other in others):
            return True
    return False


def _repeats_its_siblings(name: str, top: _TopLevel) -> bool:
    """Whether a folder holds several of the class folders that stand beside it."""
    siblings = _keys(top.tree)
    inside = [other for other in top.tree if other.casefold() in top.subfolders[name]]
    class_folders = [other for other in inside if top.subfolders[other].isdisjoint(siblings)]
    return len(class_folders) > 1


def _is_dataset(tree: Tree) -> bool:
    """Whether it holds several splits with the same class folders."""
    split_counts: collections.Counter[str] = collections.Counter()
    _, branches = _unwrap(tree)
    for name, inner in branches.items():
        if split_names.role_of(name) is not None:
            split_counts.update(_subfolder_keys(inner))
    shared = [name for name, count in split_counts.items() if count > 1]
    return len(shared) > 1


def _outer_or_inner_question(top: _TopLevel) -> str | None:
    """Asks which level holds the classes, where the tree allows two."""
    outer = list(top.tree)
    for name in outer:
        if _is_dataset(top.tree[name]):
            return (
                f"The folder {name!r} holds splits with class folders of their own. To read those, give that folder "
                f"as --dataset. With --class_folders=outer the classes are {some(outer)}."
            )
    holder_counts = collections.Counter(itertools.chain(*top.subfolders.values()))
    inner = [name for name, count in holder_counts.items() if count > 1 and 2 * count >= len(outer)]
    if len(inner) < 2:
        inner = []
        for split in top.splits:
            if len(top.subfolders[split]) > 1:
                inner += top.subfolders[split]
    if len(inner) < 2 or _splits_lie_within_classes(top.tree):
        return None
    example = list_flag("split_names", [f"{outer[0]}=train", f"{outer[-1]}=test"])
    return (
        f"The folders can be read in two ways. With --class_folders=outer the classes are {some(outer)}. "
        f"With --class_folders=inner they are {some(sorted(inner))}. If the outer folders are splits, say which is "
        f"which, as in {example}."
    )


def _depth_question(places: Iterable[_Place], findings: Findings) -> str | None:
    """Names the levels within the class folders. It asks if the splits repeat them, as patients would not."""
    parts_by_path = collections.defaultdict(set)
    for place in places:
        if place.class_folders:
            parts_by_path[tuple(place.class_folders)].add(place.part)

    choices = []
    count_above = 0
    for depth in range(1, max(map(len, parts_by_path), default=0) + 1):
        paths = {path[:depth] for path in parts_by_path}
        names = sorted({path[-1] for path in paths})
        if len(paths) > count_above and len(names) > 1:
            choices.append(f"--class_folders={depth} gives {counted(len(names), 'class')}: {some(names)}.")
        count_above = len(paths)
    if len(choices) < 2:
        return None

    in_several_splits = [path for path, parts in parts_by_path.items() if len(path) > 1 and len(parts) > 1]
    if len(in_several_splits) > 1:
        return " ".join(["The class folders have levels, and each could be the classes.", *choices])
    findings.warnings.append(" ".join(["The first level of the folders is read as the classes.", *choices]))
    return None


def _class_or_unlabelled_question(places: Iterable[_Place], options: Options) -> str | None:
    stated = split_names.given(options.split_names)
    names = [place.class_folders[0] for place in places if place.class_folders]
    for name in names:
        if re.fullmatch(_MAYBE_UNLABELLED, name) and name.casefold() not in stated:
            return (
                f"The folder {name!r} can be read in two ways. If its images have no label yet: "
                f"{role_flag(name, 'unlabelled')}. If it is a class: {role_flag(name, 'class')}."
            )
    return None


def _splits_lie_within_classes(tree: Tree, stated_roles: Sequence[str] = ()) -> bool:
    roles = {split_names.role_of(name, stated_roles) for name in itertools.chain(*tree.values())}
    return len(roles) > 1 and None not in roles


def _rule_for_class_folders(top: _TopLevel, options: Options, findings: Findings) -> Rule:
    """For a tree whose top folders are the classes."""

    def class_then_split(names: list[str]) -> _Place:
        role = split_names.role_of(names[1], options.split_names) if len(names) > 1 else None
        return _Place(TRAIN if role is None else role, [names[0], *names[2:]])

    def class_alone(names: list[str]) -> _Place:
        is_class = names[0].casefold() not in ("labelled", "labeled")
        return _Place(TRAIN, names if is_class else [])

    if _splits_lie_within_classes(top.tree, options.split_names):
        return class_then_split
    for name, role in top.splits.items():
        if role == TEST and re.fullmatch(r"test(ing)?\d*", name.casefold()) and not options.class_folders:
            findings.warnings.append(
                f"The folder {name!r} is read as a class. If it is none: {role_flag(name, 'test')}."
            )
    return class_alone


def _rule_for_split_folders(top: _TopLevel, options: Options, findings: Findings) -> Rule:
    """For a tree whose top folders are splits, with the classes inside them."""
    splits = [name for name, role in top.splits.items() if role in (TRAIN, VALIDATION, TEST)] or list(top.tree)
    top_classes = _classes_beside_splits(top, splits)
    classes = _keys(top_classes)
    for split in splits:
        if len(top.subfolders[split]) > 1:
            classes |= top.subfolders[split]

    roles = dict(top.splits)
    # By top folder, how deep its class folders lie. One that has none is left out.
    class_depths = dict.fromkeys(top_classes, 0)
    for name in top.tree:
        if name in top_classes:
            continue
        wrappers, inner = _unwrap(top.tree[name], classes)
        holds_a_class = not classes.isdisjoint(_keys(inner))
        if name not in roles:
            roles[name] = _role_of_other(name, holds_a_class, options, findings)
        if len(inner) > 1 or holds_a_class or any(class_names.twin(key, classes) for key in _keys(inner)):
            class_depths[name] = 1 + len(wrappers)
        elif inner and classes and roles[name] != UNLABELLED:
            lone = "/".join([name, *wrappers, *inner])
            findings.warnings.append(f"{lone!r} is none of the classes {some(sorted(classes))}, so it gives no label.")
    if not class_depths and not options.class_folders:
        findings.notices.append(
            f"The folders {some(top.tree)} are read as splits. If they are classes: --class_folders=outer."
        )

    def split_then_class(names: list[str]) -> _Place:
        class_depth = class_depths.get(names[0], len(names))
        return _Place(roles.get(names[0], TRAIN), names[class_depth:])

    return split_then_class


def _classes_beside_splits(top: _TopLevel, splits: Sequence[str]) -> list[str]:
    """Class folders may stand beside a test folder, with no training folder around them."""
    others = [name for name in top.tree if name not in top.splits]
    if all(top.subfolders[split].isdisjoint(_keys(others)) for split in splits):
        return []
    return [name for name in others if not _repeats_its_siblings(name, top)]


def _role_of_other(name: str, holds_classes: bool, options: Options, findings: Findings) -> int:
    """For a folder beside the splits whose name says nothing."""
    if not holds_classes:
        findings.warnings.append(
            f"The folder {name!r} holds none of the class folders, so its images are trained on without labels. "
            f"To leave them out: {pattern_flag('exclude', name)}."
        )
        return UNLABELLED
    if options.class_folders or options.allow_unlabelled:
        return TRAIN
    raise InputError(
        f"The folder {name!r} holds the same class folders as those beside it. {split_names.how_to_say(name)}"
    )
