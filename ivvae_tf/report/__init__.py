"""A run as one self-contained HTML page."""

from ivvae_tf.report.findings import warnings_of
from ivvae_tf.report.page import Card, Gallery, Picture, render

__all__ = ["Card", "Gallery", "Picture", "render", "warnings_of"]
