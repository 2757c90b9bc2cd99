"""Exports the classifier for LiteRT, which runs on phones and small boards."""

import json
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import head_key
from ivvae_tf.serving import agreement, image_bytes, saved_model, signatures, warmup
from ivvae_tf.serving.servable import Servable, observe_pixels
from ivvae_tf.serving.validation import Tensors

# The names of Keras's own exports.
_SIGNATURE = "serving_default"
_INPUT = "args_0"
_ONLY_OUTPUT = "output_0"
_ASPECT_RATIO = "aspect_ratio"

_CHECKED_IMAGES = 7


def write(model: Servable, file: Path, int8: bool) -> None:
    """From one float32 image [1, H, W, C] in 0-1 to class probabilities.

    Phones' accelerators want every shape fixed, so H and W are those of the backbone, or else of the model.
    A classifier that reads an image's proportions also takes its `aspect_ratio` [1] from before the resizing.
    The file is also a zip archive, with the class names and the settings for resizing.
    """
    height, width, channels = model.image_shape
    if model.extractor is not None:
        height, width = model.extractor.size

    def classify(request: Tensors) -> Tensors:
        posterior = model.posterior(observe_pixels(model, request[_INPUT], request.get(_ASPECT_RATIO)))
        probs = model.latents.by_head(model.calibrated_probs(posterior))
        return probs if isinstance(probs, dict) else {_ONLY_OUTPUT: probs}

    inputs = {_INPUT: tf.TensorSpec((1, height, width, channels))}
    if model.extractor is not None and model.extractor.uses_proportions:
        inputs[_ASPECT_RATIO] = tf.TensorSpec((1,))
    signature = signatures.trace(classify, inputs)
    file.write_bytes(_convert(model, signature, int8))
    _append_metadata(model, file)
    _check(file, signature, int8)


def is_own_file(file: Path) -> bool:
    """Ours are also a zip of the class names. Other tools' are that only together with TFLite's own metadata."""
    if not zipfile.is_zipfile(file):
        return False
    content = file.read_bytes()
    return _INPUT.encode() in content and b"TFLITE_METADATA" not in content


def _convert(model: Servable, signature: signatures.Signature, int8: bool) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        saved_model.save(model, Path(folder), {_SIGNATURE: signature}, inlined=True)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        if int8:
            # Dynamic range quantization, which needs no calibration images.
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        try:
            return converter.convert()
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
    draft_side = image_bytes.classifier_draft_side(model)
    if model.extractor is None:
        return {"filter": "BILINEAR", "mode": "L", "draft_side": draft_side}
    return {"filter": "BICUBIC", "mode": "F", "draft_side": draft_side}


def _check(file: Path, signature: signatures.Signature, int8: bool) -> None:
    shape = (_CHECKED_IMAGES, *signature.inputs[_INPUT].shape[1:])
    batches = agreement.sample_images(shape)[:, None].astype(np.float32) / 255
    requests = [{_INPUT: image} for image in batches]
    if _ASPECT_RATIO in signature.inputs:
        for request, ratio in zip(requests, np.geomspace(0.5, 2, len(requests)), strict=True):
            request[_ASPECT_RATIO] = np.array([ratio], np.float32)
    kernels = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        # TensorFlow's interpreter warns that it also comes as a package of its own.
        with warnings.catch_warnings(action="ignore"):
            interpreter = tf.lite.Interpreter(model_content=file.read_bytes(), experimental_op_resolver_type=kernels)
        classify = interpreter.get_signature_runner(_SIGNATURE)
        found = [classify(**request) for request in requests]
    except (RuntimeError, ValueError) as error:
        raise warmup.warmup_failure(_SIGNATURE, str(error)) from error
    expected = [agreement.run_signature(signature, *request.values()) for request in requests]
    agreement.check_numbers(agreement.concatenate(found), agreement.concatenate(expected), int8)
