"""Gathers a run's settings. Precedence: defaults < preset < what the data decide < config file < flags."""

import inspect
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ivvae_tf import objectives, presets
from ivvae_tf.backbones.pretrained_files import NAMED
from ivvae_tf.core import plugins
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.lazy import keras
from ivvae_tf.core.settings import Table
from ivvae_tf.data import loading
from ivvae_tf.data.options import DataOptions
from ivvae_tf.losses import own_terms
from ivvae_tf.losses.term import LossTerm
from ivvae_tf.runs.config import IN_MEMORY, Config, Settings, flatten

_FACTOR_WEIGHT = 100.0
_KEYS = [key for key, _ in Config.settings()]
# Each of these settings is also a flag and a keyword, under the last part of its key.
KEYWORDS = {
    key.rpartition(".")[2]: key
    for key in (
        *("dataset", "preset", "recipe", "objective", "seed"),
        *(f"data.{name}" for name in DataOptions.model_fields if name != "classes"),
        "data.labels_per_class",
        *("model.backbone", "training.epochs", "training.precision"),
    )
}


def read_toml(path: str | Path) -> Settings:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def setting(key: str, value: Any) -> Settings:
    """The nested tables that set one dotted key."""
    first, _, rest = key.partition(".")
    return {first: setting(rest, value) if rest else value}


def parse_assignment(text: str) -> Settings:
    """The settings of `key=value`. The value is TOML, or text with no need for quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"--set takes key=value, such as training.epochs=30; received {text!r}.")
    try:
        return setting(key, tomllib.loads(f"value = {value}")["value"])
    except tomllib.TOMLDecodeError:
        return setting(key, value)


def of_keywords(keywords: Mapping[str, Any]) -> Settings:
    """The settings of flags or keyword arguments. None leaves a setting alone."""
    for name in keywords:
        if name not in KEYWORDS and (key := _key_ending_in(name)):
            raise InputError(f"There is no keyword {name!r}. Give it as settings={{{key!r}: ...}}.")
        check_choice("keyword", name, KEYWORDS)
    return of_python({KEYWORDS[name]: value for name, value in keywords.items() if value is not None})


def of_python(settings: Mapping[str, Any]) -> Settings:
    """Plain nested tables, from nested or dotted keys whose values may be paths or the user's own code."""
    if not isinstance(settings, Mapping):
        raise InputError(f"settings must be a dict, such as {{'training.epochs': 5}}; received {settings!r}.")
    return combine(setting(key, _plain(key, value)) for key, value in flatten(settings).items())


def combine(layers: Iterable[Mapping[str, Any]]) -> Settings:
    """Layers of settings as one, the later ones winning."""
    combined: Settings = {}
    for layer in layers:
        if isinstance(layer.get("objective"), str):
            layer = {**layer, "objective": {"name": layer["objective"]}}
        data, earlier = layer.get("data"), combined.get("data")
        # The count outranks the fraction, so a later fraction has to displace an earlier count.
        if isinstance(data, Mapping) and isinstance(earlier, Mapping) and "label_fraction" in data:
            combined["data"] = {key: value for key, value in earlier.items() if key != "labels_per_class"}
        combined = presets.merge(combined, layer)
    return combined


def resolve(
    settings: Mapping[str, Any], default_preset: str = "mnist", derived: Mapping[str, Any] | None = None
) -> Config:
    """The config that a user's settings give, on top of their preset and of what is `derived` from the data.

    It imports the objective that the settings name, to check its weights.
    """
    settings = combine([{"preset": default_preset, "recipe": presets.DEFAULT_RECIPE}, settings])
    if not settings.get("dataset"):
        raise InputError("No dataset was given. Try --dataset=mnist_sample, which needs no download.")
    _check_places(settings)
    heads = flatten(settings).get("data.heads")
    preset = presets.load(settings["preset"], settings["recipe"])
    beneath = combine([presets.for_heads(preset, len(heads) if isinstance(heads, list | tuple) else 1), derived or {}])
    preset_weights = beneath.pop("objectives", {})
    beneath.pop("rho", None)
    del beneath["model"]["classes"]  # A run takes its classes from the data.
    if any(key.startswith("data.supervised_factors.") for key in flatten(settings)):
        beneath["model"].setdefault("factor_weight", _FACTOR_WEIGHT)
    config = Config.parse(combine([beneath, settings]))

    weights = dict(config.objective)
    if not isinstance(name := weights.pop("name", "iv_vae"), str):
        raise InputError(f"objective.name must be text; received {name!r}.")
    objective = objectives.table_of(objectives.get(name, **preset_weights.get(name, {}) | weights))
    return located(config.changed(objective=objective))


def located(config: Config) -> Config:
    """With absolute paths, so that the run can be opened from any folder."""
    dataset, data, backbone = config.dataset, config.data, config.model.backbone
    if backbone not in ("auto", "none", *NAMED):
        backbone = _absolute(backbone)
    return config.changed(
        dataset=dataset if dataset in (*loading.NAMES, IN_MEMORY) else _absolute(dataset),
        data=data.changed(
            data_dir=data.data_dir and _absolute(data.data_dir),
            labels=tuple(map(_absolute, data.labels)),
            factors=tuple(map(_absolute, data.factors)),
        ),
        model=config.model.changed(backbone=backbone),
    )


def _absolute(path: str) -> str:
    expanded = Path(path).expanduser()
    return str(expanded.resolve()) if expanded.exists() else path


def _plain(key: str, value: Any) -> Any:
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
    if isinstance(value, list | tuple):
        return [_plain(key, item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _check_places(settings: Mapping[str, Any]) -> None:
    """Raises for a setting that has the right name but lies in the wrong table."""
    for key in flatten(settings):
        is_known = any(f"{key}.".startswith(f"{known}.") for known in _KEYS)
        if not is_known and (meant := _key_ending_in(key.rpartition(".")[2])):
            raise InputError(f"Unknown setting {key!r}. Did you mean {meant!r}?")


def _key_ending_in(name: str) -> str | None:
    weights = (f"objective.{weight}" for kind in objectives.OBJECTIVES.values() for weight in kind().get_config())
    return next((key for key in (*_KEYS, *weights) if key.rpartition(".")[2] == name), None)
