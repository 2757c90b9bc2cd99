"""Frozen pretrained networks that turn photos into features."""

from typing import TYPE_CHECKING

from ivvae_tf.backbones.photographs import suits
from ivvae_tf.backbones.pretrained_files import DEFAULT, DINOV2_AND_SIGLIP, SIGLIP, Unavailable
from ivvae_tf.core import lazy

if TYPE_CHECKING:
    from ivvae_tf.backbones.backbone import Backbone
    from ivvae_tf.backbones.loading import load

__all__ = ["DEFAULT", "DINOV2_AND_SIGLIP", "SIGLIP", "Backbone", "Unavailable", "load", "suits"]
__getattr__ = lazy.exports(__name__, {"Backbone": "backbone", "load": "loading"})
