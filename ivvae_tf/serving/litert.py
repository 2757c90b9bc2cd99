"""Exports the classifier for LiteRT, which runs on phones and small boards."""

import json
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import head_key
from ivvae_tf.serving import image_bytes, saved_model, signatures, warmup
from ivvae_tf.serving.servable import Servable, observe_pixels
from ivvae_tf.serving.validation import Tensors

# The names of Keras's own exports.
_SIGNATURE = "serving_default"
_INPUT = "args_0"


def export(model: Servable, path: str | Path) -> None:
    """From one float32 image [1, H, W, C] in 0-1 to class probabilities.

    Phones' accelerators want every shape fixed, so H and W are those of the backbone, or else of the model.
    The file is also a zip archive, with the class names and the settings for resizing.
    """
    path = Path(path)
    if path.suffix != ".tflite":
        raise InputError(f"A LiteRT file's name must end in .tflite; received {path}.")
    height, width, channels = model.image_shape
    if model.extractor is not None:
        height, width = model.extractor.size
    input_shape = (1, height, width, channels)

    content = _convert(model, input_shape)
    with files.replacing(path) as partial:
        partial.write_bytes(content)
        _append_metadata(model, partial)
        _warm_up(partial.read_bytes(), input_shape)


def _convert(model: Servable, input_shape: tuple[int, ...]) -> bytes:
    def classify(request: Tensors) -> Tensors | tf.Tensor:
        posterior = model.posterior(observe_pixels(model, request[_INPUT]))
        return model.latents.by_head(model.calibrated_probs(posterior))

    signature = signatures.trace(classify, {_INPUT: tf.TensorSpec(input_shape)})
    with tempfile.TemporaryDirectory() as folder:
        saved_model.save(model, Path(folder), {_SIGNATURE: signature}, inlined=True)
        try:
            return tf.lite.TFLiteConverter.from_saved_model(folder).convert()
        except ConverterError as error:
            # The converter's message goes on to list the whole graph.
            causes = [line for line in str(error).splitlines() if "error:" in line]
            raise InputError(
                "The model cannot be converted to LiteRT's built-in operations. Replace the operation that is named "
                "below, or export a SavedModel.\n" + "\n".join(causes[:3])
            ) from error


def _append_metadata(model: Servable, file: Path) -> None:
    with zipfile.ZipFile(file, "a") as archive:
        for head in model.latents.heads:
            lines = [f"{name}\n" for name in head.class_names]
            archive.writestr(f"{head_key('labels', head)}.txt", "".join(lines))
        archive.writestr("resizing.json", json.dumps(_resizing_settings(model)))


def _resizing_settings(model: Servable) -> dict[str, str | int]:
    """How training brought a file to the input's size, in Pillow's terms. Mode "F" has floats, and "L" has bytes."""
    if model.extractor is None:
        return {"filter": "BILINEAR", "mode": "L", "draft_side": image_bytes.draft_side(model.image_shape)}
    return {"filter": "BICUBIC", "mode": "F", "draft_side": model.extractor.largest_backbone.detailed_side}


def _warm_up(content: bytes, input_shape: tuple[int, ...]) -> None:
    image = warmup.example_images(input_shape).astype(np.float32) / 255
    kernels = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        # TensorFlow's interpreter warns that it also comes as a package of its own.
        with warnings.catch_warnings(action="ignore"):
            interpreter = tf.lite.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        outputs = interpreter.get_signature_runner(_SIGNATURE)(**{_INPUT: image})
    except (RuntimeError, ValueError) as error:
        raise warmup.warmup_failure(_SIGNATURE, str(error)) from error
    warmup.check_outputs(_SIGNATURE, outputs)
