"""The terms of the objectives that need more than the KL terms of single images."""

from collections.abc import Callable
from typing import Any

from ivvae_tf import objectives
from ivvae_tf.losses.covariance import Covariance
from ivvae_tf.losses.discriminator import DiscriminatedCorrelation
from ivvae_tf.losses.term import LossTerm

_TERM_OF: dict[type, Callable[[Any], LossTerm]] = {
    objectives.DIPVAEI: lambda own: Covariance(**own.tunable_weights(), of_samples=False),
    objectives.DIPVAEII: lambda own: Covariance(**own.tunable_weights(), of_samples=True),
    objectives.FactorVAE: lambda own: DiscriminatedCorrelation(
        gamma=own.gamma,
        sizes=(int(own.discriminator_units),) * int(own.discriminator_layers),
        learning_rate=own.discriminator_learning_rate,
    ),
}


def terms_for(objective: Any) -> list[LossTerm]:
    return [term(objective) for kind, term in _TERM_OF.items() if isinstance(objective, kind)]
