"""Resolves a user's settings into a `Config`, for the commands, `ivvae_tf.run` and `IVVAE.from_preset` alike.

Precedence: defaults < preset < what the data decide < the user's settings.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ivvae_tf import objectives, presets
from ivvae_tf.backbones.pretrained_files import NAMED, split_names
from ivvae_tf.config import automatic
from ivvae_tf.config.label_budget import draw_labels
from ivvae_tf.config.schema import IN_MEMORY, Config, Settings, flatten
from ivvae_tf.config.sources import check_tables, combine
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import loading
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.data.table import ImageTable

_DEFAULT_FACTOR_WEIGHT = 100.0


def resolve(settings: Mapping[str, Any], table: ImageTable | None = None) -> Config:
    """The checked config. It imports the objective that the settings name, to check its weights.

    Without a `table`, whatever the data would decide stays at its default, and the backbone may stay "auto".
    """
    default_preset = AUTO_PRESET if table is None else table.info.preset
    settings = combine([{"preset": default_preset, "recipe": presets.DEFAULT_RECIPE}, settings])
    if not settings.get("dataset"):
        raise InputError("No dataset was given. Try --dataset=mnist_sample, which needs no download.")
    check_tables(settings)
    if flatten(settings).get("model.classifier_only") is True:
        # The warm start gives this decoder for nothing, and the model stays a whole IV-VAE.
        settings = combine([{"model": {"decoder": "components"}, "training": {"finetune": "none"}}, settings])
    if flatten(settings).keys() & {"training.select_epoch", "training.selection"}:
        # Otherwise a preset's patience would choose the epoch.
        settings = combine([{"training": {"patience": 0}}, settings])
    preset = _load_preset(settings)
    config = _parse(preset, settings)

    derived: Settings = {}
    if table is not None:
        train = draw_labels(table, config).in_split(TRAIN)
        settings = combine([settings, {"model": automatic.choose_backbone(train, config, settings.get("model", {}))}])
        derived = presets.for_labels(preset, train.training_labels)
    has_backbone = settings.get("model", {}).get("backbone", "auto") not in ("auto", "none")
    if table is not None and config.preset == AUTO_PRESET:
        derived = automatic.derive_settings(train, presets.merge(preset, derived), settings, has_backbone)
    elif has_backbone:
        derived = presets.with_backbone(settings["model"].get("decoder"))
    return with_absolute_paths(_parse(combine([preset, derived]), settings))


def with_absolute_paths(config: Config) -> Config:
    """So that the run can be opened from any folder."""
    dataset = config.dataset
    if dataset not in (*loading.NAMES, IN_MEMORY):
        dataset = _absolute(dataset)
    backbone = "+".join(
        name if name in ("auto", "none", *NAMED) else _absolute(name) for name in split_names(config.model.backbone)
    )
    data = config.data.changed(
        data_dir=config.data.data_dir and _absolute(config.data.data_dir),
        labels=tuple(map(_absolute, config.data.labels)),
        factors=tuple(map(_absolute, config.data.factors)),
    )
    return config.changed(dataset=dataset, data=data, model=config.model.changed(backbone=backbone))


def _load_preset(settings: Settings) -> Settings:
    given = flatten(settings)
    heads = given.get("data.heads")
    head_count = len(heads) if isinstance(heads, list | tuple) else 1
    preset = presets.for_heads(presets.load(settings["preset"], settings["recipe"]), head_count)
    if any(key.startswith("data.supervised_factors.") for key in given):
        preset["model"].setdefault("factor_weight", _DEFAULT_FACTOR_WEIGHT)
    return preset


def _parse(preset: Settings, settings: Settings) -> Config:
    """A preset also holds what is no setting: `rho`, its number of classes, and weights for every objective."""
    defaults = {key: value for key, value in preset.items() if key not in ("rho", "objectives")}
    defaults["model"] = {key: value for key, value in preset["model"].items() if key != "classes"}
    config = Config.parse(combine([defaults, settings]))

    weights = dict(config.objective)
    name = weights.pop("name", "iv_vae")
    if not isinstance(name, str):
        raise InputError(f"objective.name must be text; received {name!r}.")
    preset_weights = preset.get("objectives", {}).get(name, {})
    objective = objectives.get(name, **(preset_weights | weights))
    return config.changed(objective=objectives.table_of(objective))


def _absolute(path: str) -> str:
    expanded = Path(path).expanduser()
    return str(expanded.resolve()) if expanded.exists() else path
