"""The images to label next, as a table to fill in."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data.tables import label_table
from ivvae_tf.labelling import checks
from ivvae_tf.labelling.choice import worthwhile
from ivvae_tf.linear.learner import Learner, can_learn


def suggestion_table(
    paths: Sequence[Any] | np.ndarray,
    features: Any,
    labels: Any,
    heads: Mapping[str, Sequence[str]],
    count: int,
    among: Any = None,
    seed: int = 0,
    probs: Sequence[np.ndarray] | None = None,
) -> pd.DataFrame:
    """The images that `choose` picks. Write the table with `to_csv`, fill it in, and give it to `--labels`.

    `paths` [N] names the images, and `heads` holds each head's class names. A model's `probs` [N, C] of each head take
    the place of the quick learner's. The other arguments are `choose`'s.

    Returns:
        The columns `path`, an empty `label`, and the quick learner's `predicted` class and `confidence`, which are
        empty until two classes have labels. With several heads, each has its own three. So that a spreadsheet runs
        no name as a formula, such a path starts with "./" and such a class with an apostrophe.
    """
    features, names = checks.features(features), [str(path) for path in paths]
    if len(names) != len(features):
        raise InputError(f"There are {len(names)} paths but features of {len(features)} images.")
    sizes = [len(classes) for classes in heads.values()]
    labels, among = checks.labels(labels, sizes, len(features)), checks.among(among, len(features))
    learner = Learner(features)
    is_given, probs = probs is not None, probs or learner.probs_by_head(labels, sizes)
    rows = worthwhile(learner.points, probs, labels, among, count, seed)

    table: dict[str, Any] = {"path": [f"./{names[r]}" if files.needs_guard(names[r]) else names[r] for r in rows]}
    table |= {"label" if head == ONLY_HEAD else head: "" for head in heads}
    for (head, classes), own, given in zip(heads.items(), probs, labels.T, strict=True):
        ending, has_learnt = "" if head == ONLY_HEAD else f"_{head}", is_given or can_learn(given)
        guesses = [_as_text(classes[own[row].argmax()]) for row in rows] if has_learnt else ""
        table[label_table.SUGGESTION_COLUMN + ending] = guesses
        table["confidence" + ending] = own[rows].max(1).astype(float).round(6) if has_learnt else np.nan
    return pd.DataFrame(table)


def check_output(output: Path) -> None:
    """Raises unless suggestions can be written there without the loss of anything."""
    if output.suffix.lower() != ".csv":
        raise InputError(f"--output must be a .csv file; received {output}.")
    if label_table.holds_given_labels(output):
        raise InputError(f"{output} holds labels, which would be lost. Choose another --output.")


def write(table: pd.DataFrame, output: Path) -> None:
    files.write_text(output, table.to_csv(index=False))


def _as_text(name: str) -> str:
    return f"'{name}" if files.needs_guard(name) else name
