"""A run as one self-contained HTML page, and as a few lines for the terminal."""

from ivvae_tf.report import galleries
from ivvae_tf.report.captions import Picture
from ivvae_tf.report.commands import Commands
from ivvae_tf.report.diagnostics import warnings_of
from ivvae_tf.report.finetuning import describe_finetuning
from ivvae_tf.report.galleries import Card, Gallery
from ivvae_tf.report.page import render
from ivvae_tf.report.terminal import describe_fusion_weights, summary

__all__ = [
    "Card",
    "Commands",
    "Gallery",
    "Picture",
    "describe_finetuning",
    "describe_fusion_weights",
    "galleries",
    "render",
    "summary",
    "warnings_of",
]
