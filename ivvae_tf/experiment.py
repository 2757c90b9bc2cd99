"""One run from end to end: data, training, scores, figures, report and export."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ivvae_tf import config as configs
from ivvae_tf import data, evaluation, loop, optimizers, results, rundir
from ivvae_tf.data import batches
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.data.storage import Images
from ivvae_tf.errors import InputError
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

    @classmethod
    def of_run(cls, run: rundir.RunDir, changes: Mapping[str, Any]) -> Self:
        """The experiment of a stored run. `changes` are settings that say where its data are now."""
        loaded = cls.load(configs.combine([run.read_config().to_settings(), changes]))
        if loaded.dataset.digest != run.data_digest:
            raise InputError(f"{loaded.config.dataset} does not hold the data that {run.path} was trained on.")
        return loaded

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

    @functools.cached_property
    def validation(self) -> tuple[Images, np.ndarray]:
        """The images that each epoch ends on, and those of their labels [N, heads] that the run may see."""
        split, settings = self.dataset.validation, self.config.training
        split = split.take(np.random.default_rng(0).permutation(len(split.images))[: settings.validation_images])
        labels = np.stack([split.factors[factor] for factor in self.head_factors.values()], 1)
        is_shown = settings.validation_labels and (self.training_labels() >= 0).any()
        return split.images, labels if is_shown else np.full_like(labels, UNLABELLED)

    def training_batches(self, first_step: int = 0) -> batches.Batches:
        config = self.config
        sizes = config.training.batch_size, config.model.labelled_share
        images, labels = self.dataset.train.images, self.training_labels()
        return batches.training_batches(images, labels, *sizes, config.seed, lambda: first_step)

    def new_model(self, precision: str | None = None) -> IVVAE:
        """The untrained model, with its optimizer built."""
        settings = self.config.training
        model = IVVAE(
            classes={head: self.dataset.value_names[factor] for head, factor in self.head_factors.items()},
            objective=self.config.objective,
            precision=precision or settings.precision,
            seed=self.config.seed,
            **dataclasses.asdict(self.config.model),
        )
        if model.image_shape[2] not in (1, 3):
            raise InputError(f"model.image_shape must end in 1 or 3 channels; received {list(model.image_shape)}.")
        steps = settings.epochs * self.training_batches().steps
        model.compile(
            optimizers.adam(steps, settings.learning_rate, settings.schedule, settings.weight_decay, settings.beta_2)
        )
        model.optimizer.build(model.trainable_weights)
        return model

    @property
    def labels_used(self) -> dict[str, int]:
        """How many images showed a label to training, and to the choice of the epoch."""
        labels = {"train": self.training_labels(), "validation": self.validation[1]}
        return {name: int((ids >= 0).any(1).sum()) for name, ids in labels.items()}

    def complete(self, run: rundir.RunDir) -> None:
        """Does whatever the run's folder still lacks: training, results and export."""
        config, labels = self.config, self.training_labels()
        # Whatever is wrong with the settings should show before the folder is made.
        parameters = self.new_model().count_params()
        with run.claim(config, self.dataset.digest):
            if run.is_finished(config.training.epochs):
                print(f"The run in {run.path} has finished. Raise --epochs to continue it.", file=sys.stderr)
                return
            print(
                f"Training {config.objective_name} with the {config.recipe} recipe and the {config.preset} preset: "
                f"{len(labels):,} images, {self.labels_used['train']:,} labelled, {parameters:,} parameters, "
                f"{config.training.epochs} epochs, into {run.path}",
                file=sys.stderr,
            )
            sizes = config.training.batch_size, config.model.labelled_share
            loop.Loop(
                self.new_model,
                self.training_batches,
                batches.validation_batches(*self.validation, *sizes),
                config.training,
                run,
            ).train()
            print("Scoring, drawing and exporting.", file=sys.stderr)
            model = run.read_model()
            self.write_results(model, run)
            rundir.publish(model, run.serving_folder)
            run.mark_finished(config.training.epochs)

    def write_results(self, model: IVVAE, run: rundir.RunDir) -> None:
        """Scores the model on the test split, and writes `metrics.json`, the figures and the report."""
        test, heads, labels_used = self.dataset.test, self.head_factors, self.labels_used
        scores = evaluation.evaluate(
            model,
            test.images,
            {head: test.factors[factor] for head, factor in heads.items()},
            {name: values for name, values in test.factors.items() if name not in heads.values()},
            match_classes=not labels_used["train"],
            seed=self.config.seed,
        )
        results.write(run, model, self.config, labels_used, scores, self.example_images())

    def example_images(self, count: int = 10) -> np.ndarray:
        """The first test images, taken from each class in turn."""
        labels = self.dataset.test.factors[next(iter(self.head_factors.values()))]
        by_class = [np.flatnonzero(labels == class_id)[:count] for class_id in np.unique(labels)]
        rows = [row for turn in itertools.zip_longest(*by_class) for row in turn if row is not None]
        return self.dataset.test.images[np.array(rows[:count])]
