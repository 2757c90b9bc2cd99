"""A model's loss as it stands: how many steps were taken, and the weights that may change between steps."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf.core import schedules
from ivvae_tf.core.errors import InputError, check_number
from ivvae_tf.losses.loss import Loss, Penalty, term_name
from ivvae_tf.losses.term import LossTerm
from ivvae_tf.objectives import Objective

_OBJECTIVE_PREFIX = "objective_"


class Weighting:
    """Keeps each plain weight in a variable, from which a traced step reads it.

    These variables are not among the model's weights, so restoring an epoch's weights leaves them alone.

    Attributes:
        steps: those taken, with whichever optimizer.
        assigned: the names of the weights that were changed after the model was made.
    """

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self._initial_loss = loss
        self.assigned: set[str] = set()
        self.steps = tf.Variable(
            0, dtype=tf.int64, trainable=False, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA
        )
        self._strategy = tf.distribute.get_strategy()
        self._variables: dict[str, tf.Variable] = {}
        self._sources = self._bind_weights()

    def at(self, taken: tf.Tensor) -> dict[str, tf.Tensor]:
        """The values of `Loss.weights` after so many steps."""
        return {name: schedules.at(source, taken) for name, source in self._sources.items()}

    @property
    def given(self) -> dict[str, Any]:
        """Each weight as it was given, by the name that users know it by."""
        weights = schedules.weights_of(self.loss.settings)
        for name, weight in self.loss.objective_weights.items():
            weights[_OBJECTIVE_PREFIX + name] = weight
        return weights | self._custom_term_weights

    @property
    def _custom_term_weights(self) -> dict[str, Any]:
        weights = {}
        for term in self.loss.own_terms:
            for name, weight in term.weights().items():
                weights[f"{name}_weight"] = weight
        return weights

    def logs(self, taken: int, *, fixed_too: bool = False) -> dict[str, float]:
        """The values after so many steps of the weights that have changed or may, or of all that are in use."""
        logs = {}
        for name, weight in self.given.items():
            changes = schedules.varies(weight) or name in self.assigned
            if changes or (fixed_too and self._was_on(name, weight)):
                logs[name] = schedules.value(weight, taken)
        return logs

    @property
    def state(self) -> dict[str, float]:
        """The values that neither the constructor's arguments nor the step can tell."""
        return {name: value for name, value in self.logs(0).items() if name in self.restorable}

    @property
    def restorable(self) -> list[str]:
        """The weights that `assign` can give a stored number, without putting it in the place of a schedule."""
        custom = self._custom_term_weights
        names = []
        for name, weight in self.given.items():
            is_plain_setting = not schedules.varies(weight) and name not in custom
            if is_plain_setting or schedules.is_variable(weight):
                names.append(name)
        return names

    def assign(self, weights: Mapping[str, Any], objective: Penalty | None = None) -> bool:
        """Changes weights by their names in `given`, or the objective. Returns whether the step must be traced anew."""
        before = self.given
        setting_changes = {}
        objective_changes = {}
        for name, weight in weights.items():
            if schedules.is_variable(before[name]) and np.isscalar(weight):
                # As with a learning rate, a variable stays in place and takes the value.
                before[name].assign(check_number(name, weight, allow_zero=True))
            elif name.startswith(_OBJECTIVE_PREFIX):
                objective_changes[name.removeprefix(_OBJECTIVE_PREFIX)] = weight
            else:
                setting_changes[name] = weight

        objective = objective or self.loss.objective
        if isinstance(objective, Objective):
            objective = objective.with_weights(objective_changes)
        settings = self.loss.settings.changed(**setting_changes)
        needs_trace = self._replace_loss(dataclasses.replace(self.loss, settings=settings, objective=objective))

        for name, weight in self.given.items():
            if not _is_same(weight, before.get(name)):
                self.assigned.add(name)
        self.assigned.update(weights)
        return needs_trace

    def _replace_loss(self, loss: Loss) -> bool:
        """Returns whether the step must be traced anew."""
        for term in loss.terms:
            if not self._was_built_with(term):
                raise InputError(
                    f"This model was made without these settings of the term {term_name(term)}, and cannot "
                    "gain them. Make it with them, for instance with a weight whose schedule starts at 0."
                )
        has_same_structure = loss.traces_as(self.loss)
        earlier_sources = self._sources
        self.loss = loss
        self._sources = self._bind_weights()
        if not has_same_structure:
            return True
        return not all(_is_same(source, earlier_sources[name]) for name, source in self._sources.items())

    def _was_on(self, name: str, weight: object) -> bool:
        return name.startswith(_OBJECTIVE_PREFIX) or name in self._initial_loss.weights or schedules.is_on(weight)

    def _was_built_with(self, term: LossTerm) -> bool:
        # The model has made room for the logs and the networks of its first terms alone.
        return any(schedules.unweighted(term) == schedules.unweighted(first) for first in self._initial_loss.terms)

    def _bind_weights(self) -> dict[str, Any]:
        """What the step is to read for each of the loss's weights."""
        sources = dict(self.loss.weights)
        for name, weight in sources.items():
            if not schedules.varies(weight):
                if name not in self._variables:
                    with self._strategy.scope():
                        self._variables[name] = tf.Variable(0.0, trainable=False)
                self._variables[name].assign(weight)
                sources[name] = self._variables[name]
        return sources


def _is_same(weight: object, other: object) -> bool:
    # Variables compare by their values.
    if schedules.is_variable(weight) or schedules.is_variable(other):
        return weight is other
    return weight == other
