"""Chooses the epoch whose model a run keeps. Each rule is asked after every epoch, and updates the progress."""

import math
from collections.abc import Mapping

from ivvae_tf.training.checkpoints import Progress
from ivvae_tf.training.state import State

_FEWEST_LABELS = 30
# Epochs mostly err on the same images, so their errors differ far less than those of independent samples. Two
# standard errors of such samples therefore leave room for having picked the best of hundreds.
_STANDARD_ERRORS = 2


def by_lowest(progress: Progress, values: State, log: str) -> int:
    """The first epoch with the lowest value of that `log`. `values` are those of the latest."""
    losses = [row[log] for row in progress.history]
    if losses[-1] < progress.best_loss:
        progress.best_loss, progress.best_variables = losses[-1], values
    return losses.index(min(losses)) + 1


def by_error(progress: Progress, values: State, labels: Mapping[str, float]) -> int:
    """The latest epoch, unless an earlier one beats it beyond noise. `labels` counts those behind each error's log."""
    row, epoch, count = progress.history[-1], len(progress.history), sum(labels.values())
    progress.best_loss, progress.best_variables = row["val_loss"], values
    if count < _FEWEST_LABELS:
        return epoch
    error = sum(row[f"val_{name}"] * own for name, own in labels.items()) / count
    # Of equals the later is the better, since the decoder goes on learning.
    if error <= progress.leading_error:
        progress.leading_epoch, progress.leading_error, progress.leading_variables = epoch, error, values
    pooled = (error + progress.leading_error) / 2
    if error - progress.leading_error <= _STANDARD_ERRORS * math.sqrt(2 * pooled * (1 - pooled) / count):
        return epoch
    progress.best_variables = progress.leading_variables
    return progress.leading_epoch
