"""A config with its data loaded: the labels, the features, the batches and the model of one run."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ivvae_tf import data, objectives, optimizers
from ivvae_tf.backbones import features
from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.batches import streams
from ivvae_tf.batches.observed import Observed
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.data.images import storage
from ivvae_tf.data.labels import UNLABELLED, class_counts
from ivvae_tf.linear.learner import Learner
from ivvae_tf.model import IVVAE, outline_guesses, step
from ivvae_tf.model.answers import features_of
from ivvae_tf.runs import known_factors, label_budget
from ivvae_tf.runs.config import Config

_MOST_CALIBRATION_IMAGES = 5000


@dataclasses.dataclass(frozen=True)
class Experiment:
    """`notices` are what the user must not miss, such as that photos have no backbone."""

    config: Config
    dataset: data.Dataset
    backbone: Backbone | None = None
    notices: tuple[str, ...] = ()
    about_backbone: str = ""
    # The labels [N, heads] that a stored run learns from. A new run draws them.
    learnt: np.ndarray | None = None
    _features: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    _left_out: list[tuple[np.ndarray, np.ndarray]] = dataclasses.field(default_factory=list, init=False, repr=False)

    @property
    def head_factors(self) -> dict[str, str]:
        return self.dataset.head_factors(self.config.data.heads)

    def images_of(self, split_name: str, rows: np.ndarray | None = None) -> Observed:
        """A split's images, or some of them, with their features if there is a backbone."""
        split = self.dataset.splits[split_name]
        pixels = split.images if rows is None else storage.take(split.images, rows)
        if self.backbone is None:
            return Observed(pixels)
        taken, names = slice(None) if rows is None else rows, self.dataset.site_names
        return Observed(pixels, self._features_of(split_name)[taken], split.site_ids(names)[taken] if names else None)

    @property
    def features(self) -> np.ndarray | None:
        """The backbone's features [N, F] of all splits, one after another."""
        if self.backbone is None:
            return None
        for name in self.dataset.splits:
            self._features_of(name)
        return self._features[""]

    def _features_of(self, split_name: str) -> np.ndarray:
        """A part of one array for all splits, since the features are most of a run's memory."""
        backbone, splits = self.backbone, self.dataset.splits
        assert backbone is not None
        if split_name not in self._features:
            ends = np.cumsum([len(split.images) for split in splits.values()])
            every = self._features.setdefault("", np.empty((ends[-1], backbone.feature_size), np.float32))
            own = dict(zip(splits, np.split(every, ends[:-1]), strict=True))[split_name]
            originals, cache_dir = splits[split_name].at_own_size, self.config.data.cache_dir
            self._features[split_name] = features.of(originals, backbone.widest(), cache_dir, backbone.of_widest, own)
        return self._features[split_name]

    def labels_of(self, split: data.Split) -> np.ndarray:
        """All that are known, [N, heads]."""
        return np.stack([split.factors[factor] for factor in self.head_factors.values()], 1)

    def training_labels(self) -> np.ndarray:
        """The seeded, class-balanced labels, [N, heads]. Each head draws its own images."""
        if self.learnt is not None:
            return self.learnt
        return np.stack(list(label_budget.learnt(self.dataset, self.config).values()), 1)

    @property
    def learnt_classes(self) -> dict[str, np.ndarray]:
        """By head, the ids of the classes that some label has taught. A head without any label has found its own."""
        columns = zip(self.head_factors.items(), self.training_labels().T, strict=True)
        return {
            head: np.unique(ids[ids >= 0]) if (ids >= 0).any() else np.arange(len(self.dataset.value_names[factor]))
            for (head, factor), ids in columns
        }

    @functools.cached_property
    def style_targets(self) -> np.ndarray | None:
        return known_factors.style_targets(self.dataset, self.config)

    @functools.cached_property
    def _validation(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that each epoch ends on, and those of their labels [N, heads] that the run may see."""
        split, settings = self.dataset.validation, self.config.training
        rows = _sample(split, settings.validation_images)
        labels = self.labels_of(split)[rows]
        is_shown = settings.validation_labels and (self.training_labels() >= 0).any()
        return rows, labels if is_shown else np.full_like(labels, UNLABELLED)

    @functools.cached_property
    def calibration_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The validation rows that the confidence may be fitted to, and their labels [N, heads]."""
        # The class ids of a head that has learnt from no label are arbitrary.
        labels = np.where((self.training_labels() >= 0).any(0), self.labels_of(self.dataset.validation), UNLABELLED)
        rows = _sample(self.dataset.validation, len(labels))
        rows = rows[(labels[rows] >= 0).any(1)][:_MOST_CALIBRATION_IMAGES]
        return rows, labels[rows]

    def left_out(self, model: IVVAE) -> list[tuple[np.ndarray, np.ndarray]] | None:
        """For each head, the logits [K, C] of the linear start for training labels [K] that are left out in turn.

        Without features it is None, since a network would have to be trained again for each turn.
        """
        if self.backbone is None:
            return None
        if self._left_out:
            return self._left_out
        learner = Learner(features_of(model, self.images_of("train")))
        for labels, factor in zip(self.training_labels().T, self.head_factors.values(), strict=True):
            rows, logits = learner.left_out_logits(
                labels, len(self.dataset.value_names[factor]), self.dataset.train.copies
            )
            self._left_out.append((logits, labels[rows]))
        return self._left_out

    @property
    def labels_used(self) -> dict[str, int]:
        """How many images of each split showed a label to training, to the choice of the epoch or to calibration."""
        calibrating = len(self.calibration_labels[0]) if self.config.evaluation.calibrate else 0
        # The smaller of the two samples of the validation split is the start of the larger.
        return {
            "train": _labelled(self.training_labels()),
            "validation": max(_labelled(self._validation[1]), calibrating),
        }

    def training_batches(self, first_step: int = 0, *, with_guesses: bool = True) -> streams.Batches:
        examples, seed = (self.images_of("train"), self.training_labels()), self.config.seed
        guesses = outline_guesses.of(self.config.model, *examples) if with_guesses else None
        return streams.training_batches(
            *examples, *self._batch_sizes, seed, lambda: first_step, self.style_targets, guesses=guesses
        )

    def validation_batches(self) -> streams.Batches:
        rows, labels = self._validation
        return streams.validation_batches(self.images_of("validation", rows), labels, *self._batch_sizes)

    @property
    def _batch_sizes(self) -> tuple[int, float]:
        return self.config.training.batch_size, self.config.model.labelled_share

    @property
    def steps(self) -> int:
        epoch = streams.epoch_steps(self.training_labels(), *self._batch_sizes)
        return self.config.training.epochs * epoch

    def new_model(self, precision: str | None = None, steps: int | None = None, **changes: Any) -> IVVAE:
        """The untrained model, with its optimizer built. `changes` are arguments of `IVVAE`."""
        settings, weights = self.config.training, dict(self.config.objective)
        arguments: dict[str, Any] = {
            key: value for key, value in self.config.model if key not in ("backbone_size", "views")
        } | {
            "classes": {head: self.dataset.value_names[factor] for head, factor in self.head_factors.items()},
            "class_prior": self._class_prior(),
            "backbone": self.backbone,
            "sites": self.dataset.site_names,
            "pixel_range": self.dataset.pixel_range,
            "precision": precision or settings.precision,
            "seed": self.config.seed,
        }
        if "objective" not in changes:
            arguments["objective"] = objectives.get(weights.pop("name"), **weights)
        model = IVVAE(**arguments | changes)
        if model.image_shape[2] not in (1, 3):
            raise InputError(f"model.image_shape must end in 1 or 3 channels; received {list(model.image_shape)}.")
        steps = steps or self.steps
        make = optimizers.OPTIMIZERS[settings.optimizer]
        model.compile(make(steps, settings.learning_rate, settings.schedule, settings.weight_decay, settings.beta_2))
        step.build_optimizer(model)
        return model

    def prepare(self, model: IVVAE) -> None:
        model.adapt(self.images_of("train"), self.training_labels())

    def _class_prior(self) -> Any:
        """`model.class_prior` as `IVVAE` takes it."""
        prior = self.config.model.class_prior
        names = {head: self.dataset.value_names[factor] for head, factor in self.head_factors.items()}
        if isinstance(prior, str):
            check_choice("model.class_prior", prior, ("even", "labels"))
            columns = zip(names, self.training_labels().T, strict=True)
            counts = {head: class_counts(ids, len(names[head])) + 1 for head, ids in columns}
            return counts if prior == "labels" else None
        if isinstance(prior, Mapping) and len(names) == 1:
            (classes,) = names.values()
            if set(prior) != set(classes):
                raise InputError(f"model.class_prior needs a share for each of {list(classes)}; it has {list(prior)}.")
            return [prior[name] for name in classes]
        return prior

    def example_rows(self, count: int = 10) -> np.ndarray:
        """The first test images, taken from each class in turn."""
        labels = self.dataset.test.factors[next(iter(self.head_factors.values()))]
        classes = np.unique(labels[labels >= 0] if (labels >= 0).any() else labels)
        by_class = [np.flatnonzero(labels == class_id)[:count] for class_id in classes[:count]]
        return np.array([row for turn in itertools.zip_longest(*by_class) for row in turn if row is not None][:count])


def _sample(split: data.Split, count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(split.images))[:count]


def _labelled(labels: np.ndarray) -> int:
    return int((labels >= 0).any(1).sum())
