"""Chooses the settings that `auto` leaves to the data. Runs and `IVVAE.from_preset` both ask here."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ivvae_tf import backbones, presets
from ivvae_tf.batches import streams
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import Dataset
from ivvae_tf.data.images import storage
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.losses.settings import LossSettings

# The presets' weights suit MNIST, where drawing every image as the mean image would lose this many nats.
_MNIST_NATS = 170
# A photograph's pixels would otherwise outweigh the prior so far that samples from it mean nothing.
_MOST_GAUSSIAN_NATS = 1000
_PASSES, _FEWEST_STEPS, _MOST_STEPS, _MOST_EPOCHS = 25, 800, 6000, 200
_PHOTO_STEPS, _LINEAR_STEPS, _BACKBONE_STYLE, _DRAWN_SIDE = 3000, 400, 16, 64
_JUDGED_IMAGES, _LARGEST_JUDGED = 64, 1024
# Fewer patches cost other photos little, but thumbnails and photos of unlike sites need them all (docs/results.md).
_THUMBNAIL_SIDE, _FULL_SIZE = 64, 224
SCALED_WEIGHTS = ("classification_weight", "pseudo_label_weight", "leakage_weight")


class Chosen(NamedTuple):
    """The `backbone` or None, and a sentence that says which and why."""

    backbone: backbones.Backbone | None
    sentence: str


def choose_backbone(dataset: Dataset, preset: str, recipe: str, asked: Mapping[str, Any]) -> Chosen:
    """The backbone for these data, given the `model` settings that the user has `asked` for.

    Photographs never go without one unless the user says so.
    """
    name, purpose = asked.get("backbone", "auto") or "none", ""
    if name == "none":
        return Chosen(None, "Backbone: none.")
    sample = functools.cache(lambda: _some_originals(dataset))
    if name == "auto":
        if reason := _reason_for_none(sample, preset, recipe):
            return Chosen(None, f"Backbone: none, {reason}.")
        if own := [key for key in ("network", "encoder") if asked.get(key) not in (None, "features")]:
            raise InputError(
                f"These images look like photographs, which get a pretrained backbone, but model.{own[0]} is for a "
                "model without one. Leave that setting out, or add --backbone=none, which makes far more errors."
            )
        name, purpose = backbones.DEFAULT, ", for photographs"
    size = asked.get("backbone_size") or (
        None if isinstance(name, backbones.Backbone) else _size_for(sample(), dataset)
    )
    backbone = backbones.load(name, size=size).augmented(asked.get("augmentation") or {})
    mirrored = ", averaged over mirror images" if backbone.flips else ""
    return Chosen(backbone, f"Backbone: {backbone.source}{purpose}{mirrored}.")


def _reason_for_none(sample: Callable[[], list[np.ndarray]], preset: str, recipe: str) -> str | None:
    if preset != AUTO_PRESET:
        return f"as the preset {preset} has none"
    if recipe == "paper":
        return "as in the paper"
    return None if backbones.suits(sample()) else "since these images do not look like photographs"


def _size_for(sample: list[np.ndarray], dataset: Dataset) -> int | None:
    is_small = np.median([max(image.shape[:2]) for image in sample]) <= _THUMBNAIL_SIDE
    return _FULL_SIZE if is_small or dataset.site_names else None


def _some_originals(dataset: Dataset) -> list[np.ndarray]:
    originals = dataset.train.at_own_size
    # Only a JPEG comes smaller, and a few dozen other large photos would fill the memory.
    whole = map(originals.read, np.random.default_rng(0).permutation(len(originals))[:_JUDGED_IMAGES])
    return [image[:: (step := -(-max(image.shape) // _LARGEST_JUDGED)), ::step].copy() for image in whole]


def settings(
    dataset: Dataset, preset: Mapping[str, Any], asked: Mapping[str, Any], has_backbone: bool
) -> dict[str, Any]:
    """The tables to put between the `auto` preset's and those that the user has `asked` for."""
    pixels = storage.sample(dataset.train.images, 500) / 255
    variance = pixels.var(0).sum()
    stddev = max(round(math.sqrt(variance / (2 * _MOST_GAUSSIAN_NATS)), 2), 0.1)
    shape = {"image_shape": list(pixels.shape[1:]), "pixel_stddev": stddev}
    if not has_backbone:
        tables = {"model": shape | _for_pixels(pixels, stddev, preset["model"], asked.get("model", {}))}
        limits = (_FEWEST_STEPS, _MOST_STEPS)
    elif (tables := presets.with_backbone(asked.get("model", {}).get("decoder"))) == presets.with_backbone():
        tables, limits = presets.merge(tables, {"model": _for_photos(pixels)}), (_PHOTO_STEPS, _PHOTO_STEPS)
    else:
        tables, limits = presets.merge(tables, {"model": shape}), (_LINEAR_STEPS, _LINEAR_STEPS)
    tables["model"].setdefault("style", _BACKBONE_STYLE)
    return presets.merge(tables, {"training": _schedule(dataset, presets.merge(preset, tables), asked, *limits)})


def _for_photos(pixels: np.ndarray) -> dict[str, Any]:
    *sides, channels = pixels.shape[1:]
    enlarged = [side * max(_DRAWN_SIDE // max(sides), 1) for side in sides]
    spread = max(round(float(np.abs(pixels - pixels.mean(0)).mean()), 3), 0.01)
    return {"image_shape": [*enlarged, channels], "pixel_stddev": spread}


def _for_pixels(
    pixels: np.ndarray, stddev: float, preset: Mapping[str, Any], asked: Mapping[str, Any]
) -> dict[str, Any]:
    # Ink on a plain ground suits the Bernoulli, which all but ignores errors in the mid-tones.
    likelihood = "bernoulli" if np.mean((pixels < 0.1) | (pixels > 0.9)) > 0.4 else "gaussian"
    if asked.get("likelihood", likelihood) == "bernoulli":
        nats = (_entropy(pixels.mean(0)) - _entropy(pixels).mean(0)).sum()
    else:
        nats = pixels.var(0).sum() / (2 * asked.get("pixel_stddev", stddev) ** 2)
    scale, weights = max(nats / _MNIST_NATS, 0.1), dict(LossSettings()) | dict(preset)
    return {
        "style": 10 if pixels.shape[3] == 1 else 16,
        "likelihood": likelihood,
        **{name: float(f"{scale * weights[name]:.2g}") for name in SCALED_WEIGHTS},
    }


def _schedule(
    dataset: Dataset, preset: Mapping[str, Any], asked: Mapping[str, Any], fewest: int, most: int
) -> dict[str, int]:
    # Pseudo-labels are balanced within a batch, which therefore has to hold each class a few times.
    classes = max(len(names) for names in dataset.value_names.values())
    own_size = preset.get("training", {}).get("batch_size", streams.DEFAULT_SIZE)
    batch_size = max(own_size, min(5 * classes, 640)) if preset["model"].get("pseudo_label_weight") else own_size
    asked_size = asked.get("training", {}).get("batch_size", own_size)
    share = (preset["model"] | asked.get("model", {})).get("labelled_share", 0.5)
    main = streams.main_size(batch_size if asked_size == own_size else asked_size, share)
    epoch_steps = math.ceil(len(dataset.train.images) / main)
    steps = min(max(_PASSES * epoch_steps, fewest), most)
    return {"batch_size": batch_size, "epochs": min(max(round(steps / epoch_steps), 1), _MOST_EPOCHS)}


def _entropy(probs: np.ndarray) -> np.ndarray:
    return special.entr(probs) + special.entr(1 - probs)
