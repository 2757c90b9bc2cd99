"""The steps of a run without its folder, its report or its export, for the benchmarks that need only those."""

from ivvae_tf import IVVAE
from ivvae_tf.config.label_budget import draw_labels
from ivvae_tf.config.resolve import resolve
from ivvae_tf.config.schema import Config
from ivvae_tf.core.lazy import tf
from ivvae_tf.data.holdout import assign_splits
from ivvae_tf.data.table import ImageTable
from ivvae_tf.runs.request import Request
from ivvae_tf.training.building import build_model
from ivvae_tf.training.run_batches import total_steps, training_batches


def prepare(request: Request) -> tuple[Config, ImageTable]:
    """The run's settings, and its table with the labels that training may see."""
    table = assign_splits(request.table, request.options)
    config = resolve(request.settings, table)
    return config, draw_labels(table, config)


def train(config: Config, table: ImageTable) -> IVVAE:
    """A model without a backbone, after the last step of its last epoch."""
    model = build_model(config, table)
    step = tf.function(model.train_step, autograph=False)
    for batch in training_batches(table, config).dataset.take(total_steps(table, config)):
        step(batch)
    return model
