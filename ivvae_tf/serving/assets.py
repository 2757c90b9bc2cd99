"""The files that TF Serving and its clients read beside a SavedModel."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from ivvae_tf.core.latents import Latents


def write(export: Path, signatures: Mapping[str, Any], latents: Latents, image_shape: Sequence[int]) -> None:
    """Adds the class names of each head, and a warm-up request for each signature."""
    folder = export / "assets.extra"
    folder.mkdir(exist_ok=True)
    names = {head.name: head.class_names for head in latents.heads}
    (folder / "class_names.json").write_text(json.dumps(names, ensure_ascii=False, indent=2), encoding="utf-8")
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as records:
        for name, function in signatures.items():
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = name
            for spec in tf.nest.flatten(function.structured_input_signature):
                log.predict_log.request.inputs[spec.name].CopyFrom(tf.make_tensor_proto(_example(spec, image_shape)))
            records.write(log.SerializeToString())


def _example(spec: tf.TensorSpec, image_shape: Sequence[int]) -> Any:
    image = np.zeros(image_shape, np.uint8)
    if spec.dtype == tf.string:
        return [b""] * 2 if spec.name == "site" else [tf.io.encode_png(image).numpy(), tf.io.encode_jpeg(image).numpy()]
    return np.zeros((2, *(image_shape if spec.dtype == tf.uint8 else spec.shape[1:])), spec.dtype.as_numpy_dtype)
