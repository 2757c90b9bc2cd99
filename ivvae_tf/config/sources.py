"""Turns files, flags and keyword arguments into plain nested tables of settings."""

import inspect
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ivvae_tf import objectives, presets
from ivvae_tf.config.schema import Config, Settings, flatten
from ivvae_tf.core import plugins
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.lazy import keras
from ivvae_tf.core.settings import Table
from ivvae_tf.data.options import DataOptions
from ivvae_tf.losses import own_terms
from ivvae_tf.losses.term import LossTerm

_KEYS = [key for key, _ in Config.settings()]
_FLAG_KEYS = (
    "dataset",
    "preset",
    "recipe",
    "objective",
    "seed",
    *(f"data.{name}" for name in DataOptions.model_fields if name != "classes"),
    "data.labels_per_class",
    "model.backbone",
    "model.classifier_only",
    "evaluation.folds",
    "decision.min_recall",
    "decision.class_weight",
    "training.finetune",
    "training.epochs",
    "training.precision",
)
# Each of these settings is also a flag and a keyword, under the last part of its key.
KEYWORDS = {key.rpartition(".")[2]: key for key in _FLAG_KEYS}


def read_toml(path: str | Path) -> Settings:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def nested(key: str, value: Any) -> Settings:
    """The nested tables that set one dotted key."""
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


def parse_assignment(text: str) -> Settings:
    """The settings of `key=value`. The value is TOML, or text with no need for quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"--set takes key=value, such as training.epochs=30; received {text!r}.")
    try:
        return nested(key, tomllib.loads(f"value = {value}")["value"])
    except tomllib.TOMLDecodeError:
        return nested(key, value)


def parse_class_weights(entries: Iterable[str]) -> dict[str, float]:
    """From the entries of `--class_weight`, such as "crack=5"."""
    weights = {}
    for entry in entries:
        name, _, weight = entry.rpartition("=")
        try:
            weights[name.strip()] = float(weight)
        except ValueError:
            raise InputError(f"--class_weight takes entries such as crack=5; received {entry!r}.") from None
    return weights


def from_keywords(keywords: Mapping[str, Any]) -> Settings:
    """The settings of flags or keyword arguments. None leaves a setting alone."""
    for name in keywords:
        key = _key_ending_in(name)
        if key and name not in KEYWORDS:
            raise InputError(f"There is no keyword {name!r}. Give it as settings={{{key!r}: ...}}.")
        check_choice("keyword", name, KEYWORDS)
    return from_python({KEYWORDS[name]: value for name, value in keywords.items() if value is not None})


def from_python(settings: Mapping[str, Any]) -> Settings:
    """From nested or dotted keys, whose values may be paths or the user's own code."""
    if not isinstance(settings, Mapping):
        raise InputError(f"settings must be a dict, such as {{'training.epochs': 5}}; received {settings!r}.")
    return combine(nested(key, _plain_value(key, value)) for key, value in flatten(settings).items())


def combine(sources: Iterable[Mapping[str, Any]]) -> Settings:
    """Several sources of settings as one. The later ones win."""
    combined: Settings = {}
    for source in sources:
        if isinstance(source.get("objective"), str):
            source = {**source, "objective": {"name": source["objective"]}}
        data = source.get("data")
        earlier_data = combined.get("data")
        # The count outranks the fraction, so a later fraction has to displace an earlier count.
        if isinstance(data, Mapping) and isinstance(earlier_data, Mapping) and "label_fraction" in data:
            combined["data"] = {key: value for key, value in earlier_data.items() if key != "labels_per_class"}
        combined = presets.merge(combined, source)
    return combined


def check_tables(settings: Mapping[str, Any]) -> None:
    """Raises for a setting that has the right name but lies in the wrong table."""
    for key in flatten(settings):
        is_known = any(f"{key}.".startswith(f"{known}.") for known in _KEYS)
        meant = None if is_known else _key_ending_in(key.rpartition(".")[2])
        if meant:
            raise InputError(f"Unknown setting {key!r}. Did you mean {meant!r}?")


def _plain_value(key: str, value: Any) -> Any:
    # Only what can be called is worth loading Keras for.
    if callable(value) and isinstance(value, keras.Layer):
        raise InputError(f"A run makes its model several times, so {key} takes a function that makes the network.")
    if isinstance(value, objectives.Objective):
        return objectives.table_of(value)
    if isinstance(value, LossTerm):
        return own_terms.table_of(value)
    if isinstance(value, Table):
        return value.get_config()
    if inspect.isclass(value) or inspect.isfunction(value):
        return plugins.name_of(value)
    if isinstance(value, Mapping):
        return {str(name): _plain_value(key, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_value(key, item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _key_ending_in(name: str) -> str | None:
    keys = list(_KEYS)
    for objective in objectives.OBJECTIVES.values():
        keys += [f"objective.{weight}" for weight in objective().get_config()]
    return next((key for key in keys if key.rpartition(".")[2] == name), None)
