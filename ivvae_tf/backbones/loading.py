"""Makes a backbone of whatever names or holds a pretrained network."""

import json
from collections.abc import Sequence
from pathlib import Path

import keras

from ivvae_tf.backbones import input_ranges, pretrained_files
from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.backbones.dinov2 import Dinov2
from ivvae_tf.backbones.input_ranges import InputRange
from ivvae_tf.backbones.keras_networks import KerasNetwork
from ivvae_tf.backbones.siglip import Siglip
from ivvae_tf.core import plugins
from ivvae_tf.core.errors import InputError

_BUILT_IN_FAMILIES = (Dinov2, Siglip)


def load(
    source: str | Path | keras.Model | Backbone,
    input_range: str | Sequence[float] | None = None,
    size: int | None = None,
) -> Backbone:
    """A frozen network for photos. Raises `Unavailable` if it would have to be downloaded and cannot be.

    Args:
        source: `dinov2_small`, `dinov2_base` or `siglip_base`; `hf://OWNER/NAME`, perhaps with `@REVISION`; a folder
            saved by transformers, timm or KerasHub; a Keras model from images [B, H, W, 1 or 3] to features, which is
            copied; a `.keras` file of one; or `module:function`, which returns any of these.
        input_range: the values that the network takes for black and white, such as (0, 255); "imagenet" for
            ImageNet's mean and deviation; or "caffe". By default it is read from the network or its files.
        size: the side in pixels at which a DINOv2 or a SigLIP sees images. By default a DINOv2 takes 182.
    """
    if isinstance(source, Backbone) and input_range is None:
        return source
    if not isinstance(source, str | Path | keras.Model):
        raise InputError(f"A backbone must be a name, a path or a Keras model; received {source!r}.")
    name = source.name if isinstance(source, keras.Model) else str(source)
    if isinstance(source, str) and pretrained_files.is_function(name):
        made = load(plugins.load(name)(), input_range, size)
        return Backbone(made.network, name, made.mean, made.stddev, name=made.name)
    found = source if isinstance(source, keras.Model) else pretrained_files.path_of(name)
    asked = None if input_range is None else input_ranges.parse(input_range)
    try:
        if isinstance(found, Path) and found.is_dir():
            network, scaling = _load_folder(found, asked, size)
        else:
            network, scaling = _load_keras_model(found, asked)
        return Backbone(network, name, scaling.mean, scaling.stddev, name="backbone")
    except InputError:
        raise
    except Exception as error:  # Three libraries read these files, each with errors of its own.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The backbone {name} cannot be loaded ({type(error).__name__}: {reason}). If its files are damaged, "
            "fetch them again. Otherwise choose a Keras model that can be saved, or an image network that KerasHub "
            "reads, such as DINOv2, ViT or one of timm's ResNets."
        ) from error


def _load_keras_model(source: keras.Model | Path, asked: InputRange | None) -> tuple[keras.Layer, InputRange]:
    model = keras.saving.load_model(source, compile=False) if isinstance(source, Path) else source
    input_range = asked or input_ranges.infer_from_model(model)
    return KerasNetwork.from_model(model, input_range.bgr), input_range


def _load_folder(folder: Path, asked: InputRange | None, size: int | None) -> tuple[keras.Layer, InputRange]:
    config = json.loads((folder / "config.json").read_bytes())
    input_range = asked or input_ranges.read_from_folder(folder, config)
    for family in _BUILT_IN_FAMILIES:
        if family.can_read(config) and not input_range.bgr:
            files = pretrained_files.weight_files(config, folder.joinpath)
            return family.from_checkpoint(config, files, size), input_range
    return KerasNetwork.from_folder(folder, config, input_range.bgr), input_range
