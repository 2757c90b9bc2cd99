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
            raise _explained(cls, values, error.errors()[0]["loc"], prefix) from None

    @classmethod
    def settings(cls, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
        """Every setting by its dotted key, those of inner tables too."""
        for name, field in cls.model_fields.items():
            if inner := _inner_table(field):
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
    def _as_people_write_it(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        if kind is bool and isinstance(value, int) and value in (0, 1):
            return bool(value)
        if kind == tuple[str, ...] and isinstance(value, str):
            return (value,)
        if isinstance(value, Mapping):
            return dict(value)
        return tuple(value) if isinstance(value, list) else value


def allowed(field: FieldInfo) -> str:
    """The values that a setting takes, in words, for messages and for the manual."""
    limits = {key: getattr(limit, key) for limit in field.metadata for key in _LIMITS if hasattr(limit, key)}
    if limits.keys() == {"ge", "le"}:
        return f"{_kind(field.annotation)} from {limits['ge']} to {limits['le']}"
    words = " and ".join(f"{_LIMITS[key]} {limits[key]}" for key in _LIMITS if key in limits)
    may_change = any(isinstance(limit, pydantic.WrapValidator) for limit in field.metadata)
    return f"{_kind(field.annotation)} {words}".strip() + ", or a schedule" * may_change


def _kind(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(_kind(option) for option in arguments if option is not type(None))
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin is tuple:
        items = {int: "whole numbers", float: "numbers", str: "texts"}
        return f"a list of {items.get(arguments[0], 'tables')}"
    return _KINDS.get(origin or annotation, "a table")


def _inner_table(field: FieldInfo) -> type[Table] | None:
    kind = field.annotation
    return kind if typing.get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Table) else None


def _explained(table: type[Table], values: Mapping[str, Any], place: tuple[Any, ...], prefix: str) -> InputError:
    name = str(place[0])
    key, field = prefix + name, table.model_fields.get(name)
    if field is None:
        check_choice("setting", key, (prefix + known for known in table.model_fields))
    elif name not in values:
        return InputError(f"{key} is missing. It must be {allowed(field)}.")
    elif (inner := _inner_table(field)) and place[1:]:
        return _explained(inner, values[name], place[1:], f"{key}.")
    elif typing.get_origin(field.annotation) is Literal and isinstance(values[name], str):
        check_choice(key, values[name], map(str, typing.get_args(field.annotation)))
    return InputError(f"{key} must be {allowed(table.model_fields[name])}; received {values[name]!r}.")
