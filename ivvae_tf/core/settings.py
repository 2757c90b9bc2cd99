"""Tables of settings. A setting is one field, with its default, its range and its meaning."""

import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

import numpy as np
import pydantic
from pydantic.fields import FieldInfo

from ivvae_tf.core.errors import InputError, check_choice

_KINDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false", dict: "a table"}
_LIMITS = {"ge": "of at least", "gt": "above", "le": "at most", "lt": "below"}


def setting(default: Any, meaning: str, **limits: float) -> Any:
    """A field of a `Table`. The `limits` are `ge`, `gt`, `le` and `lt`."""
    arguments: dict[str, Any] = {"description": meaning, **limits}
    return pydantic.Field(default, **arguments)


class Table(pydantic.BaseModel):
    """Checked, unchangeable settings."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """The table with these values. A mistake is an `InputError` that names its key, after `prefix`."""
        try:
            return cls.model_validate(dict(values))
        except pydantic.ValidationError as error:
            raise _explain_error(cls, values, error.errors()[0]["loc"], prefix) from None

    @classmethod
    def settings(cls, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
        """Every setting by its dotted key, those of inner tables too."""
        for name, field in cls.model_fields.items():
            inner = _inner_table(field)
            if inner:
                yield from inner.settings(f"{prefix}{name}.")
            else:
                yield prefix + name, field

    def changed(self, **changes: Any) -> Self:
        return self.parse(dict(self) | changes)

    def get_config(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls.parse(config)

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _coerce_common_forms(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if kind is bool and isinstance(value, int) and value in (0, 1):
            return bool(value)
        if kind == tuple[str, ...] and isinstance(value, str):
            return (value,)
        if isinstance(value, Mapping):
            return dict(value)
        return tuple(value) if isinstance(value, list) else value


def allowed(field: FieldInfo) -> str:
    """The values that a setting takes, in words, for messages and for the manual."""
    kind = _describe_type(field.annotation)
    limits = _limits(field)
    if limits.keys() == {"ge", "le"}:
        return f"{kind} from {limits['ge']} to {limits['le']}"
    limit_words = " and ".join(f"{_LIMITS[key]} {limit}" for key, limit in limits.items())
    text = f"{kind} {limit_words}".strip()
    takes_schedule = any(isinstance(entry, pydantic.WrapValidator) for entry in field.metadata)
    return f"{text}, or a schedule" if takes_schedule else text


def _limits(field: FieldInfo) -> dict[str, float]:
    """Those that the field has, in the order of `_LIMITS`."""
    limits = {}
    for key in _LIMITS:
        for entry in field.metadata:
            if hasattr(entry, key):
                limits[key] = getattr(entry, key)
    return limits


def _describe_type(annotation: Any) -> str:
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(_describe_type(option) for option in arguments if option is not type(None))
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin is tuple:
        items = {int: "whole numbers", float: "numbers", str: "texts"}
        return f"a list of {items.get(arguments[0], 'tables')}"
    return _KINDS.get(origin or annotation, "a table")


def _inner_table(field: FieldInfo) -> type[Table] | None:
    kind = field.annotation
    if typing.get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Table):
        return kind
    return None


def _explain_error(
    table: type[Table], values: Mapping[str, Any], location: tuple[int | str, ...], prefix: str
) -> InputError:
    """The error for the value that pydantic has refused at `location`. For a misspelt name it raises that itself."""
    name = str(location[0])
    key = prefix + name
    if name not in table.model_fields:
        check_choice("setting", key, [prefix + known for known in table.model_fields])
    field = table.model_fields[name]
    if name not in values:
        return InputError(f"{key} is missing. It must be {allowed(field)}.")
    inner = _inner_table(field)
    if inner and len(location) > 1:
        return _explain_error(inner, values[name], location[1:], f"{key}.")
    if typing.get_origin(field.annotation) is Literal and isinstance(values[name], str):
        check_choice(key, values[name], map(str, typing.get_args(field.annotation)))
    return InputError(f"{key} must be {allowed(field)}; received {values[name]!r}.")
