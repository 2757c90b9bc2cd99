"""Orders and numbers class names, and finds those that may be one name spelled in two ways."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from ivvae_tf.core.errors import InputError

MOST_CLASSES = 1000
_LEAST_SIMILARITY = 0.83
# A name is taken for a slip only beside a twin with this many times its images, or if it has just one.
_RARE = 4
_OPPOSING_PREFIXES = ("a", "ab", "dis", "im", "in", "ir", "no", "non", "not", "un")


def numbered(head: str, labels: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The class names in natural order, and the id [N] of each of `labels`, where "" is no label."""
    names = set(labels) - {""}
    check_count(head, len(names))
    classes = sorted(names, key=lambda name: (_natural_order(name), name))
    ids = {name: index for index, name in enumerate(classes)}
    ids[""] = -1
    return classes, np.array([ids[label] for label in labels], np.int32)


def _natural_order(name: str) -> list[str | int]:
    """Sorts `class2` before `class10`. Text and numbers take turns in the list."""
    parts = re.split(r"(\d{1,18})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def head_prefix(head: str, heads: Collection[str]) -> str:
    """Starts a message about one head's classes, where there are several heads."""
    return f"Head {head!r}: " if len(heads) > 1 else ""


def check_count(head: str, count: int) -> None:
    if count > MOST_CLASSES:
        raise InputError(
            f"There are {count:,} different labels of {head!r}, and the limit is {MOST_CLASSES:,} classes."
        )


def check_given(names: Sequence[str]) -> None:
    """Of `--class_names`."""
    check_count("--class_names", len(names))
    if "" in names:
        raise InputError("--class_names has an empty name. Look for a stray comma.")
    if len(names) == 1:
        raise InputError(f"--class_names needs two classes or more, with commas between them; received {names[0]!r}.")
    by_key: dict[str, str] = {}
    for name in names:
        first = by_key.setdefault(comparison_key(name), name)
        if first != name:
            raise InputError(f"--class_names has one class twice, as {first!r} and as {name!r}.")


def comparison_key(name: str) -> str:
    """Equal for names that differ only in letter case, character width, spacing or a final stop or comma.

    Other punctuation counts, as in `A+` and `A-`, or `1.2` and `12`.
    """
    folded = unicodedata.normalize("NFKC", name).casefold()
    spaced = " ".join(folded.split())
    return spaced.rstrip(".,;:。、 ") or spaced


def twin(name: str, others: Iterable[str]) -> str | None:
    """The one of `others` that differs from `name` only by punctuation, width, a plural or a slip of typing."""
    letters = _letters(name)
    if not letters:
        return None
    candidates = {_letters(other): other for other in others if _designators(other) == _designators(name)}
    for close in difflib.get_close_matches(letters, candidates, cutoff=_LEAST_SIMILARITY):
        if close == letters or _differ_by_a_typo(name, candidates[close]):
            return candidates[close]
    return None


def rare_twins(sizes: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Each name that is probably a misspelling, with the far more common name that it resembles."""
    for name, size in sizes.items():
        if not size:
            continue
        least_size = 2 if size == 1 else _RARE * size
        common = twin(name, (other for other in sizes if sizes[other] >= least_size))
        if common:
            yield name, common


def _differ_by_a_typo(name: str, other: str) -> bool:
    """Judges by the words that differ, since a long shared part makes any two names look alike."""
    own_words = words(name)
    other_words = words(other)
    rest = "".join(word for word in own_words if word not in other_words)
    other_rest = "".join(word for word in other_words if word not in own_words)
    shorter, longer = sorted((rest, other_rest), key=len)
    is_prefixed = longer.endswith(shorter) and longer.removesuffix(shorter) in _OPPOSING_PREFIXES
    is_numeral = re.fullmatch("[ivx]*", longer)
    if is_prefixed or is_numeral:
        return False
    return difflib.SequenceMatcher(None, shorter, longer).ratio() >= _LEAST_SIMILARITY


def words(name: str) -> list[str]:
    """In lower case, of a name such as `Granny-Smith`, `black_rot` or `RedPanda`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.casefold())


@functools.lru_cache(2 * MOST_CLASSES)
def _letters(name: str) -> str:
    """The letters and digits, without a plural's s."""
    return re.sub(r"(?<=\w\w)s$", "", "".join(words(name)))


@functools.lru_cache(2 * MOST_CLASSES)
def _designators(name: str) -> str:
    """The digits and any final sign. Names that differ in these, as `class_10` or `ER+` do, are meant to differ."""
    return "".join(re.findall(r"\d|[-+]+$", unicodedata.normalize("NFKC", name)))
