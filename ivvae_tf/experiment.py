"""One run from end to end: data, training, scores, figures, report and export."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np

from ivvae_tf import config as configs
from ivvae_tf import data, loop, rundir
from ivvae_tf.data import batches
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.errors import InputError, NonFiniteLossError
from ivvae_tf.model import IVVAE


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A config with its data loaded."""

    config: configs.Config
    dataset: data.Dataset

    @classmethod
    def load(cls, settings: Mapping[str, Any]) -> Self:
        # Mistakes in the settings should show before a download, though the data may change the preset.
        config = configs.resolve(settings)
        dataset = data.load(config.dataset, config.data.data_dir)
        return cls(configs.resolve(settings, dataset.preset), dataset)

    @property
    def head_factors(self) -> dict[str, str]:
        return self.dataset.head_factors(self.config.data.heads)

    def training_labels(self) -> np.ndarray:
        """The seeded, class-balanced labels, [N, heads]. Each head draws its own images."""
        settings, columns = self.config.data, []
        for index, factor in enumerate(self.head_factors.values()):
            labels, per_class = self.dataset.train.factors[factor], settings.labels_per_class
            if per_class is None and settings.label_fraction == 1:
                columns.append(labels)
                continue
            if per_class is None:
                even_share = settings.label_fraction * len(labels) / len(self.dataset.value_names[factor])
                per_class = max(round(even_share), 1) if even_share else 0
            columns.append(data.keep_labels(labels, per_class, (self.config.seed, index)))
        return np.stack(columns, 1)

    def validation_labels(self) -> np.ndarray:
        """All of them, as in the paper, unless the run is unsupervised. [N, heads]."""
        labels = np.stack([self.dataset.validation.factors[factor] for factor in self.head_factors.values()], 1)
        return labels if (self.training_labels() >= 0).any() else np.full_like(labels, UNLABELLED)

    def new_model(self) -> IVVAE:
        model = IVVAE(
            classes={head: self.dataset.value_names[factor] for head, factor in self.head_factors.items()},
            objective=self.config.objective,
            seed=self.config.seed,
            **dataclasses.asdict(self.config.model),
        )
        if model.image_shape[2] not in (1, 3):
            raise InputError(f"model.image_shape must end in 1 or 3 channels; received {list(model.image_shape)}.")
        model.compile(optimizer=keras.optimizers.Adam(self.config.training.learning_rate, epsilon=1e-8))
        return model

    def train(self, run: rundir.RunDir) -> IVVAE:
        """Trains into a new folder, exports, and returns the model of the best epoch."""
        config, model, labels = self.config, self.new_model(), self.training_labels()
        size = config.training.batch_size
        training = batches.training_batches(self.dataset.train.images, labels, size, config.seed, lambda: 0)
        validation = batches.validation_batches(self.dataset.validation.images, self.validation_labels(), size)
        run.claim(config)
        print(
            f"Training {config.objective_name} with the {config.recipe} recipe and the {config.preset} preset: "
            f"{len(labels):,} images, {_count_labelled(labels):,} labelled, {model.count_params():,} parameters, "
            f"{config.training.epochs} epochs of {training.steps} steps, into {run.path}",
            file=sys.stderr,
        )
        try:
            loop.train(model, training, validation, config.training.epochs, run)
        except NonFiniteLossError as error:
            if run.model_file.exists():
                error.add_note(f"The best model so far is in {run.model_file}.")
            raise
        best = run.read_model()
        rundir.publish(best, run.serving_folder)
        return best


def _count_labelled(labels: np.ndarray) -> int:
    return int((labels >= 0).any(1).sum())
