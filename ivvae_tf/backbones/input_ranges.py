"""Finds out how a network wants its pixels scaled. With the wrong scale it runs all the same, on worse features."""

import contextlib
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from ivvae_tf.core.errors import InputError


class InputRange(NamedTuple):
    """A network takes RGB images from 0 to 1, less `mean` and over `stddev`; with `bgr`, then blue first."""

    mean: Any
    stddev: Any
    bgr: bool = False


RANGES = {
    "imagenet": InputRange([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "caffe": InputRange(np.array([123.68, 116.779, 103.939]) / 255, 1 / 255, bgr=True),
}
# Every published network of these families was trained with ImageNet's statistics. That is not so of ViT or DeiT.
_IMAGENET_FAMILIES = ("dinov2", "dinov3", "swin", "resnet", "densenet")
# An early layer of each of `keras.applications`. Unlike the model's name, it outlasts a new head or a cut.
_APPLICATIONS: dict[str, Any] = {
    "conv2_block1_add|block1_pool": "caffe",  # ResNet, VGG
    r"conv2_block1_concat|.*_stage_0_block_0_depthwise_conv": "imagenet",  # DenseNet, ConvNeXt
    "conv2_block1_preact_bn|block1_conv1_bn|mixed0|mixed_5b|stem_conv1": (
        -1,
        1,
    ),  # ResNetV2, Xception, Inception, NASNet
    "conv_dw_1|bn_Conv1|expanded_conv_project_bn": (-1, 1),  # MobileNet 1 to 3
    "block1a_project_conv": None,  # EfficientNet, whose sizes differ in this
}
_HOW_TO_SAY = (
    "Say which it takes, with ivvae_tf.backbones.load(..., input_range=(0, 1)), or (0, 255), (-1, 1), "
    '"imagenet" or "caffe".'
)


def parse(input_range: str | Sequence[float]) -> InputRange:
    """From a name in `RANGES`, or from the values that the network takes for black and for white."""
    if isinstance(input_range, str) and input_range in RANGES:
        return RANGES[input_range]
    ends = np.asarray(input_range)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not ends[0] < ends[1]:
        raise InputError(f"input_range must be (black, white), {' or '.join(RANGES)}; received {input_range!r}.")
    return InputRange(-ends[0] / (ends[1] - ends[0]), 1 / (ends[1] - ends[0]))


def of_folder(folder: Path, config: Mapping[str, Any]) -> InputRange:
    """What the network was trained with, from wherever its library keeps that."""
    if timm := config.get("pretrained_cfg"):
        return InputRange(timm["mean"], timm["std"])
    if converter := _json(folder / "image_converter.json").get("config"):
        stddev = 1 / (255 * np.array(converter["scale"] or 1.0))
        return InputRange(-np.array(converter["offset"] or 0.0) * stddev, stddev)
    transformers = _json(folder / "preprocessor_config.json")
    if not transformers.get("do_normalize", True):
        return parse((0, 1) if transformers.get("do_rescale", True) else (0, 255))
    if "image_mean" in transformers:
        return InputRange(transformers["image_mean"], transformers["image_std"])
    family = config.get("model_type") or config.get("class_name", "")
    if family.lower().startswith(_IMAGENET_FAMILIES):
        return RANGES["imagenet"]
    file = "image_converter.json" if "class_name" in config else "preprocessor_config.json"
    raise InputError(
        f"Nothing in {folder} says how this network ({family}) wants its pixels scaled. Copy its {file} there, from "
        f"where the weights came. Or, in Python: {_HOW_TO_SAY}"
    )


def of_model(model: keras.Model) -> InputRange:
    """From the model's own scaling layer, or else from its being one of `keras.applications`."""
    operations = list(_operations(model))
    for operation in operations:
        if isinstance(operation, keras.layers.Rescaling):
            return parse((0, 255) if np.max(operation.scale) < 1 / 16 else (0, 1))
        if isinstance(operation, keras.layers.Normalization):
            return parse((0, 255) if np.max(operation.variance) > 4 else (0, 1))
        if not isinstance(operation, keras.layers.Layer) or isinstance(operation, keras.layers.Lambda):
            raise InputError(f"{model.name} starts with arithmetic on pixels of an unknown range. {_HOW_TO_SAY}")
        if operation.weights and not isinstance(operation, keras.Model):
            break
    known = _published_ranges(operations)
    if None in known or known[1:]:
        raise InputError(f"{model.name} does not show what range of pixels it was trained on. {_HOW_TO_SAY}")
    if not known:
        warnings.warn(f"The backbone {model.name} is given pixels from 0 to 1. {_HOW_TO_SAY}", stacklevel=2)
    return parse(known[0] if known else (0, 1))


def encoder_range(encoder: keras.Layer, image_shape: Sequence[int]) -> str | tuple[float, float]:
    """What a user's built encoder takes, for `parse`: by its own scaling, else as in `keras.applications`, else 0-1.

    The scaling is measured, because an encoder may do it in a layer, in a `preprocess_input` or in its own `call`.
    """
    noise = np.random.default_rng(0).integers(2, size=image_shape)
    images = np.stack([np.zeros(image_shape), np.ones(image_shape), noise]).astype(np.float32)
    black, white, speckled = (_first_learnt_input(encoder, image[None]) for image in images)
    contrast = max(np.abs(white - black).max(), np.abs(speckled - black).max())
    offset = np.abs(black).max()
    # It divides by about 255, or takes away a mean of about 128.
    if 0 < contrast < 1 / 16 or offset > 16 * contrast > 0:
        return (0, 255)
    operations = list(_operations(encoder))
    scaling_layers = keras.layers.Rescaling | keras.layers.Normalization
    is_unchanged = offset == 0 and abs(contrast - 1) < 0.01
    if not is_unchanged or any(isinstance(operation, scaling_layers) for operation in operations):
        return (0, 1)
    known = _published_ranges(operations)
    if None in known or known[1:]:
        raise InputError(
            f"The encoder {encoder.name} does not show what range of pixels it was trained on. Say which it takes, "
            'with the setting encoder_range: (0, 1), (0, 255), (-1, 1), "imagenet" or "caffe".'
        )
    return known[0] if known else (0, 1)


def _published_ranges(operations: Sequence[keras.Operation]) -> list[Any]:
    """The range of each published network among the operations, with None for one whose range is unknown."""
    if any(type(operation).__module__.startswith("keras_hub") for operation in operations):
        return [None]
    return [own for name, own in _APPLICATIONS.items() if any(re.fullmatch(name, op.name) for op in operations)]


def _first_learnt_input(network: keras.Layer, images: np.ndarray) -> np.ndarray:
    """What has become of the images when they reach the first layer that learns, or else the network's output."""
    seen: list[Any] = []

    def noting(call: Callable[..., Any]) -> Callable[..., Any]:
        def call_and_note(*arguments: Any, **options: Any) -> Any:
            seen.append(keras.tree.flatten([arguments, list(options.values())])[0])
            return call(*arguments, **options)

        return call_and_note

    with contextlib.ExitStack() as restoring:
        for layer in network._flatten_layers():
            is_innermost = len(layer._flatten_layers()) == 1
            if is_innermost and layer.weights and not isinstance(layer, keras.layers.Normalization):
                layer.call = noting(layer.call)
                restoring.callback(delattr, layer, "call")
        seen.append(network(keras.ops.convert_to_tensor(images), training=False))
    return np.asarray(seen[0], np.float32)


def _operations(operation: keras.Operation) -> Iterator[keras.Operation]:
    """It and all within it, in the order of their use."""
    yield operation
    for inner in getattr(operation, "operations", None) or getattr(operation, "layers", ()):
        yield from _operations(inner)


def _json(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}
