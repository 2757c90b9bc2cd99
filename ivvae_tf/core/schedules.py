"""Weights of the loss that may change as training goes on.

A `Weight` is a number, a variable, a Keras `LearningRateSchedule`, or a list of [step, value] points with straight
lines between them. A file holds a variable as its present value, and a Keras schedule as its config.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pydantic

from ivvae_tf.core.errors import InputError, check_number
from ivvae_tf.core.lazy import keras, tf


@dataclasses.dataclass(frozen=True)
class Ramp:
    """Goes straight from each (step, value) of `points` to the next, and is level before and after them."""

    points: tuple[tuple[float, float], ...]

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        height = self.points[0][1]
        for (start, start_value), (end, end_value) in itertools.pairwise(self.points):
            progress = tf.clip_by_value((step - start) / (end - start), 0, 1)
            height += (end_value - start_value) * progress
        return height


def is_variable(weight: object) -> bool:
    return hasattr(weight, "assign")


def varies(weight: object) -> bool:
    """Whether it is a variable, a schedule or a schedule's config."""
    if is_variable(weight) or isinstance(weight, Ramp):
        return True
    if isinstance(weight, Mapping):
        return "class_name" in weight
    # Asking `callable` first spares a plain number the import of Keras.
    return callable(weight) and isinstance(weight, keras.optimizers.schedules.LearningRateSchedule)


def is_on(weight: object) -> bool:
    """False only for a plain 0."""
    return varies(weight) or bool(weight)


def parse(weight: Any, check_value: Callable[[Any], float]) -> Any:
    """A weight from any form that it may be given or stored in. `check_value` checks a plain number."""
    if isinstance(weight, list | tuple):
        return _parse_ramp(weight, check_value)
    if is_variable(weight):
        check_value(weight.numpy().tolist())
        return weight
    if varies(weight):
        return keras.optimizers.schedules.deserialize(dict(weight)) if isinstance(weight, Mapping) else weight
    if hasattr(weight, "numpy"):
        # A Keras schedule that a callback calls gives a tensor.
        weight = np.asarray(weight).tolist()
    return check_value(weight)


def _parse_ramp(given: Sequence[Any], check_value: Callable[[Any], float]) -> Ramp:
    if not given or not all(map(_is_pair, given)):
        raise InputError(f"A schedule is a list of [step, value], as in [[0, 1], [500, 0.5]]; received {given}.")
    steps = []
    values = []
    for step, height in given:
        steps.append(check_number("A step", step, allow_zero=True))
        values.append(check_value(height))
    if (np.diff(steps) <= 0).any():
        raise InputError(f"The steps of a schedule must rise; received {given}.")
    return Ramp(tuple(zip(steps, values, strict=True)))


def _is_pair(point: object) -> bool:
    return isinstance(point, list | tuple) and len(point) == 2


def stored(weight: Any) -> Any:
    """The plain values that `parse` reads."""
    if isinstance(weight, Ramp):
        return [list(point) for point in weight.points]
    if is_variable(weight):
        return float(weight.numpy())
    return _without_none(keras.optimizers.schedules.serialize(weight)) if varies(weight) else weight


def at(weight: Any, step: tf.Tensor) -> tf.Tensor:
    """The value after so many steps. Both are float32 scalars."""
    return tf.cast(weight(step) if callable(weight) else tf.convert_to_tensor(weight), tf.float32)


def value(weight: Any, step: int) -> float:
    """The same as a plain number."""
    return float(at(weight, tf.constant(step, tf.float32))) if varies(weight) else weight


def _without_none(config: Any) -> Any:
    # TOML cannot state None.
    if not isinstance(config, dict):
        return config
    return {key: _without_none(part) for key, part in config.items() if part is not None}


_READ = pydantic.WrapValidator(lambda weight, check_value: parse(weight, check_value))
_WRITE = pydantic.PlainSerializer(lambda weight: stored(weight))
Weight = Annotated[float, pydantic.Field(ge=0), _READ, _WRITE]
PositiveWeight = Annotated[float, pydantic.Field(gt=0), _READ, _WRITE]


def weights_of(table: pydantic.BaseModel) -> dict[str, Any]:
    """Those settings of a table that are weights."""
    weights = {}
    for name, field in type(table).model_fields.items():
        if _READ in field.metadata:
            weights[name] = getattr(table, name)
    return weights


def unweighted(table: pydantic.BaseModel) -> tuple[type, dict[str, Any]]:
    """What two tables share if they differ only in their weights."""
    return type(table), dict(table) | dict.fromkeys(weights_of(table))
