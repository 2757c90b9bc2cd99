"""Infers from the shape of a folder tree which folders are splits, which are classes, and which only wrap others."""

import collections
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeAlias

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
# From the folders above a file, starting where the tree first branches, to its part and its nested class folders.
Rule: TypeAlias = Callable[[list[str]], tuple[int, list[str]]]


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


def infer(paths: Sequence[str], options: Options) -> Layout:
    sizes, asked = collections.Counter(path.rpartition("/")[0] for path in paths), options.class_folders
    unlabelled = _unlabelled(sizes, options)
    wrappers, top = _unwrapped(_tree(sizes, unlabelled))
    held = {name: set(_keys(_unwrapped(inner)[1])) for name, inner in top.items()}
    roles = {name: split_names.role_of(name, options.split_names) for name in top}
    splits = {name: role for name, role in roles.items() if role is not None and role != UNLABELLED}
    level = asked if asked in ("outer", "inner") else "inner" if _are_splits(splits, held, options) else "outer"
    findings = Findings()
    if level == "inner":
        rule = _by_split(top, splits, held, options, findings)
    else:
        rule = _by_class(top, splits, options, findings)
    places = {}
    for folder in sizes:
        names = folder.split("/") if folder else []
        is_inside = names[: len(wrappers)] == wrappers and names[len(wrappers) :][:1] and names[len(wrappers)] in top
        part, nested = rule(names[len(wrappers) :]) if is_inside else (TRAIN, [])
        has_labels = part != UNLABELLED and unlabelled.isdisjoint(names) and asked != "none"
        places[folder] = TRAIN if part == UNLABELLED else part, list(map(label_of, nested)) if has_labels else []
    labelled = sum(size for folder, size in sizes.items() if places[folder][1])
    # A lone folder with nearly all the images only holds them.
    if len(top) == 1 and level == "outer" and not asked and labelled > _LONE_CLASS_SHARE * len(paths):
        places = {folder: (part, []) for folder, (part, _) in places.items()}
    question = None
    if not asked:
        question = _question(top, splits, held) if level == "outer" else None
        question = question or _nested_question(places.values(), findings) or _vague_question(places.values(), options)
    if named := sorted(name for name in unlabelled if "unlabel" not in name.casefold()):
        findings.notices.append(
            f"The images in {some(named)} have no label. If that is a class: {role_flag(named[0], 'class')}."
        )
    depth = int(asked) if asked and asked.isdecimal() else None if asked == "deepest" else 1
    found = [places[path.rpartition("/")[0]] for path in paths]
    labels = ["".join(nested[:depth][-1:]) for _, nested in found]
    return Layout(np.array([part for part, _ in found]), labels, asked or level, bool(asked), question, findings)


def label_of(folder_name: str) -> str:
    return normal(os.fsencode(folder_name).decode(errors="replace")).strip()


def _unlabelled(folders: Iterable[str], options: Options) -> set[str]:
    """The names of the folders, at any depth, whose images have no label."""
    names = {name for folder in folders for name in folder.split("/")}
    found = {name for name in names if split_names.role_of(name, options.split_names) == UNLABELLED}
    # Beside `torn_label`, the folder `no_label` holds bottles without one.
    if any(re.search("label(?!l?ed)", name.casefold()) for name in names - found):
        said = split_names.given(options.split_names)
        return {name for name in found if name.casefold() in said or not re.search("labels?$", name.casefold())}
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


def _unwrapped(tree: Tree, classes: Collection[str] = ()) -> tuple[list[str], Tree]:
    """The folders that each hold just the next, and what the last of them holds. None of `classes` is a wrapper."""
    wrappers = []
    while len(tree) == 1:
        ((name, inner),) = tree.items()
        if not inner or name.casefold() in classes:
            break
        wrappers.append(name)
        tree = inner
    return wrappers, tree


def _keys(names: Iterable[str]) -> list[str]:
    return [name.casefold() for name in names]


def _are_splits(roles: dict[str, int], held: dict[str, set[str]], options: Options) -> bool:
    """A name alone is weak evidence, since a train is also a vehicle and `valid` may stand beside `invalid`."""
    plain_roles = {role for name, role in roles.items() if name.casefold() in split_names.PLAIN_NAMES}
    if len(plain_roles) > 1 or (len(set(roles.values())) > 1 and 2 * len(roles) >= len(held)):
        return True
    if split_names.given(options.split_names).keys() & set(_keys(roles)) or (roles and len(held) == 1):
        return True
    if any(_holds_siblings(name, held) for name in held):
        return True
    for name in roles:
        others = [other for other in held if other != name]
        if held[name] & set(_keys(others)) or any(len(held[name] & held[other]) > 1 for other in others):
            return True
    return False


def _holds_siblings(name: str, held: dict[str, set[str]]) -> bool:
    """Whether a folder repeats the class folders that stand beside it."""
    beside = set(_keys(held))
    return sum(other.casefold() in held[name] and not held[other] & beside for other in held) > 1


def _is_dataset(tree: Tree) -> bool:
    """Whether it holds several splits with the same class folders."""
    splits = [inner for name, inner in _unwrapped(tree)[1].items() if split_names.role_of(name) is not None]
    holders = collections.Counter(name for inner in splits for name in _keys(_unwrapped(inner)[1]))
    return sum(count > 1 for count in holders.values()) > 1


