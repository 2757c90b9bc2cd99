"""Orders and numbers class names, and finds those that may be one name spelled in two ways."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ivvae_tf.core.errors import InputError

MOST_CLASSES = 1000


def numbered(head: str, labels: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The class names in natural order, and the id [N] of each of `labels`, where "" is no label."""

    def natural(name: str) -> list[Any]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name.casefold()))]

    names = set(labels) - {""}
    check_count(head, len(names))
    classes = sorted(names, key=lambda name: (natural(name), name))
    ids = {name: index for index, name in enumerate(classes)} | {"": -1}
    return classes, np.array([ids[label] for label in labels], np.int32)


def check_count(head: str, count: int) -> None:
    if count > MOST_CLASSES:
        raise InputError(
            f"There are {count:,} different labels of {head!r}, and the limit is {MOST_CLASSES:,} classes."
        )


def comparison_key(name: str) -> str:
    """Equal for names that differ only in letter case, character width, spacing or a final stop or comma.

    Other punctuation counts, as in `A+` and `A-`, or `1.2` and `12`.
    """
    folded = unicodedata.normalize("NFKC", name).casefold()
    spaced = " ".join(folded.split())
    return spaced.rstrip(".,;:。、 ") or spaced


def twin(name: str, others: Iterable[str]) -> str | None:
    """The one of `others` that differs from `name` only by punctuation, width, a plural or a slip of typing."""
    own = _bare(name)
    # Names that differ in a number, as class_10 and class_11 do, are meant to differ.
    candidates = {bare: other for other in others if (bare := _bare(other)) and _digits(bare) == _digits(own)}
    nearest = difflib.get_close_matches(own, candidates, 1, 0.83) if own else []
    return candidates[nearest[0]] if nearest else None


def _bare(name: str) -> str:
    return re.sub(r"(?<=\w\w)s$", "", re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()))


def _digits(name: str) -> str:
    return re.sub(r"\D", "", name)
