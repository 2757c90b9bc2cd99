"""A run as one self-contained HTML page."""

from ivvae_tf.report.findings import warnings_of
from ivvae_tf.report.page import Picture, render

__all__ = ["Picture", "render", "warnings_of"]
