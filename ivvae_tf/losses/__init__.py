"""The terms of the loss, and their sum. `docs/extending.md` shows how to add a term."""

from ivvae_tf.core.schedules import Weight
from ivvae_tf.losses.term import LossTerm, Stream

__all__ = ["LossTerm", "Stream", "Weight"]
