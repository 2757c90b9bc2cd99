"""Exports a model for TF Serving, ONNX Runtime or LiteRT. Importing this package does not load TensorFlow."""

from ivvae_tf.serving.formats import FILE_FORMATS, FORMATS, SAVED_MODEL, check_format, export

__all__ = ["FILE_FORMATS", "FORMATS", "SAVED_MODEL", "check_format", "export"]
