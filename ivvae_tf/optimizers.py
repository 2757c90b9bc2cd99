"""The optimizers, for the command and for `model.compile`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from ivvae_tf.core.errors import InputError, check_choice, check_integer, check_number
from ivvae_tf.core.lazy import keras

__all__ = ["adam", "muon"]

SCHEDULES = ("cosine", "constant")
_WARM_UP_SHARE = 0.05


def adam(
    steps: int, learning_rate: float = 0.003, schedule: str = "cosine", weight_decay: float = 0.05, beta_2: float = 0.99
) -> keras.optimizers.Adam:
    """Adam with decoupled weight decay. The defaults are the tuned recipe's.

    Example:
        model.compile(optimizer=ivvae_tf.optimizers.adam(steps=epochs * steps_per_epoch))

    Args:
        steps: of the whole training. A cosine schedule warms up over the first 5% and ends at zero.
        learning_rate: the schedule's peak.
        schedule: "cosine" or "constant".
        weight_decay: the share of each weight that a step removes, for each unit of learning rate.
        beta_2: the decay of the mean squared gradient.
    """
    return keras.optimizers.Adam(epsilon=1e-8, **_keras_arguments(steps, learning_rate, schedule, weight_decay, beta_2))


def muon(
    steps: int, learning_rate: float = 0.003, schedule: str = "cosine", weight_decay: float = 0.05, beta_2: float = 0.99
) -> keras.optimizers.Optimizer:
    """Muon for the hidden layers' kernels, and Adam for the rest.

    It takes the arguments of `adam`. In a short run it draws better, and classifies a little better.

    Example:
        model.compile(optimizer=ivvae_tf.optimizers.muon(steps=epochs * steps_per_epoch))
    """
    from ivvae_tf.core.muon import Muon  # Defining it loads Keras.

    return Muon(**_keras_arguments(steps, learning_rate, schedule, weight_decay, beta_2))


OPTIMIZERS = {"adam": adam, "muon": muon}


def _keras_arguments(
    steps: int, learning_rate: float, schedule: str, weight_decay: float, beta_2: float
) -> dict[str, Any]:
    check_choice("schedule", schedule, SCHEDULES)
    rate = check_number("learning_rate", learning_rate)
    if schedule == "cosine":
        warm_up = int(_WARM_UP_SHARE * check_integer("steps", steps, 1))
        first = rate / (warm_up + 1)
        rate = keras.optimizers.schedules.CosineDecay(first, steps - warm_up, warmup_target=rate, warmup_steps=warm_up)
    decay = check_number("weight_decay", weight_decay, allow_zero=True) or None
    return {"learning_rate": rate, "beta_2": check_number("beta_2", beta_2), "weight_decay": decay}


def check_schedule(
    optimizer: keras.optimizers.Optimizer, callbacks: Sequence[keras.callbacks.Callback], steps: int
) -> None:
    """Refuses callbacks that would set a scheduled rate, and warns if the rate is zero before `steps` more steps."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    schedule = optimizer._learning_rate  # Keras offers only its present value.
    if not isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
        return
    for callback in callbacks:
        if isinstance(callback, keras.callbacks.ReduceLROnPlateau | keras.callbacks.LearningRateScheduler):
            raise InputError(
                f"{type(callback).__name__} sets the learning rate, but this optimizer's rate follows a schedule. "
                'Leave the callback out, or compile with a constant rate, such as adam(steps, schedule="constant").'
            )
    taken = int(optimizer.iterations)
    if steps <= 0:
        return
    end = taken + steps
    final_rate = max(float(schedule(end - 1)), float(schedule(end)))
    if final_rate <= 1e-12:
        warnings.warn(
            f"The learning rate's schedule ends before these {steps:,} steps do ({taken:,} were taken before), and "
            "from then on no weight moves. Compile again with a new optimizer whose steps cover the training.",
            stacklevel=3,
        )
