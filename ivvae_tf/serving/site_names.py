"""Matches the site names of a request to the model's, inside a graph.

It is the twin of `class_names.comparison_key`: letter case, character width, spacing and a final stop do not count.
TensorFlow has no operation that normalises Unicode, so the graph carries a table of the characters that matter.
"""

import functools
import unicodedata
from collections.abc import Sequence

import tensorflow as tf

from ivvae_tf.serving.validation import fault_where

_STOPS = ".,;:。、 "
# No character beyond Unicode's third plane has another case or form.
_CODE_POINTS = 0x30000
_IN_NO_NAME = "\0"


def look_up(names: tf.Tensor, sites: Sequence[str]) -> tuple[tf.Tensor, tf.Tensor]:
    """For strings [N]: the site ids, int32 [N], with -1 for an empty or an unknown name; and the faults [N]."""
    known = tf.constant(["", *sites])
    table = _folding_table(tuple(sites))
    exact = names[:, None] == known
    similar = _comparison_keys(names, table)[:, None] == _comparison_keys(known, table)
    # A model may know two names with one key, and then only the exact spelling says which is meant.
    matches = tf.cast(tf.where(tf.reduce_any(exact, 1, keepdims=True), exact, similar), tf.int32)
    is_known = tf.reduce_sum(matches, 1) == 1
    site_ids = tf.where(is_known, tf.argmax(matches, 1, tf.int32) - 1, -1)
    return site_ids, fault_where(~is_known, f"site must be empty or one of {', '.join(sites)}.")


def _comparison_keys(names: tf.Tensor, table: dict[int, str]) -> tf.Tensor:
    keys = _fold_names(names, table)
    keys = tf.strings.strip(tf.strings.regex_replace(keys, " +", " "))
    keys = tf.strings.regex_replace(keys, f"([^{_STOPS}])[{_STOPS}]+$", r"\1")
    # A table writes the site 3 as 3.0 if its column has gaps.
    return tf.strings.regex_replace(keys, r"^(-?\d+)(\.0+|,00?)$", r"\1")


def _fold_names(names: tf.Tensor, table: dict[int, str]) -> tf.Tensor:
    code_points = tf.strings.unicode_decode(names, "UTF-8")
    listed = tf.constant(list(table))
    places = tf.minimum(tf.searchsorted(listed, code_points.values), len(table) - 1)
    is_listed = tf.gather(listed, places) == code_points.values
    folded = tf.where(is_listed, tf.gather(list(table.values()), places), _IN_NO_NAME)
    return tf.strings.unsorted_segment_join(folded, code_points.value_rowids(), tf.size(names))


@functools.cache
def _folding_table(sites: tuple[str, ...]) -> dict[int, str]:
    """In order of code point, each character that could be part of one of those names, with its folded form."""
    alphabet = set(_STOPS + "0")
    for character in "".join(sites):
        alphabet.update(_fold_character(character))
    table = {}
    for code_point in range(_CODE_POINTS):
        folded = _fold_character(chr(code_point))
        if alphabet.issuperset(folded):
            table[code_point] = folded
    return table


def _fold_character(character: str) -> str:
    if character.isspace():
        return " "
    # Decomposed forms, unlike composed ones, can be made one character at a time.
    decomposed = unicodedata.normalize("NFKD", character)
    return unicodedata.normalize("NFKD", decomposed.casefold())
