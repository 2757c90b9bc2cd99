"""The constructor's arguments that a preset stands for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ivvae_tf import data as sources
from ivvae_tf import objectives, presets
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import Latents
from ivvae_tf.data.dataset import AUTO_PRESET, Dataset
from ivvae_tf.data.labels import as_labels, class_counts
from ivvae_tf.model import derived, view_choice


def arguments(name: str, recipe: str, data: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    heads = len(changes["classes"]) if isinstance(changes.get("classes"), Mapping) else 1
    preset, changes = presets.for_heads(presets.load(name, recipe), heads), dict(changes)
    preset["model"]["class_prior"] = None
    if data is not None and name != AUTO_PRESET:
        raise InputError(f'Only the preset "auto" is derived from data; "{name}" has settings of its own.')
    if data is not None:
        count = changes["classes"] if isinstance(changes.get("classes"), int) else None
        dataset = data if isinstance(data, Dataset) else sources.load(data, classes=count)
        chosen = derived.choose_backbone(dataset, name, recipe, changes)
        changes["backbone"] = chosen.backbone
        labels = np.stack([dataset.train.factors[factor] for factor in dataset.head_factors(()).values()], 1)
        preset = presets.merge(preset, presets.for_labels(preset, labels))
        if chosen.backbone and not chosen.backbone.views:
            changes["backbone"] = view_choice.chosen(chosen.backbone, dataset.train, labels)
        preset = presets.merge(preset, derived.settings(dataset, preset, {"model": changes}, bool(chosen.backbone)))
        preset["model"] |= _of_labels(dataset) | {"sites": dataset.site_names}
        if isinstance(data, tuple) and len(data) == 2 and data[1] is not None:
            # What `fit` would refuse of the same labels.
            as_labels(data[1], Latents.parse(changes.get("classes", preset["model"]["classes"]), 1).heads)
    elif name == AUTO_PRESET and not {"image_shape", "classes"} <= changes.keys():
        raise InputError(
            'The preset "auto" is derived from data. Pass them, as in IVVAE.from_preset("auto", '
            "data=(images, labels)), or give image_shape and classes."
        )
    elif changes.get("backbone") not in (None, "none"):
        preset = presets.merge(preset, presets.with_backbone(changes.get("decoder")))
    settings = {"objective": "iv_vae", **preset["model"], **changes}
    if isinstance(objective := settings["objective"], str):
        settings["objective"] = objectives.get(objective, **preset.get("objectives", {}).get(objective, {}))
    return settings


def _of_labels(dataset: Dataset) -> dict[str, Any]:
    names = {head: dataset.value_names[factor] for head, factor in dataset.head_factors(()).items()}
    labels = {head: dataset.train.factors[factor] for head, factor in dataset.head_factors(()).items()}
    prior = {head: class_counts(labels[head], len(names[head])) + 1 for head in names}
    return {"classes": names, "class_prior": prior, "pixel_range": dataset.pixel_range}
