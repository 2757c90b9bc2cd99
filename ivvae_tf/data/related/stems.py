"""Finds the start of file names that identifies an object, such as the patient in `P0012-visit3.jpg`."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from ivvae_tf.data.related import components

_WORD = re.compile(r"[^\W_]+")
_MOST_WORDS = 6
_FEWEST_SETS = 8
_LARGEST_SHARE_OF_CLASS = 1 / 5


def find_stems(names: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """For paths [N] and labels [N, heads], the stem [N] of each name that it shares with related files, or "".

    The shortest stems are tried first. Files that they leave may follow another scheme, with longer ones.
    """
    file_names = np.array([PurePosixPath(name).stem for name in names], object)
    found = np.full(len(names), "", object)
    for word_count in range(1, _MOST_WORDS + 1):
        stems = np.array([_take_words(name, word_count) for name in file_names], object)
        stems[found != ""] = ""
        is_shared = _is_in_small_set(stems, file_names, labels)
        if _identify_objects(stems[is_shared], labels[is_shared], labels):
            found[is_shared] = stems[is_shared]
    return found


def _take_words(name: str, count: int) -> str:
    ends = [word.end() for word in _WORD.finditer(name)]
    return name[: ends[count - 1]] if len(ends) >= count else ""


def _is_in_small_set(stems: np.ndarray, file_names: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One name in several folders is a counter that starts again, so a set needs two different names."""
    numbers = _numbered(stems)
    different_names = pd.Series(_numbered(file_names)).groupby(numbers).transform("nunique").to_numpy()
    return (stems != "") & (different_names > 1) & ~components.is_oversized(numbers, labels)


def _identify_objects(stems: np.ndarray, labels: np.ndarray, all_labels: np.ndarray) -> bool:
    """Whether the stems are many, finer than the classes of every head, and keep to one class of some head.

    Shares are counted in pairs of labelled files, so that they mean the same with few labels as with many.
    """
    last_words = np.array([_WORD.findall(stem)[-1] for stem in stems], object)
    if len(set(last_words)) < _FEWEST_SETS:
        return False
    stem_numbers = _numbered(stems)
    word_numbers = _numbered(last_words)
    keep_to_a_class = False
    for classes, all_classes in zip(labels.T, all_labels.T, strict=True):
        files = pd.DataFrame({"stem": stem_numbers, "last_word": word_numbers, "label": classes})[classes >= 0]
        same_class = _count_pairs(files, "label")
        if not same_class:
            continue
        # A word that much of a class shares is the class's name, a site or a camera's prefix.
        if _count_pairs(files, "label", "last_word") > _LARGEST_SHARE_OF_CLASS * same_class:
            return False
        class_sizes = np.bincount(all_classes[all_classes >= 0])
        chance = np.square(class_sizes / class_sizes.sum()).sum()
        if _count_pairs(files, "label", "stem") >= (1 + chance) / 2 * _count_pairs(files, "stem"):
            keep_to_a_class = True
    return keep_to_a_class


def _numbered(texts: np.ndarray) -> np.ndarray:
    """pandas cannot hold a file name that is not valid Unicode."""
    return np.unique(texts, return_inverse=True)[1]


def _count_pairs(files: pd.DataFrame, *columns: str) -> int:
    """The number of pairs of files that agree in those columns."""
    sizes = files.value_counts(list(columns))
    return int((sizes * (sizes - 1)).sum()) // 2
