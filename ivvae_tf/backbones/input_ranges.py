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
_APPLICATIONS: dict[str, str | tuple[float, float] | None] = {
    # ResNet, VGG
    "conv2_block1_add|block1_pool": "caffe",
    # DenseNet, ConvNeXt
    "conv2_block1_concat|.*_stage_0_block_0_depthwise_conv": "imagenet",
    # ResNetV2, Xception, Inception, NASNet
    "conv2_block1_preact_bn|block1_conv1_bn|mixed0|mixed_5b|stem_conv1": (-1, 1),
    # MobileNet 1 to 3
    "conv_dw_1|bn_Conv1|expanded_conv_project_bn": (-1, 1),
    # EfficientNet, whose sizes differ in this
    "block1a_project_conv": None,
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
    black, white = ends
    return InputRange(-black / (white - black), 1 / (white - black))


def read_from_folder(folder: Path, config: Mapping[str, Any]) -> InputRange:
    """What the network was trained with, from wherever its library keeps that."""
    timm = config.get("pretrained_cfg")
    if timm:
        return InputRange(timm["mean"], timm["std"])
    converter = _read_json(folder / "image_converter.json").get("config")
    if converter:
        stddev = 1 / (255 * np.array(converter["scale"] or 1.0))
        return InputRange(-np.array(converter["offset"] or 0.0) * stddev, stddev)
    transformers = _read_json(folder / "preprocessor_config.json")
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


def infer_from_model(model: keras.Model) -> InputRange:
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
    if None in known or len(known) > 1:
        raise InputError(f"{model.name} does not show what range of pixels it was trained on. {_HOW_TO_SAY}")
    if not known:
        warnings.warn(f"The backbone {model.name} is given pixels from 0 to 1. {_HOW_TO_SAY}", stacklevel=2)
    return parse(known[0] if known else (0, 1))


def encoder_range(encoder: keras.Layer, image_shape: Sequence[int]) -> str | tuple[float, float]:
    """What a user's built encoder takes, for `parse`: by its own scaling, else as in `keras.applications`, else 0-1.

    The scaling is measured, because an encoder may do it in a layer, in a `preprocess_input` or in its own `call`.
    """
    noise = np.random.default_rng(0).integers(2, size=image_shape)
    black = _first_learnt_input(encoder, np.zeros(image_shape))
    white = _first_learnt_input(encoder, np.ones(image_shape))
    speckled = _first_learnt_input(encoder, noise)
    contrast = max(np.abs(white - black).max(), np.abs(speckled - black).max())
    offset = np.abs(black).max()
    divides_by_about_255 = 0 < contrast < 1 / 16
    subtracts_about_128 = contrast > 0 and offset > 16 * contrast
    if divides_by_about_255 or subtracts_about_128:
        return (0, 255)
    operations = list(_operations(encoder))
    scaling_layers = keras.layers.Rescaling | keras.layers.Normalization
    is_unchanged = offset == 0 and abs(contrast - 1) < 0.01
    if not is_unchanged or any(isinstance(operation, scaling_layers) for operation in operations):
        return (0, 1)
    known = _published_ranges(operations)
    if None in known or len(known) > 1:
        raise InputError(
            f"The encoder {encoder.name} does not show what range of pixels it was trained on. Say which it takes, "
            'with the setting encoder_range: (0, 1), (0, 255), (-1, 1), "imagenet" or "caffe".'
        )
    return known[0] if known else (0, 1)


def _published_ranges(operations: Sequence[keras.Operation]) -> list[Any]:
    """The range of each published network among the operations, with None for one whose range is unknown."""
    if any(type(operation).__module__.startswith("keras_hub") for operation in operations):
        return [None]
    ranges = []
    for pattern, input_range in _APPLICATIONS.items():
        if any(re.fullmatch(pattern, operation.name) for operation in operations):
            ranges.append(input_range)
    return ranges


def _first_learnt_input(network: keras.Layer, image: np.ndarray) -> np.ndarray:
    """What has become of the image when it reaches the first layer that learns, or else the network's output."""
    images = image[None].astype(np.float32)
    seen = []

    def recording(call: Callable[..., Any]) -> Callable[..., Any]:
        def record_and_call(*arguments: Any, **options: Any) -> Any:
            seen.append(keras.tree.flatten([arguments, list(options.values())])[0])
            return call(*arguments, **options)

        return record_and_call

    with contextlib.ExitStack() as restoring:
        for layer in network._flatten_layers():
            is_innermost = len(layer._flatten_layers()) == 1
            if is_innermost and layer.weights and not isinstance(layer, keras.layers.Normalization):
                layer.call = recording(layer.call)
                restoring.callback(delattr, layer, "call")
        seen.append(network(keras.ops.convert_to_tensor(images), training=False))
    return np.asarray(seen[0], np.float32)


def _operations(operation: keras.Operation) -> Iterator[keras.Operation]:
    """It and all within it, in the order of their use."""
    yield operation
    for inner in getattr(operation, "operations", None) or getattr(operation, "layers", ()):
        yield from _operations(inner)


def _read_json(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}
