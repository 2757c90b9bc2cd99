"""Grids of runs."""

from ivvae_tf.sweeps.execution import execute
from ivvae_tf.sweeps.grid import Sweep

__all__ = ["Sweep", "execute"]
