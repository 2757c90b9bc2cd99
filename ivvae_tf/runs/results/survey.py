"""A run's own images, each with its name, its labels and the model's answers."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ivvae_tf.data.dataset import AUTO_PRESET, Split
from ivvae_tf.evaluation.predictions import Predictions
from ivvae_tf.figures.pictures import ClassChoice
from ivvae_tf.labelling import choice, doubt
from ivvae_tf.model import IVVAE
from ivvae_tf.runs.experiment import Experiment

_THUMBNAIL_SIDE = 128


@dataclasses.dataclass(frozen=True)
class Survey:
    """The N images of these splits, one after another."""

    experiment: Experiment
    model: IVVAE
    split_names: Sequence[str] = ("train", "validation", "test")

    @functools.cached_property
    def names(self) -> np.ndarray:
        """Each file's path within the data set, or for arrays its place, such as `train[17]`; [N]."""
        return np.array(
            [name for split_name, split in self._splits.items() for name in split.names(split_name)], object
        )

    @functools.cached_property
    def paths(self) -> np.ndarray:
        """The `names`, with those of files made absolute."""
        folder = self.experiment.dataset.folder
        return np.array([str(folder / name) for name in self.names], object) if folder else self.names

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """[N, heads]. A public data set stands for one with few labels, so its training labels are only those used."""
        labels = {name: self.experiment.labels_of(split) for name, split in self._splits.items()}
        if "train" in labels and self.experiment.dataset.preset != AUTO_PRESET:
            labels["train"] = self.experiment.training_labels()
        return np.concatenate(list(labels.values()))

    @functools.cached_property
    def answers(self) -> Predictions:
        return Predictions.joined(Predictions.of(self.model, self.experiment.images_of(name)) for name in self._splits)

    @functools.cached_property
    def is_for_training(self) -> np.ndarray:
        """Whether a label of each image is learnt from, and not tested on; [N]."""
        return np.concatenate(
            [
                np.full(len(split.images), name == "train") & (True if split.reserved is None else ~split.reserved)
                for name, split in self._splits.items()
            ]
        )

    @property
    def training_labels(self) -> np.ndarray:
        """The `labels` of the training split, and -1 for the others."""
        return np.where(self.is_for_training[:, None], self.labels, -1)

    @property
    def wants_labels(self) -> bool:
        return bool((self.is_for_training & (self.labels < 0).any(1)).any())

    def worthwhile(self, count: int) -> np.ndarray:
        """The rows of the images most worth labelling."""
        labels, sizes = self.training_labels, self.model.latents.class_sizes
        return choice.choose(self.answers.features, labels, sizes, count, among=self.is_for_training)

    def doubted(self, head_index: int, count: int, labels: np.ndarray) -> doubt.Doubts:
        """Those of the `labels` [N, heads] that are likeliest to be wrong in one head."""
        classes = self.model.latents.class_sizes[head_index]
        return doubt.doubts(self.answers.features, labels[:, head_index], classes, count)

    @functools.cached_property
    def classes(self) -> np.ndarray:
        """Each image's label, or without one its likeliest class; [N, heads]."""
        return np.where(self.labels >= 0, self.labels, np.stack([probs.argmax(1) for probs in self.answers.probs], 1))

    def is_of(self, wanted: ClassChoice) -> np.ndarray:
        return ((self.classes == wanted.ids) | (wanted.ids < 0)).all(1)

    def nearest_photos(self, asked: Predictions, choices: Sequence[ClassChoice]) -> dict[str, list[np.ndarray]]:
        """By class name, the training photo whose style is nearest to that of each image `asked` about."""
        # Of an unsure photo the class may be wrong, and it would be shown as right.
        pairs = zip(self.labels.T, self.answers.probs, strict=True)
        sureness = np.min([np.where(ids >= 0, 1, probs.max(1)) for ids, probs in pairs], 0)
        nearest = {}
        for wanted in choices:
            if len(rows := np.flatnonzero(self.is_of(wanted) & self.is_for_training)):
                rows = rows[sureness[rows] >= np.median(sureness[rows])]
                distances = np.linalg.norm(self.answers.style[rows] - asked.style[:, None], axis=-1)
                nearest[wanted.name] = [self.photo(row) for row in rows[distances.argmin(1)]]
        return nearest

    def photo(self, row: int) -> np.ndarray:
        """Uint8 [H, W, 3], at its own size."""
        for split in self._splits.values():
            if row < len(split.images):
                break
            row -= len(split.images)
        return split.at_own_size.read(int(row))

    def thumbnail(self, row: int) -> np.ndarray:
        image = Image.fromarray(self.photo(row))
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        return np.asarray(image)

    @property
    def _splits(self) -> dict[str, Split]:
        splits = self.experiment.dataset.splits
        return {name: splits[name] for name in self.split_names if len(splits[name].images)}
