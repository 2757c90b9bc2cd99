"""Exports the classifier for LiteRT, which runs on phones and small boards."""

import tempfile
import zipfile
from pathlib import Path

import tensorflow as tf

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import head_key
from ivvae_tf.serving import signatures


def export(model: signatures.Servable, path: str | Path) -> None:
    """From one float32 image [1, H, W, C] in 0-1 to class probabilities. The file is also a zip of the class names.

    Phones' accelerators want every shape fixed, so H and W are those of the backbone, or else of the model.
    """
    if (path := Path(path)).suffix != ".tflite":
        raise InputError(f"A LiteRT file's name must end in .tflite; received {path}.")
    shape = [1, *(model.backbone.size if model.backbone else model.image_shape[:2]), model.image_shape[2]]

    def classify(args_0: tf.Tensor) -> object:  # The names are those of Keras's own exports.
        posterior = model.posterior(signatures.observed(model, args_0))
        return model.latents.by_head(model.calibrated_probs(posterior))

    function = signatures.trace(classify, {"args_0": tf.TensorSpec(shape)})
    with tempfile.TemporaryDirectory() as folder:
        signatures.save(model, folder, {"serving_default": function}, inlined=True)
        content = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
    with files.replacing(path) as partial:
        partial.write_bytes(content)
        with zipfile.ZipFile(partial, "a") as archive:
            for head in model.latents.heads:
                archive.writestr(f"{head_key('labels', head)}.txt", "".join(f"{name}\n" for name in head.class_names))
