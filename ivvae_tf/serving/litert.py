"""Exports the classifier for LiteRT, which runs on phones and small boards."""

import tempfile
import zipfile
from pathlib import Path

import tensorflow as tf
from tensorflow.lite.tools import flatbuffer_utils

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import head_key
from ivvae_tf.serving import signatures


def export(model: signatures.Servable, path: str | Path) -> None:
    """From float32 images [N, H, W, C] in 0-1 to class probabilities. The file is also a zip of the class names."""
    if (path := Path(path)).suffix != ".tflite":
        raise InputError(f"A LiteRT file's name must end in .tflite; received {path}.")
    height, width, channels = model.image_shape

    def classify(args_0: tf.Tensor) -> object:  # The names are those of Keras's own exports.
        posterior = model.posterior(signatures.observed(model, args_0))
        return model.latents.by_head(model.calibrated_probs(posterior))

    function = signatures.trace(classify, {"args_0": tf.TensorSpec([None, None, None, channels])})
    with tempfile.TemporaryDirectory() as folder:
        signatures.save(model, folder, {"serving_default": function})
        content = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
    converted = flatbuffer_utils.read_model_from_bytearray(content)
    # The converter starts each open axis at 1. A client that never resizes the input should get a size that works.
    graph, side = converted.subgraphs[0], model.backbone and model.backbone.size[0]
    graph.tensors[graph.inputs[0]].shape = [1, side or height, side or width, channels]
    with files.replacing(path) as partial:
        partial.write_bytes(flatbuffer_utils.convert_object_to_bytearray(converted))
        with zipfile.ZipFile(partial, "a") as archive:
            for head in model.latents.heads:
                archive.writestr(f"{head_key('labels', head)}.txt", "".join(f"{name}\n" for name in head.class_names))
