"""The arguments of `IVVAE` that a config, or a preset, stands for."""

from collections.abc import Mapping
from typing import Any

from ivvae_tf import objectives, presets
from ivvae_tf.config.resolve import resolve
from ivvae_tf.config.schema import IN_MEMORY, Config, Settings
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.latents import Latents
from ivvae_tf.data import Dataset, loading
from ivvae_tf.data.labels import as_labels, class_counts
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.probe.probe import Probe
from ivvae_tf.vae.autoencoder import LabelShares

# Settings that a run turns into the feature extractor.
_EXTRACTOR_SETTINGS = ("backbone", "backbone_size", "backbone_precision", "views")
# The constructor's arguments that have a say in the settings which "auto" derives.
_STEERING_ARGUMENTS = ("backbone", "encoder", "decoder", "network", "likelihood", "pixel_stddev", "labelled_share")


def arguments_from_config(config: Config, table: ImageTable | None) -> dict[str, Any]:
    """All but the `backbone`. Without a table they also lack what it would say, such as the classes."""
    arguments = {key: value for key, value in config.model if key not in _EXTRACTOR_SETTINGS}
    weights = dict(config.objective)
    arguments["objective"] = objectives.get(weights.pop("name"), **weights)
    arguments["class_prior"] = None
    if table is not None:
        arguments["classes"] = table.class_names
        arguments["class_prior"] = _class_prior(config.model.class_prior, table)
        arguments["sites"] = table.info.site_names
        arguments["pixel_range"] = table.info.pixel_range
    return arguments


def arguments_from_preset(name: str, recipe: str, data: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    """`IVVAE.from_preset` documents it."""
    preset_classes = presets.load(name, recipe)["model"]["classes"]
    if data is not None and name != AUTO_PRESET:
        raise InputError(f'Only the preset "auto" is derived from data; "{name}" has settings of its own.')
    if data is None and name == AUTO_PRESET and not {"image_shape", "classes"} <= changes.keys():
        raise InputError(
            'The preset "auto" is derived from data. Pass them, as in IVVAE.from_preset("auto", '
            "data=(images, labels)), or give image_shape and classes."
        )
    table = None if data is None else _load(data, changes.get("classes"))
    config = resolve({"dataset": IN_MEMORY, "preset": name, "recipe": recipe} | _as_settings(changes, table), table)

    arguments = {"classes": preset_classes} | arguments_from_config(config, table) | dict(changes)
    if isinstance(arguments["objective"], str):
        arguments["objective"] = arguments_from_config(config, None)["objective"]
    # Unlike a run, it stays float32 unless asked, so that `predict` and calling the model agree as Keras users expect.
    precision = arguments.pop("backbone_precision", None)
    if table is None:
        if precision and arguments.get("backbone") not in (None, "none", "auto"):
            arguments["backbone"] = FeatureExtractor.load(arguments["backbone"]).with_precision(precision)
        return arguments
    if isinstance(data, tuple) and len(data) == 2 and data[1] is not None:
        # What `fit` would refuse of the same labels.
        as_labels(data[1], Latents.parse(arguments["classes"], 1).heads)
    arguments["backbone"] = _fitted_extractor(config, table, changes)
    return arguments


def _load(data: Any, classes: Any) -> ImageTable:
    if isinstance(data, Dataset):
        return data.table
    return loading.load(data, classes=classes if isinstance(classes, int) else None).table


def _as_settings(changes: Mapping[str, Any], table: ImageTable | None) -> Settings:
    """The constructor's arguments as far as a config can hold them. An object stands as a placeholder."""
    model = {}
    for key in _STEERING_ARGUMENTS:
        value = changes.get(key)
        if value is not None:
            model[key] = value if isinstance(value, str | int | float) else IN_MEMORY
    if changes.get("backbone", "auto") is None:
        model["backbone"] = "none"
    settings: Settings = {"model": model}
    if table is not None and table.info.named_classes:
        settings["data"] = {"class_names": table.info.named_classes}
    if isinstance(changes.get("objective"), str):
        settings["objective"] = changes["objective"]
    if table is None and isinstance(changes.get("classes"), Mapping):
        settings["data"] = {"heads": list(changes["classes"])}
    return settings


def _fitted_extractor(config: Config, table: ImageTable, changes: Mapping[str, Any]) -> FeatureExtractor | None:
    if config.model.backbone == "none":
        return None
    source = changes["backbone"] if config.model.backbone == IN_MEMORY else config.model.backbone
    extractor = FeatureExtractor.load(source, config.model.backbone_size)
    extractor = extractor.with_augmentation(changes.get("augmentation") or {})
    extractor = extractor.with_precision(changes.get("backbone_precision") or extractor.precision)
    extractor = extractor.with_classes_of(table)
    if extractor.fusion.view_shares:
        return extractor
    return extractor.replace(fusion=Probe.choose_fusion(extractor(table.originals), table))


def _class_prior(prior: Any, table: ImageTable) -> Any:
    """`model.class_prior` as `IVVAE` takes it."""
    if isinstance(prior, str):
        check_choice("model.class_prior", prior, ("even", "labels"))
        return _label_counts(table) if prior == "labels" else None
    if isinstance(prior, Mapping) and len(table.class_names) == 1:
        (classes,) = table.class_names.values()
        if set(prior) != set(classes):
            raise InputError(f"model.class_prior needs a share for each of {list(classes)}; it has {list(prior)}.")
        return [prior[name] for name in classes]
    return prior


def _label_counts(table: ImageTable) -> LabelShares:
    """By head, with one more of each class, so that none has a prior of 0."""
    counts = LabelShares()
    for (head, names), class_ids in zip(table.class_names.items(), table.training_labels.T, strict=True):
        counts[head] = class_counts(class_ids, len(names)) + 1
    return counts
