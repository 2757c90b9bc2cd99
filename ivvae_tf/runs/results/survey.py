"""A run's own images together with its model's answers."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ivvae_tf.data.dataset import AUTO_PRESET, Split
from ivvae_tf.figures.pictures import ClassChoice
from ivvae_tf.labelling import choice, doubt
from ivvae_tf.labelling.image_set import ImageSet
from ivvae_tf.linear import coverage
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import Answers
from ivvae_tf.runs.experiment import Experiment

_SURE = 0.95


@dataclasses.dataclass(frozen=True)
class Survey:
    """The N images of these splits, one after another."""

    experiment: Experiment
    model: IVVAE
    split_names: Sequence[str] = ("train", "validation", "test")

    @functools.cached_property
    def answers(self) -> Answers:
        parts = [Answers.of(self.model, self.experiment.images_of(name)) for name in self._splits]
        if (
            len(self.split_names) < len(self.experiment.dataset.splits)
            or self.experiment.features is None
            or self.model.sites
        ):
            return Answers.joined(parts)
        # Joining the features would hold them twice.
        bare = Answers.joined(dataclasses.replace(part, features=part.novelty) for part in parts)
        return dataclasses.replace(bare, features=self.experiment.features)

    @functools.cached_property
    def images(self) -> ImageSet:
        """A public data set stands for one with few labels, so its training labels are only those used."""
        labels = {name: self.experiment.labels_of(split) for name, split in self._splits.items()}
        if "train" in labels and self.experiment.dataset.preset != AUTO_PRESET:
            labels["train"] = self.experiment.training_labels()
        return ImageSet.of(
            self._splits, self.answers.features, np.concatenate(list(labels.values())), self.answers.sites
        )

    def worthwhile(self, count: int, among: np.ndarray | bool = True) -> np.ndarray:
        """The rows of the images most worth labelling, `among` those that are marked [N]."""
        images, labels = self.images, self.images.learnt_labels
        probs = images.learner.probs_by_head(labels, self.model.latents.class_sizes)
        return choice.worthwhile(
            images.learner.points, probs, labels, images.learnable & among, count, sites=images.sites
        )

    def doubted(self, head_index: int, count: int) -> doubt.Doubts:
        """The labels of one head that are likeliest to be wrong."""
        return doubt.judged(self.images.learner, self.images.labels[:, head_index], count, self.images.reserved)

    @functools.cached_property
    def far(self) -> np.ndarray:
        """Marks [N] of the images that lie far from every training label, if they are a sizeable part."""
        if not self.model.backbone:
            # The model's own code has been fitted to the labels, and sets them apart from any other image.
            return np.zeros(len(self.answers), bool)
        return np.any([coverage.far(self.images.learner, ids) for ids in self.images.learnt_labels.T], 0)

    def column(self, of_split: Callable[[Split], np.ndarray | None], missing: Any) -> np.ndarray:
        """A field of the splits, [N]."""
        own = [(of_split(split), len(split.images)) for split in self._splits.values()]
        return np.concatenate([np.full(count, missing) if values is None else values for values, count in own])

    @functools.cached_property
    def split_of(self) -> np.ndarray:
        """The name of each image's split, [N]."""
        return np.repeat(list(self._splits), [len(split.images) for split in self._splits.values()])

    @functools.cached_property
    def classes(self) -> np.ndarray:
        """Each image's label, or without one its likeliest class; [N, heads]."""
        return np.where(self.images.labels >= 0, self.images.labels, self.answers.classes)

    def is_of(self, ids: np.ndarray) -> np.ndarray:
        """Whether each image has these class `ids` [heads], where -1 is any."""
        return ((self.classes == ids) | (ids < 0)).all(1)

    def sure_rows(self, ids: np.ndarray) -> np.ndarray:
        """The training images that surely have these class `ids`. An unsure one may be wrong, and be shown as right."""
        rows = np.flatnonzero(self.is_of(ids) & self.images.learnable)
        sureness = np.where(self.images.labels[rows] >= 0, 1, self.answers.confidence[rows])[:, ids >= 0].min(1)
        return (
            rows[sureness >= min(max(np.median(sureness), _SURE), np.quantile(sureness, 0.75))] if len(rows) else rows
        )

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        """Uint8 [K, H, W, C] of the images at `rows`, which are in order, as the model has them."""
        starts = {name: int(np.argmax(self.split_of == name)) for name in self._splits}
        own = {name: rows[self.split_of[rows] == name] - start for name, start in starts.items()}
        return np.concatenate([self._splits[name].images[some] for name, some in own.items() if len(some)])

    def nearest_photos(self, asked: Answers, choices: Sequence[ClassChoice]) -> dict[str, np.ndarray]:
        """By class name, the rows of the training photos whose style is nearest to that of each image `asked` about."""
        nearest = {}
        for wanted in choices:
            if len(rows := self.sure_rows(wanted.ids)):
                distances = np.linalg.norm(self.answers.style_mean[rows] - asked.style_mean[:, None], axis=-1)
                nearest[wanted.name] = rows[distances.argmin(1)]
        return nearest

    @property
    def _splits(self) -> dict[str, Split]:
        splits = self.experiment.dataset.splits
        return {name: splits[name] for name in self.split_names if len(splits[name].images)}
