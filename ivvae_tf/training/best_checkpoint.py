"""Chooses the best checkpoint, whose model a run keeps. Each rule is asked after every epoch, and updates progress."""

import math
from collections.abc import Mapping

from ivvae_tf.training.checkpoints import Progress
from ivvae_tf.training.state import State

_MIN_LABELS = 30
# Epochs mostly err on the same images, so their errors differ far less than those of independent samples. Two
# standard errors of such samples therefore leave room for having picked the best of hundreds.
_STANDARD_ERRORS = 2


def by_lowest(progress: Progress, values: State, log: str) -> int:
    """The first epoch with the lowest value of that `log`. `values` are those of the latest."""
    losses = [row[log] for row in progress.history]
    if losses[-1] < progress.best_loss:
        progress.best_loss = losses[-1]
        progress.best_variables = values
    return losses.index(min(losses)) + 1


def by_error(progress: Progress, values: State, labels: Mapping[str, float]) -> int:
    """The latest epoch, unless an earlier one beats it beyond noise. `labels` counts those behind each error's log."""
    row = progress.history[-1]
    epoch = len(progress.history)
    progress.best_loss = row["val_loss"]
    progress.best_variables = values
    count = sum(labels.values())
    if count < _MIN_LABELS:
        return epoch
    error = sum(row[f"val_{name}"] * head_count for name, head_count in labels.items()) / count
    # Of equals the later is the better, since the decoder goes on learning.
    if error <= progress.leading_error:
        progress.leading_epoch = epoch
        progress.leading_error = error
        progress.leading_variables = values
    pooled = (error + progress.leading_error) / 2
    standard_error = math.sqrt(2 * pooled * (1 - pooled) / count)
    if error - progress.leading_error <= _STANDARD_ERRORS * standard_error:
        return epoch
    progress.best_variables = progress.leading_variables
    return progress.leading_epoch
