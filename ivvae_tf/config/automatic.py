"""The settings that "auto" leaves to the data. Each function is given the training split."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from ivvae_tf import backbones, presets
from ivvae_tf.batches import streams
from ivvae_tf.config.schema import Config, Settings
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import storage
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.data.table import ImageTable
from ivvae_tf.losses.settings import LossSettings

SCALED_WEIGHTS = ("classification_weight", "pseudo_label_weight", "leakage_weight")
# The presets' weights suit MNIST, where drawing every image as the mean image would lose this many nats.
_MNIST_NATS = 170
# A photograph's pixels would otherwise outweigh the prior so far that samples from it mean nothing.
_MAX_GAUSSIAN_NATS = 1000
_PASSES = 25
_MAX_EPOCHS = 200
# The least and the most steps of a run.
_PIXEL_STEPS = (800, 6000)
_PHOTO_DECODER_STEPS = (3000, 3000)
_LINEAR_DECODER_STEPS = (400, 400)
_BACKBONE_STYLE_SIZE = 16
_DRAWN_SIDE = 64
_SAMPLED_ORIGINALS = 64
_LARGEST_SAMPLED_SIDE = 1024
# Fewer patches cost other photos little, but thumbnails and photos of unlike sites need them all (docs/results.md).
_THUMBNAIL_SIDE = 64
_FULL_INPUT_SIZE = 224
_MIN_BACKBONE_SIDE = 24


def choose_backbone(train: ImageTable, config: Config, asked: Mapping[str, Any]) -> Settings:
    """`model.backbone` and any `model.backbone_size`, given the `model` settings that the user has `asked` for.

    Photographs never go without a backbone unless the user says so. For other images the labels decide, as they
    do on a second backbone.
    """
    name = config.model.backbone
    if name == "auto" and config.data.class_names:
        name = backbones.DINOV2_AND_SIGLIP
    if name == "none" or (name == "auto" and (config.preset != AUTO_PRESET or config.recipe == "paper")):
        return _no_backbone(config)
    sample = _sample_originals(train)
    is_small = np.median([max(image.shape[:2]) for image in sample]) <= _THUMBNAIL_SIDE
    side = config.model.backbone_size
    if side is None and (is_small or train.info.site_names):
        side = _FULL_INPUT_SIZE
    if name == "auto":
        if not _wants_backbone(train, config, asked, sample, side):
            return _no_backbone(config)
        _refuse_settings_for_pixels(asked)
        name = backbones.DINOV2_AND_SIGLIP if _wants_second_backbone(train, config, side) else backbones.DEFAULT
    return {"backbone": name} if side is None else {"backbone": name, "backbone_size": side}


def _wants_backbone(
    train: ImageTable, config: Config, asked: Mapping[str, Any], sample: list[np.ndarray], side: int | None
) -> bool:
    if config.model.classifier_only or config.training.finetune not in ("auto", "none") or backbones.suits(sample):
        return True
    is_tiny = np.median([max(image.shape[:2]) for image in sample]) < _MIN_BACKBONE_SIDE
    distorts = any(asked.get("augmentation", {}).values())
    if is_tiny or distorts or _setting_for_pixels(asked):
        return False
    from ivvae_tf.config.backbone_trial import backbone_pays  # Checking the settings must not load TensorFlow.

    return backbone_pays(train, config, side)


def _wants_second_backbone(train: ImageTable, config: Config, side: int | None) -> bool:
    if config.model.views != "auto":
        # The views of a run that kept the second backbone name it.
        return isinstance(config.model.views, dict) and "backbone_2" in config.model.views
    from ivvae_tf.config.backbone_trial import second_backbone_pays

    return second_backbone_pays(train, config, side)


def why_no_backbone(config: Config) -> str:
    """Why "auto" chose none."""
    if config.preset != AUTO_PRESET:
        return f"as the preset {config.preset} has none"
    if config.recipe == "paper":
        return "as in the paper"
    return "since these images do not look like photographs, and no labels show a gain from one"


def derive_settings(
    train: ImageTable, preset: Mapping[str, Any], asked: Mapping[str, Any], has_backbone: bool
) -> Settings:
    """The tables to put between the `auto` preset's and those that the user has `asked` for."""
    asked_model = asked.get("model", {})
    pixels = storage.sample(train.images, 500) / 255
    stddev = max(round(math.sqrt(pixels.var(0).sum() / (2 * _MAX_GAUSSIAN_NATS)), 2), 0.1)
    model = {"image_shape": list(pixels.shape[1:]), "pixel_stddev": stddev}
    if has_backbone:
        tables = presets.with_backbone(asked_model.get("decoder"))
        has_photo_decoder = tables == presets.with_backbone()
        model = _for_photo_decoder(pixels) if has_photo_decoder else model
        step_limits = _PHOTO_DECODER_STEPS if has_photo_decoder else _LINEAR_DECODER_STEPS
        tables = presets.merge(tables, {"model": model | {"style": _BACKBONE_STYLE_SIZE}})
    else:
        tables = {"model": model | _for_pixels(pixels, stddev, preset["model"], asked_model)}
        step_limits = _PIXEL_STEPS
    schedule = _schedule(train, presets.merge(preset, tables), asked, step_limits)
    return presets.merge(tables, {"training": schedule})


