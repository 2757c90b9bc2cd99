"""Groups of related images, which show one object or scene and so share a split and a fold."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from ivvae_tf.core import text
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import storage
from ivvae_tf.data.related import components, scenes, stems


class Related(NamedTuple):
    """The related images of a set.

    Attributes:
        groups: a number [N] that images of one object or scene share, as duplicates do. They count from 0.
        notices: sentences that say what was grouped, and why.
    """

    groups: np.ndarray
    notices: list[str]


def find_related(
    thumbnails: storage.Images, duplicates: np.ndarray, names: Sequence[str], labels: np.ndarray
) -> Related:
    """Groups images by their pictures and their file names, whatever their order.

    Args:
        thumbnails: N images, uint8 [H, W, 1 or 3].
        duplicates: the numbers [N] of `find_duplicates`.
        names: the paths [N] within the data folder.
        labels: int [N, heads], with -1 for none.
    """
    notices = []
    name_stems = stems.find_stems(names, labels)
    by_names = merge_groups(duplicates, name_stems)
    if (name_stems != "").any():
        notices.append(_describe_stems(names, name_stems))
    groups = scenes.link_scenes(thumbnails, by_names, labels)
    if len(np.unique(groups)) < len(np.unique(by_names)):
        notices.append(_describe_scenes(groups, by_names))
    return Related(groups, notices)


def groups_by_pattern(names: Sequence[str], pattern: str) -> np.ndarray:
    """The group [N] that a regular expression finds in each name, or "" where it finds none.

    It is searched in the file's name, or in the whole path if it holds a slash. Its capture groups, or else the whole
    match, name the group.
    """
    flag = text.flag("group_pattern", pattern)
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"{flag} is not a regular expression: {error}. An example is '^(\\d+)_'.") from error
    searched = [str(name) if "/" in pattern else PurePosixPath(name).name for name in names]
    groups = [_name_group(expression.search(name)) for name in searched]
    if searched and not any(groups):
        raise InputError(
            f"{flag} matches no file, such as {min(searched)!r}. Write a pattern for the part that related files "
            "share. It is searched in the file's name, or in the path within the data folder if it holds a slash."
        )
    return np.array(groups, str)


def merge_groups(*columns: np.ndarray) -> np.ndarray:
    """A number [N] that images share if a chain of the groupings [N] links them. They count from 0.

    A grouping has numbers, or names with "" for none.
    """
    rows = np.arange(len(columns[0]))
    pairs = []
    for column in columns:
        numbers, values = pd.factorize(np.asarray(column))
        _, first_rows = np.unique(numbers, return_index=True)
        has_group = (values.astype(str) != "")[numbers]
        pairs.append(np.column_stack([rows, first_rows[numbers]])[has_group])
    return components.join_pairs(rows, np.concatenate(pairs))


def _name_group(match: re.Match[str] | None) -> str:
    if match is None:
        return ""
    captured = match.groups(default="")
    # No file's name holds a slash, so different captures never give one name.
    return "/".join(captured) if any(captured) else match[0]


def _describe_stems(names: Sequence[str], name_stems: np.ndarray) -> str:
    shared = name_stems[name_stems != ""]
    stem = min(shared)
    example = min(PurePosixPath(name).name for name in np.asarray(names)[name_stems == stem])
    return (
        f"The names of {len(shared):,} files start with one of {len(set(shared)):,} stems that go with a class, "
        f"such as {stem!r} in {example!r}. Files with one stem count as related and share a split. "
        "To state the rule yourself, pass --group_pattern."
    )


def _describe_scenes(groups: np.ndarray, known_groups: np.ndarray) -> str:
    """Counts only the groups that the pictures added to."""
    is_joined = np.bincount(groups)[groups] > np.bincount(known_groups)[known_groups]
    _, sizes = np.unique(groups[is_joined], return_counts=True)
    extent = f"{len(sizes):,} groups of up to {sizes.max():,}" if len(sizes) > 1 else "one group"
    return (
        f"By their pictures, {sizes.sum():,} images show the same object or scene as another. They form {extent}, "
        "and related images share a split."
    )
