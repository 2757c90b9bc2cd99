"""A model's loss as it stands: how many steps were taken, and the weights that may change between steps."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf.core import schedules
from ivvae_tf.core.errors import InputError, check_number
from ivvae_tf.losses.loss import Loss, Penalty
from ivvae_tf.objectives import Objective

_OF_OBJECTIVE = "objective_"


class Weighting:
    """Keeps each plain weight in a variable, from which a traced step reads it.

    These variables are not among the model's weights, so restoring an epoch's weights leaves them alone.

    Attributes:
        steps: those taken, with whichever optimizer.
        assigned: the names of the weights that were changed after the model was made.
    """

    def __init__(self, loss: Loss) -> None:
        self.loss = self._first = loss
        self.assigned: set[str] = set()
        self.steps = tf.Variable(
            0, dtype=tf.int64, trainable=False, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA
        )
        self._strategy = tf.distribute.get_strategy()
        self._numbers: dict[str, tf.Variable] = {}
        self._sources = self._bound()

    def at(self, taken: tf.Tensor) -> dict[str, tf.Tensor]:
        """The values of `Loss.weights` after so many steps."""
        return {name: schedules.at(source, taken) for name, source in self._sources.items()}

    @property
    def given(self) -> dict[str, Any]:
        """Each weight as it was given, by the name that users know it by."""
        loss = self.loss
        return {
            **schedules.weights_of(loss.settings),
            **{_OF_OBJECTIVE + name: weight for name, weight in loss.objective_weights.items()},
            **{f"{name}_weight": weight for term in loss.own_terms for name, weight in term.weights().items()},
        }

    def logs(self, taken: int, *, fixed_too: bool = False) -> dict[str, float]:
        """The values after so many steps of the weights that have changed or may, or of all that are in use."""
        return {
            name: schedules.value(weight, taken)
            for name, weight in self.given.items()
            if schedules.varies(weight) or name in self.assigned or (fixed_too and self._was_on(name, weight))
        }

    @property
    def state(self) -> dict[str, float]:
        """The values that neither the constructor's arguments nor the step can tell."""
        return {name: value for name, value in self.logs(0).items() if name in self.restorable}

    @property
    def restorable(self) -> list[str]:
        """The weights that `assign` can give a stored number, without putting it in the place of a schedule."""
        fixed = {f"{name}_weight" for term in self.loss.own_terms for name in term.weights()}
        return [
            name
            for name, weight in self.given.items()
            if schedules.is_variable(weight) or not (schedules.varies(weight) or name in fixed)
        ]

    def assign(self, weights: Mapping[str, Any], objective: Penalty | None = None) -> bool:
        """Changes weights by their names in `given`, or the objective. Returns whether the step must be traced anew."""
        before, changes = self.given, dict(weights)
        for name, weight in weights.items():
            # As with a learning rate, a variable stays in place and takes the value.
            if schedules.is_variable(before[name]) and np.isscalar(weight):
                before[name].assign(check_number(name, changes.pop(name), allow_zero=True))
        own = {name.removeprefix(_OF_OBJECTIVE): changes.pop(name) for name in list(changes) if _OF_OBJECTIVE in name}
        objective = objective or self.loss.objective
        objective = objective.with_weights(own) if isinstance(objective, Objective) else objective
        loss = dataclasses.replace(self.loss, settings=self.loss.settings.changed(**changes), objective=objective)
        if added := [term for term in loss.terms if not self._is_built_in(term)]:
            raise InputError(
                f"This model was made without these settings of the term {next(iter(added[0].weights()))}, and cannot "
                "gain them. Make it with them, for instance with a weight whose schedule starts at 0."
            )
        is_same, sources = loss.traces_as(self.loss), self._sources
        self.loss = loss
        self._sources = self._bound()
        self.assigned |= {name for name, weight in self.given.items() if not _is_same(weight, before.get(name))}
        self.assigned |= weights.keys()
        return not (is_same and all(_is_same(source, sources[name]) for name, source in self._sources.items()))

    def _was_on(self, name: str, weight: Any) -> bool:
        return name.startswith(_OF_OBJECTIVE) or name in self._first.weights or schedules.is_on(weight)

    def _is_built_in(self, term: Any) -> bool:
        # The model has made room for the logs and the networks of its first terms alone.
        return any(schedules.unweighted(term) == schedules.unweighted(first) for first in self._first.terms)

    def _bound(self) -> dict[str, Any]:
        """What the step is to read for each of the loss's weights."""
        sources = dict(self.loss.weights)
        for name, weight in sources.items():
            if not schedules.varies(weight):
                if name not in self._numbers:
                    with self._strategy.scope():
                        self._numbers[name] = tf.Variable(0.0, trainable=False)
                self._numbers[name].assign(weight)
                sources[name] = self._numbers[name]
        return sources


def _is_same(weight: Any, other: Any) -> bool:
    # Variables compare by their values.
    return weight is other if schedules.is_variable(weight) or schedules.is_variable(other) else weight == other