def _no_backbone(config: Config) -> Settings:
    if config.data.class_names:
        raise InputError(f"--class_names are read by the backbone {backbones.SIGLIP}. Leave --backbone=none out.")
    if isinstance(config.model.views, dict):
        reason = f", {why_no_backbone(config)}" if config.model.backbone == "auto" else ""
        raise InputError(f"model.views is for a backbone, and there is none{reason}.")
    if config.training.finetune not in ("auto", "none"):
        raise InputError(f"--finetune={config.training.finetune} needs a backbone. Add --backbone={backbones.DEFAULT}.")
    if config.model.classifier_only:
        raise InputError(
            "--classifier_only fits a linear probe, which needs a backbone. Without one the classifier learns together "
            f"with the decoder. Add --backbone={backbones.DEFAULT}, or leave --classifier_only out."
        )
    return {"backbone": "none"}


def _setting_for_pixels(asked: Mapping[str, Any]) -> str | None:
    """The first that only a model without a backbone can take."""
    return next((key for key in ("network", "encoder") if asked.get(key) not in (None, "features")), None)


def _refuse_settings_for_pixels(asked: Mapping[str, Any]) -> None:
    key = _setting_for_pixels(asked)
    if key:
        raise InputError(
            f"These images look like photographs, which get a pretrained backbone, but model.{key} is for a "
            "model without one. Leave that setting out, or add --backbone=none, which makes far more errors."
        )


def _sample_originals(train: ImageTable) -> list[np.ndarray]:
    sample = []
    for row in np.random.default_rng(0).permutation(len(train))[:_SAMPLED_ORIGINALS]:
        image = train.originals.read(row)
        # Only a JPEG comes smaller, and a few dozen other large photos would fill the memory.
        step = math.ceil(max(image.shape) / _LARGEST_SAMPLED_SIDE)
        sample.append(image[::step, ::step].copy())
    return sample


def _for_photo_decoder(pixels: np.ndarray) -> Settings:
    height, width, channels = pixels.shape[1:]
    enlargement = max(_DRAWN_SIDE // max(height, width), 1)
    mean_deviation = float(np.abs(pixels - pixels.mean(0)).mean())
    return {
        "image_shape": [height * enlargement, width * enlargement, channels],
        "pixel_stddev": max(round(mean_deviation, 3), 0.01),
    }


def _for_pixels(pixels: np.ndarray, stddev: float, preset: Mapping[str, Any], asked: Mapping[str, Any]) -> Settings:
    # Ink on a plain ground suits the Bernoulli, which all but ignores errors in the mid-tones.
    likelihood = "bernoulli" if np.mean((pixels < 0.1) | (pixels > 0.9)) > 0.4 else "gaussian"
    if asked.get("likelihood", likelihood) == "bernoulli":
        nats = (_entropy(pixels.mean(0)) - _entropy(pixels).mean(0)).sum()
    else:
        nats = pixels.var(0).sum() / (2 * asked.get("pixel_stddev", stddev) ** 2)
    scale = max(nats / _MNIST_NATS, 0.1)
    weights = dict(LossSettings()) | dict(preset)
    scaled_weights = {name: float(f"{scale * weights[name]:.2g}") for name in SCALED_WEIGHTS}
    return {"style": 10 if pixels.shape[3] == 1 else 16, "likelihood": likelihood, **scaled_weights}


def _schedule(
    train: ImageTable, preset: Mapping[str, Any], asked: Mapping[str, Any], step_limits: tuple[int, int]
) -> Settings:
    batch_size = preset.get("training", {}).get("batch_size", streams.DEFAULT_SIZE)
    if preset["model"].get("pseudo_label_weight"):
        # Pseudo-labels are balanced within a batch, which therefore has to hold each class a few times.
        classes = max(len(names) for names in train.info.value_names.values())
        batch_size = max(batch_size, min(5 * classes, 640))
    used_batch_size = asked.get("training", {}).get("batch_size", batch_size)
    labelled_share = (preset["model"] | asked.get("model", {})).get("labelled_share", 0.5)
    epoch_steps = math.ceil(len(train) / streams.main_size(used_batch_size, labelled_share))
    steps = int(np.clip(_PASSES * epoch_steps, *step_limits))
    return {"batch_size": batch_size, "epochs": int(np.clip(round(steps / epoch_steps), 1, _MAX_EPOCHS))}


def _entropy(probs: np.ndarray) -> np.ndarray:
    return special.entr(probs) + special.entr(1 - probs)
