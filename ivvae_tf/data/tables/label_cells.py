"""Says what the cells of a label column mean: a class, no label, a one-hot mark, or something that is no class."""

import collections
import re
from collections.abc import Collection

import numpy as np

from ivvae_tf.data.findings import some

# What programs write for a missing value. Python's None counts only so spelled, since "none" is often a class.
_MISSING = r"-1|None|(?i:unlabell?ed|na|#?n/a|<na>|nan|null)"
_NUMBER = r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?"
_MARKS = {"true": 1, "false": 0, "yes": 1, "no": 0, "": -1, "nan": -1}
_MANY_VALUES = 20


def plain(cell: str) -> str:
    # A column of whole numbers with gaps is written as decimals by pandas. Three zeros may be a thousands' group.
    return re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", " ".join(cell.split()))


def missing(values: Collection[str]) -> set[str]:
    """Those of a column's plain values that stand for no label."""
    found = {value for value in values if re.fullmatch(_MISSING, value)}
    is_yes_or_no = set(values) - found in ({"1"}, {"+1"})
    return found - {"-1"} if is_yes_or_no else found


def maybe_classes(found: Collection[str], values: Collection[str]) -> list[str]:
    """Those of the `found` stand-ins for no label that are spelled as the column's other `values` are."""
    others = set(values) - set(found)
    if not others or _are_numbers(others):
        return []
    are_codes = all(re.fullmatch("[A-Z]{2,3}", value) for value in others)
    return sorted(value for value in found if re.fullmatch("None|Null|Nan?", value) or (value == "NA" and are_codes))


def marks(cells: np.ndarray) -> np.ndarray | None:
    """Cells [rows, columns] as 1, 0, or -1 where empty; None if any cell holds something else."""
    result = np.empty(cells.shape, np.int8)
    for index, column in enumerate(cells.T):
        meanings = {}
        for cell in set(column):
            meaning = _mark(cell)
            if meaning is None:
                return None
            meanings[cell] = meaning
        result[:, index] = [meanings[cell] for cell in column]
    return result


def one_hot_run(cells: np.ndarray) -> range:
    """The most neighbouring columns in which every row that is not empty has exactly one 1."""
    columns = [marks(cells[:, [index]]) for index in range(cells.shape[1])]
    longest = range(0)
    for start in range(len(columns)):
        has_one = np.zeros((len(cells), 1), bool)
        is_filled = np.zeros((len(cells), 1), bool)
        stop = start
        for column in columns[start:]:
            if column is None or (has_one & (column == 1)).any():
                break
            has_one |= column == 1
            is_filled |= column >= 0
            stop += 1
        if has_one.any() and (has_one == is_filled).all():
            longest = max(longest, range(start, stop), key=len)
        if stop == len(columns):
            break
    return longest


def look_like_classes(cells: np.ndarray) -> bool:
    """Whether the cells repeat, and are words or class ids. Ages, sizes and notes are neither."""
    filled = [cell for cell in cells if cell]
    values = {plain(cell) for cell in set(filled)}
    values -= missing(values)
    return 2 * len(values) <= len(filled) and (not _are_numbers(values) or _are_ids(values))


def objection(counts: collections.Counter[str], is_called_label: bool, is_called_tags: bool = False) -> str | None:
    """Why a column with these counts of its labels is no column of classes, if it is none."""
    rows = counts.total()
    example = _list_of_tags(counts) or _tags_between_marks(counts) or _tags_between_spaces(counts, is_called_tags)
    if example:
        return (
            f"has several tags in a cell, such as {some([example])}, but an image has one class a head. "
            "Give each tag a column of 0 and 1"
        )
    if len(counts) <= _MANY_VALUES:
        return None
    if _are_numbers(counts):
        has_fractions = not all(re.fullmatch(r"[-+]?\d+", value) for value in counts)
        if has_fractions or (2 * len(counts) > rows and not (is_called_label and _are_ids(counts))):
            return (
                f"has {len(counts):,} different numbers in {rows:,} rows, so it is a measurement and not a class. "
                "To score the style against it, give the table as --factors"
            )
    elif len(counts) > 0.9 * rows and not is_called_label:
        return f"has {len(counts):,} different values in {rows:,} rows. Name the column of classes with --label_columns"
    return None


def _mark(cell: str) -> int | None:
    if re.fullmatch(_NUMBER, cell):
        number = float(cell.replace(",", "."))
        return int(number) if number in (0, 1) else None
    return _MARKS.get(cell.casefold())


def _are_numbers(values: Collection[str]) -> bool:
    return bool(values) and all(re.fullmatch(_NUMBER, value) for value in values)


def _are_ids(values: Collection[str]) -> bool:
    """Whether the numbers count up from 0 or 1, with few gaps."""
    if not all(re.fullmatch(r"-1|\+?\d{1,9}", value) for value in values):
        return False
    ids = [int(value) for value in values]
    return min(ids) <= 1 and max(ids) <= 1.25 * len(ids)


def _list_of_tags(values: Collection[str]) -> str | None:
    """A cell such as `['cat', 'dog']`."""
    lists = [value for value in values if re.fullmatch(r"""(\[\s*["'\d]|\{"choices").*,.*[]}]""", value)]
    return min(lists, default=None)


def _tags_between_marks(values: Collection[str]) -> str | None:
    """A cell such as `cat|dog`. Names hold commas too, so the parts must recur as tags do."""
    for separator in "|;,":
        parts_of = {value: [part.strip() for part in value.split(separator)] for value in values}
        joined = sorted(value for value in values if len(parts_of[value]) > 1)
        for value in joined:
            stands_alone = [part in values for part in parts_of[value]]
            if all(stands_alone) or (separator != "," and any(stands_alone)):
                return value
        tags = set().union(*parts_of.values())
        lengths = set(map(len, parts_of.values()))
        if len(values) > len(tags) and len(lengths) > 1:
            return joined[0]
    return None


def _tags_between_spaces(values: Collection[str], is_called_tags: bool) -> str | None:
    """A cell such as `clear primary water`.

    Class names share words too, as `glass` and `glass bottle` do. Only tags make many combinations of many lengths.
    """
    words_of = {value: value.split() for value in values}
    tags = set().union(*words_of.values())
    lengths = set(map(len, words_of.values()))
    most_classes = len(tags) if is_called_tags else 2 * len(tags)
    if len(values) > most_classes and len(lengths) > 2:
        return min(value for value in values if len(words_of[value]) > 1)
    return None
