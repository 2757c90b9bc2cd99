"""The terms of the objectives that need more than the KL terms of single images."""

from ivvae_tf import objectives
from ivvae_tf.losses.covariance import Covariance
from ivvae_tf.losses.discriminator import DiscriminatedCorrelation
from ivvae_tf.losses.term import LossTerm


def terms_for(objective: object) -> list[LossTerm]:
    terms: list[LossTerm] = []
    if isinstance(objective, objectives.DIPVAEI):
        terms.append(Covariance(**objective.tunable_weights(), of_samples=False))
    if isinstance(objective, objectives.DIPVAEII):
        terms.append(Covariance(**objective.tunable_weights(), of_samples=True))
    if isinstance(objective, objectives.FactorVAE):
        sizes = (int(objective.discriminator_units),) * int(objective.discriminator_layers)
        learning_rate = objective.discriminator_learning_rate
        terms.append(DiscriminatedCorrelation(gamma=objective.gamma, sizes=sizes, learning_rate=learning_rate))
    return terms
