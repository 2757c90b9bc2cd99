"""Running means of the loss and its terms, and the check that they stay finite."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.core import replicas
from ivvae_tf.core.errors import NonFiniteLossError

# A sum over examples and the number of those examples.
Tally = tuple[tf.Tensor, tf.Tensor]


class Tracker(keras.metrics.Metric):
    """Many named means in a few variables, which costs the step a few updates in all.

    It adds `loss`, the sum of the two streams' means (Eq. 21). It also notes the step at which each
    mean first met a NaN or an infinity, so that a GPU need not be asked after every step.
    """

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(name="terms", dtype="float32")
        self.names = tuple(names)
        self.sums = self._add_totals("sums")
        self.counts = self._add_totals("counts")
        self.broken_at = self._add_totals("broken_at")

    def _add_totals(self, name: str) -> keras.Variable:
        # Each replica holds the totals of all, so reading them never has to wait for another worker.
        return self.add_variable((len(self.names),), "zeros", aggregation="only_first_replica", name=name)

    def update_state(self, tallies: Mapping[str, Tally], step: tf.Tensor) -> None:
        """Adds the tallies of a step, counted from 1."""
        own_tallies = tf.stack([tallies.get(name, (0.0, 0.0)) for name in self.names], 1)
        sums, counts = tf.unstack(replicas.total(own_tallies))
        self.sums.assign_add(sums)
        self.counts.assign_add(counts)
        is_newly_broken = ~tf.math.is_finite(sums) & (tf.convert_to_tensor(self.broken_at) == 0)
        self.broken_at.assign_add(tf.where(is_newly_broken, tf.cast(step, tf.float32), 0.0))

    def result(self) -> dict[str, tf.Tensor]:
        means = dict(zip(self.names, tf.unstack(tf.math.divide_no_nan(self.sums, self.counts)), strict=True))
        return {"loss": means["unlabelled_loss"] + means["labelled_loss"], **means}

    def examples(self) -> dict[str, float]:
        """How many each mean is over."""
        return dict(zip(self.names, replicas.read(self.counts).tolist(), strict=True))

    def measured(self, logs: Mapping[str, tf.Tensor], *, must_be_finite: bool = True) -> dict[str, Any]:
        """The logs, without the means of no example. An error of 0 over no labels would pass for a result."""
        if must_be_finite:
            self.check_finite()
        examples = self.examples()
        measured = {}
        for name, value in logs.items():
            if examples.get(name) == 0:
                continue
            array = np.asarray(value)
            # A metric such as `F1Score` has a value for each class.
            measured[name] = array if array.ndim else float(array)
        return measured

    def check_finite(self) -> None:
        """Raises if a step since the last reset was not finite."""
        steps = replicas.read(self.broken_at)
        if steps.any():
            first = steps[steps > 0].min()
            broken = [name for name, step in zip(self.names, steps, strict=True) if step == first]
            # Sums and gradients break with any of their terms; the terms say more.
            terms = [name for name in broken if not name.endswith(("loss", "gradient_norm"))] or broken
            raise NonFiniteLossError(
                f"Training stopped: at step {first:.0f} there was a NaN or an infinity in {', '.join(terms)}. "
                "Lower the learning rate or the objective's weights."
            )
