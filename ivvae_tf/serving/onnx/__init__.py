"""Exports `serving_default` as one ONNX file. It needs the `onnx` extra."""

import os

from ivvae_tf.core.errors import InputError

# ONNX Runtime reads this as it loads, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

try:
    from ivvae_tf.serving.onnx.writing import is_own_file, write
except ModuleNotFoundError as error:
    raise InputError(
        f"An ONNX export needs the package {error.name}. Install the onnx extra: in a clone, pip install '.[onnx]'."
    ) from error

__all__ = ["is_own_file", "write"]
