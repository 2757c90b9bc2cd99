"""Exports a model for TF Serving or LiteRT."""

from ivvae_tf.serving import litert, saved_model

__all__ = ["FORMATS"]

FORMATS = {"tf_saved_model": saved_model.export, "litert": litert.export}
