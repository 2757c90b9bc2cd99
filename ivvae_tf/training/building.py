"""Builds a run's untrained model."""

from typing import Any

from ivvae_tf import optimizers
from ivvae_tf.config.schema import Config
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.training.run_batches import total_steps
from ivvae_tf.vae import IVVAE, step
from ivvae_tf.vae.arguments import arguments_from_config


def build_model(
    config: Config,
    table: ImageTable,
    extractor: FeatureExtractor | None = None,
    steps: int | None = None,
    **changes: Any,
) -> IVVAE:
    """Compiled, and with its optimizer built for `steps`, or for the whole run. `changes` are arguments of `IVVAE`."""
    settings = config.training
    arguments = arguments_from_config(config, table)
    arguments |= {"backbone": extractor, "precision": settings.precision, "seed": config.seed}
    model = IVVAE(**(arguments | changes))
    if model.image_shape[2] not in (1, 3):
        raise InputError(f"model.image_shape must end in 1 or 3 channels; received {list(model.image_shape)}.")
    make_optimizer = optimizers.OPTIMIZERS[settings.optimizer]
    steps = steps or total_steps(table, config)
    model.compile(
        make_optimizer(steps, settings.learning_rate, settings.schedule, settings.weight_decay, settings.beta_2)
    )
    step.build_optimizer(model)
    return model
