"""Writes the ONNX file with its metadata, and checks it in ONNX Runtime."""

import json
from pathlib import Path

import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import head_key
from ivvae_tf.serving import agreement, image_bytes, signatures
from ivvae_tf.serving.onnx import conversion, quantization
from ivvae_tf.serving.servable import Servable

_PRODUCER = "ivvae_tf"


def write(model: Servable, file: Path, int8: bool) -> None:
    """From `images`, uint8 [N, H, W, C] of any size, to the numeric outputs of `serving_default`."""
    signature = signatures.build_signatures(model)["serving_default"]
    converted = conversion.convert(model, signature)
    converted.producer_name = _PRODUCER
    converted.ClearField("producer_version")
    onnx.helper.set_model_props(converted, _metadata(model, int8))
    if int8:
        # The wide tolerance of int8 would hide a fault of the conversion.
        _check(model, signature, converted, int8=False)
        quantization.quantize_weights(converted.graph)
    _check(model, signature, converted, int8)
    onnx.save(converted, file)


def is_own_file(file: Path) -> bool:
    try:
        return onnx.load(file, load_external_data=False).producer_name == _PRODUCER
    except DecodeError:
        return False


def _metadata(model: Servable, int8: bool) -> dict[str, str]:
    """Each value is JSON."""
    metadata: dict[str, object] = {head_key("class_names", head): head.class_names for head in model.latents.heads}
    if model.sites:
        metadata["site_names"] = model.sites
    metadata["draft_side"] = image_bytes.classifier_draft_side(model)
    metadata["int8"] = int8
    return {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()}


def _check(model: Servable, signature: signatures.Signature, converted: onnx.ModelProto, int8: bool) -> None:
    batches = [agreement.sample_images(shape, seed) for seed, shape in enumerate(_batch_shapes(model))]
    expected = [agreement.run_signature(signature, images) for images in batches]
    names = [output.name for output in converted.graph.output]
    found = []
    try:
        session = onnxruntime.InferenceSession(converted.SerializeToString(), providers=["CPUExecutionProvider"])
        for images in batches:
            outputs = session.run(names, {"images": images})
            found.append(dict(zip(names, outputs, strict=True)))
    # ONNX Runtime's errors have no other base class.
    except Exception as error:
        raise InputError(
            "The model was not exported, because ONNX Runtime cannot run it. Replace the operation that is named "
            f"below, or export a SavedModel.\n{error}"
        ) from error
    agreement.check_answers(model, agreement.concatenate(found), agreement.concatenate(expected), int8)


def _batch_shapes(model: Servable) -> list[tuple[int, int, int, int]]:
    """Batches at the model's size, below it, and above both that and the backbone's."""
    height, width, channels = model.image_shape
    longest_side = max(height, width, *(model.extractor.size if model.extractor else ()))
    return [
        (4, height, width, channels),
        (1, height // 2 + 1, width // 3 + 1, channels),
        (2, longest_side + 7, 2 * longest_side + 3, channels),
    ]
