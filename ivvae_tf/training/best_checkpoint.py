"""Chooses the best checkpoint, whose model a run keeps. Each rule is asked after every epoch, and updates progress."""

import math
from collections.abc import Callable, Mapping

from ivvae_tf.training.checkpoints import Progress
from ivvae_tf.training.state import State

_MIN_LABELS = 30
# Epochs mostly err on the same images, so their errors differ far less than those of independent samples. Two
# standard errors of such samples therefore leave room for having picked the best of hundreds.
_STANDARD_ERRORS = 2
# About one standard error of a swap that is measured on a hundred drawings.
_MIN_SWAP_GAIN = 0.05


def by_lowest(progress: Progress, values: State, log: str) -> int:
    """The first epoch with the lowest value of that `log`. `values` are those of the latest."""
    losses = [row[log] for row in progress.history]
    if losses[-1] < progress.best_loss:
        progress.best_loss = losses[-1]
        progress.best_variables = values
    return losses.index(min(losses)) + 1


def by_patience(
    progress: Progress, values: State, patience: int, epochs: int, swap_of: Callable[[State], float]
) -> int:
    """The latest epoch that improved the validation loss or the swap. After `patience` epochs without one, it stops.

    The swap takes seconds, so it is measured only when the loss has given up. `epochs` is the planned length.
    """
    epoch = len(progress.history)
    loss = progress.history[-1]["val_loss"]
    has_improved = loss < progress.best_loss
    if not has_improved and epoch - max(progress.best_epoch, progress.stopped_epoch) >= patience:
        has_improved = swap_of(values) >= swap_of(progress.best_variables) + _MIN_SWAP_GAIN
        if not has_improved:
            progress.stopped_epoch = epoch
            progress.stopped_of = epochs
    if has_improved:
        progress.best_epoch = epoch
        progress.best_loss = loss
        progress.best_variables = values
    return progress.best_epoch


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
