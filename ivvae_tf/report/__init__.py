"""A run as one self-contained HTML page, and as a few lines for the terminal."""

from ivvae_tf.report import galleries
from ivvae_tf.report.captions import Picture
from ivvae_tf.report.commands import Commands
from ivvae_tf.report.diagnostics import warnings_of
from ivvae_tf.report.galleries import Card, Gallery
from ivvae_tf.report.page import render
from ivvae_tf.report.terminal import summary, views_in_words

__all__ = ["Card", "Commands", "Gallery", "Picture", "galleries", "render", "summary", "views_in_words", "warnings_of"]
