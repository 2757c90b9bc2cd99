"""The IV-VAE as a Keras model."""

from typing import TYPE_CHECKING

from ivvae_tf.core import lazy

if TYPE_CHECKING:
    from ivvae_tf.vae.ivvae import IVVAE

__all__ = ["IVVAE"]
__getattr__ = lazy.exports(__name__, {"IVVAE": "ivvae"})
