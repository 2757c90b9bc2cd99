"""The errors that a user can act on, and the checks that raise them."""

import difflib
import math
import numbers
from collections.abc import Iterable


class InputError(ValueError):
    """The data, a setting or a file cannot be used. The message names the cause and the remedy."""


class NonFiniteLossError(FloatingPointError):
    """Training met a NaN or an infinity. The message names the terms and the step."""


class Stopped(Exception):
    """A signal ended training, which has saved its state."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def check_choice(kind: str, value: object, choices: Iterable[str]) -> None:
    """Raises unless `value` is one of `choices`, suggesting the nearest."""
    choices = list(choices)
    if value not in choices:
        nearest = difflib.get_close_matches(str(value), choices, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"Unknown {kind} {value!r}.{hint} Choose from: {', '.join(choices) or 'none'}.")


def check_integer(name: str, value: object, minimum: int, maximum: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not minimum <= int(value) <= maximum:
        limits = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be a whole number {limits}; received {value!r}.")
    return int(value)


def check_number(name: str, value: object, *, allow_zero: bool = False) -> float:
    """A finite number above 0, or with `allow_zero` of 0 or more."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        is_in_range = number >= 0 if allow_zero else number > 0
        if is_in_range and math.isfinite(number):
            return number
    limit = "of 0 or more" if allow_zero else "above 0"
    raise InputError(f"{name} must be a number {limit}; received {value!r}.")


def check_seed(seed: object) -> int:
    return check_integer("seed", seed, 0, 2**31 - 1)
