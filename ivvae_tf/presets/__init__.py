"""The settings for each dataset, as TOML files that state only how they differ from the defaults.

A file's plain tables hold for both recipes, and those under `tuned` or `paper` for that recipe alone.
"""

import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import PurePath
from typing import Any

import numpy as np

from ivvae_tf.core.errors import check_choice

RECIPES = ("tuned", "paper")
DEFAULT_RECIPE = "tuned"


def names() -> list[str]:
    found = []
    for file in resources.files(__name__).iterdir():
        path = PurePath(file.name)
        if path.match("[!_]*.toml"):
            found.append(path.stem)
    return sorted(found)


def load(name: str, recipe: str) -> dict[str, Any]:
    """A preset's tables: those of a config, and under `objectives` the weights of each objective."""
    check_choice("preset", name, names())
    check_choice("recipe", recipe, RECIPES)
    preset = _read(name)
    recipes = {other: preset.pop(other, {}) for other in RECIPES}
    base = load(preset.pop("extends"), recipe) if "extends" in preset else {}
    return merge(merge(base, preset), recipes[recipe])


def for_heads(preset: Mapping[str, Any], heads: int) -> dict[str, Any]:
    """A preset's tables, with those under `several_heads` on top if the model has several."""
    tables = dict(preset)
    changes = tables.pop("several_heads", {})
    return merge(tables, changes) if heads > 1 else tables


def for_labels(preset: Mapping[str, Any], labels: np.ndarray) -> dict[str, Any]:
    """The tables that go on top of a preset with a `rho`, for training labels [N, heads] with -1 for none."""
    labelled = int((labels >= 0).any(1).sum())
    if not preset.get("rho") or not labelled:
        return {}
    weight = preset["rho"] * (labelled + len(labels)) / labelled
    return {"model": {"classification_weight": round(weight, 6)}}


def with_backbone(decoder: object = None) -> dict[str, Any]:
    """The tables that go on top of any preset when the model has a backbone, and that `decoder` or the default."""
    tables = _read("_backbone")
    changes = tables.pop("other_decoder")
    return tables if decoder in (None, tables["model"]["decoder"]) else merge(tables, changes)


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(resources.files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` on top, table by table."""
    merged = dict(base)
    for key, value in changes.items():
        if is_table(key, value) and is_table(key, base.get(key)):
            merged[key] = merge(base[key], value)
        else:
            merged[key] = value
    return merged


def is_table(key: str, value: Any) -> bool:
    # A table of style vectors or of shares is one value: merging two would give a third.
    return isinstance(value, Mapping) and key.rpartition(".")[2] not in (
        "style",
        "class_prior",
        "class_weight",
        "class_names",
        "views",
    )