def _question(top: Tree, roles: dict[str, int], held: dict[str, set[str]]) -> str | None:
    """Asks which level holds the classes, where the tree allows two."""
    if whole := next((name for name, inner in top.items() if _is_dataset(inner)), None):
        return (
            f"The folder {whole!r} holds splits with class folders of their own. To read those, give that folder as "
            f"--dataset. With --class_folders=outer the classes are {some(top)}."
        )
    holders = collections.Counter(name for names in held.values() for name in names)
    inner = sorted(name for name, count in holders.items() if count > 1 and 2 * count >= len(top))
    if len(inner) < 2:
        inner = sorted(name for folder in roles if len(held[folder]) > 1 for name in held[folder])
    if len(inner) < 2 or _hold_splits(top):
        return None
    names = list(top)
    example = list_flag("split_names", [f"{names[0]}=train", f"{names[-1]}=test"])
    return (
        f"The folders can be read in two ways. With --class_folders=outer the classes are {some(top)}. "
        f"With --class_folders=inner they are {some(inner)}. If the outer folders are splits, say which is which, "
        f"as in {example}."
    )


def _nested_question(places: Iterable[tuple[int, list[str]]], findings: Findings) -> str | None:
    """Names the levels within the class folders. It asks if the splits repeat them, as patients would not."""
    parts: dict[tuple[str, ...], set[int]] = collections.defaultdict(set)
    for part, nested in places:
        parts[tuple(nested)].add(part)
    parts.pop((), None)
    levels, count = [], 0
    for depth in range(1, max(map(len, parts), default=0) + 1):
        names = sorted({nested[:depth][-1] for nested in parts})
        if len({nested[:depth] for nested in parts}) > count and len(names) > 1:
            levels.append(f"--class_folders={depth} gives {counted(len(names), 'class')}: {some(names)}.")
        count = len({nested[:depth] for nested in parts})
    if len(levels) < 2:
        return None
    if sum(len(nested) > 1 and len(own) > 1 for nested, own in parts.items()) > 1:
        return " ".join(["The class folders have levels, and each could be the classes.", *levels])
    findings.warnings.append(" ".join(["The first level of the folders is read as the classes.", *levels]))
    return None


def _vague_question(places: Iterable[tuple[int, list[str]]], options: Options) -> str | None:
    said = split_names.given(options.split_names)
    for name in (nested[0] for _, nested in places if nested):
        if re.fullmatch(_MAYBE_UNLABELLED, name) and name.casefold() not in said:
            return (
                f"The folder {name!r} can be read in two ways. If its images have no label yet: "
                f"{role_flag(name, 'unlabelled')}. If it is a class: {role_flag(name, 'class')}."
            )
    return None


def _hold_splits(top: Tree, entries: Sequence[str] = ()) -> bool:
    """Whether each class has its splits inside it."""
    roles = {split_names.role_of(name, entries) for inner in top.values() for name in inner}
    return len(roles) > 1 and None not in roles


def _by_class(top: Tree, roles: dict[str, int], options: Options, findings: Findings) -> Rule:
    if _hold_splits(top, options.split_names):
        return lambda names: (
            split_names.role_of("/".join(names[1:2]), options.split_names) or TRAIN,
            [names[0], *names[2:]],
        )
    for name in roles:
        if roles[name] == TEST and re.fullmatch(r"test(ing)?\d*", name.casefold()) and not options.class_folders:
            findings.warnings.append(
                f"The folder {name!r} is read as a class. If it is none: {role_flag(name, 'test')}."
            )
    return lambda names: (TRAIN, [] if re.fullmatch("labell?ed", names[0].casefold()) else names)


def _by_split(
    top: Tree, roles: dict[str, int], held: dict[str, set[str]], options: Options, findings: Findings
) -> Rule:
    splits = [name for name, role in roles.items() if role in (TRAIN, VALIDATION, TEST)] or list(top)
    in_splits = {name for split in splits for name in held[split]}
    # Class folders may stand beside a test folder, with no training folder around them.
    beside = [name for name in top if name not in roles] if in_splits & set(_keys(top.keys() - roles.keys())) else []
    beside = [name for name in beside if not _holds_siblings(name, held)]
    classes = {name for split in splits if len(held[split]) > 1 for name in held[split]} | set(_keys(beside))
    roles, depths = dict(roles), dict.fromkeys(beside, 0)
    for name in [name for name in top if name not in beside]:
        wrappers, inner = _unwrapped(top[name], classes)
        if name not in roles:
            roles[name] = _role_of_other(name, bool(classes & set(_keys(inner))), options, findings)
        if len(inner) > 1 or any(key in classes or class_names.twin(key, classes) for key in _keys(inner)):
            depths[name] = 1 + len(wrappers)
        elif inner and classes and roles[name] != UNLABELLED:
            lone = "/".join([name, *wrappers, *inner])
            findings.warnings.append(f"{lone!r} is none of the classes {some(sorted(classes))}, so it gives no label.")
    if not (depths or options.class_folders):
        findings.notices.append(
            f"The folders {some(top)} are read as splits. If they are classes: --class_folders=outer."
        )

    def rule(names: list[str]) -> tuple[int, list[str]]:
        return roles.get(names[0], TRAIN), names[depths.get(names[0], len(names)) :]

    return rule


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
