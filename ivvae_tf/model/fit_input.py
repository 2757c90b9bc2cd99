"""Turns what users pass to `fit` and `evaluate` into the step's batches."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.batches import streams
from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.streams import Batch, Batches, Labelled
from ivvae_tf.core import replicas
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images.image_arrays import check_brightness
from ivvae_tf.data.labels import as_labels
from ivvae_tf.model.autoencoder import Autoencoder
from ivvae_tf.model.reading import Reader, images_and_labels, is_batched, joined

# A generator can be read only once, so its batches are kept.
_MOST_GENERATED_BYTES = 2**31


class Sealed(dict[str, Batch]):
    """Holds a `batch` where TensorFlow looks and Keras does not.

    Under a strategy, Keras would build its metrics on the mean of the replicas' batches, whose sizes may differ.
    """

    @classmethod
    def of(cls, batch: Batch) -> "Sealed":
        # Keras hands its step an iterator, whose type TensorFlow can hash only if it is made of tuples.
        return cls(batch=batch.map_images(lambda images: images.parts))

    def opened(self) -> Batch:
        return self["batch"].map_images(lambda parts: Observed(*parts))


@dataclasses.dataclass(frozen=True)
class FitInput:
    model: Autoencoder

    def whole(self, x: Any, y: Any, steps: int | None = None) -> tuple[Any, np.ndarray]:
        """All the images in memory, with their features if there is a backbone, and their labels [N, heads]."""
        reader = Reader(self.model)
        if not is_batched(x):
            images = reader.read(x, training=True)
            return images, as_labels(y, self.model.latents.heads, len(images))
        images, labels = zip(*self._checked_batches(x, y, steps), strict=True)
        _check_one_size(images)
        return reader.read(joined(list(images)), training=True), np.concatenate(labels)

    def for_training(
        self, x: Any, y: Any, batch_size: int, steps: int | None, epochs: int, first_step: Callable[[], int]
    ) -> Batches:
        share, seed = self.model.settings.labelled_share, self.model.seed
        if not is_batched(x):
            made = streams.training_batches(*self.whole(x, y), batch_size, share, seed, first_step)
            return Batches(made.dataset, steps or made.steps)
        if isinstance(x, Iterator):
            x = _Kept(list(self._checked_batches(x, y, steps and steps * epochs)))

        # Few of a dataset's batches hold a label, so one pass gathers them for a stream of their own.
        kept_images, kept_labels, sizes, brightest = [], [], [], []
        for images, labels in self._checked_batches(x, y, steps):
            rows = (labels >= 0).any(1)
            kept_images.append(images[rows])
            kept_labels.append(labels[rows])
            sizes.append(len(images))
            brightest.append(images.max())
        check_brightness(max(brightest), training=True)
        _check_one_size(kept_images)
        images, labels = np.concatenate(kept_images), np.concatenate(kept_labels)

        count, dataset = np.int64(sum(sizes)), x if isinstance(x, tf.data.Dataset) else self._images_of(x, len(sizes))
        main = dataset.map(lambda images, *_: Batch(Observed(images), count)).repeat()
        if len(labels):
            size = streams.labelled_size(sizes[0], share)
            labelled = streams.endless(
                streams.labelled_stream(images, labels, np.arange(len(labels)), size, seed), first_step
            )
            main = tf.data.Dataset.zip(main, labelled).map(lambda batch, part: batch._replace(labelled=part))
        return Batches(main.prefetch(2), steps or len(sizes))

    def for_validation(self, x: Any, y: Any, batch_size: int, steps: int | None) -> Batches:
        share = self.model.settings.labelled_share
        if is_batched(x):
            # Read whole, so that it is shuffled as arrays are.
            images, labels = zip(*self._checked_batches(x, y, steps), strict=True)
            _check_one_size(images)
            x, y, batch_size, share = np.concatenate(images), np.concatenate(labels), len(images[0]), 0
        made = streams.validation_batches(*self.whole(x, y), batch_size, share)
        return Batches(made.dataset.take(steps or -1), min(steps or made.steps, made.steps))

    def split_off(self, x: Any, y: Any, fraction: float) -> tuple[Any, Any]:
        """(images, labels) for training, and the last `fraction` of them for validation."""
        if is_batched(x):
            raise InputError("validation_split needs arrays. With a dataset or a generator, pass validation_data.")
        images, labels = self.whole(x, y)
        if not 0 < (end := int(len(images) * (1 - fraction))) < len(images):
            raise InputError(f"validation_split={fraction} leaves one side of {len(images)} images empty.")
        return (images[:end], labels[:end]), (images[end:], labels[end:])

    def as_batch(self, data: Any) -> Batch:
        """What a step was given: a `Batch`, or plain tensors from `train_on_batch` or a user's own loop."""
        if isinstance(data, Batch | Sealed):
            return replicas.received(data.opened() if isinstance(data, Sealed) else data)
        images, labels, _ = keras.utils.unpack_x_y_sample_weight(data)
        # A plain batch says nothing of its dataset; a size of 0 makes the estimators take the batch for it.
        size, heads = tf.constant(0, tf.int64), self.model.latents.heads
        if labels is None:
            return Batch(Observed(images), size)
        if isinstance(labels, Mapping):
            labels = tf.stack([tf.cast(labels[head.name], tf.int32) for head in heads], -1)
        labels = tf.reshape(tf.cast(labels, tf.int32), (-1, len(heads)))
        return Batch(Observed(images), size, Labelled(None, labels, size))

    def _images_of(self, source: keras.utils.PyDataset, count: int) -> tf.data.Dataset:
        def images_at(index: int) -> np.ndarray:
            images = Reader(self.model).checked(images_and_labels(source[index])[0])
            if index == count - 1:
                source.on_epoch_end()
            return images

        return streams.by_step(images_at, tf.data.Dataset.range(count), same_size=False)

    def _checked_batches(self, source: Any, y: Any, steps: int | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if y is not None:
            raise InputError(
                "With a dataset or a generator, the labels belong in it, as (images, labels); leave y out."
            )
        reader, size = Reader(self.model), 0
        for batch, labels in reader.batches(source, steps):
            images = reader.checked(batch)
            size += images.nbytes
            if isinstance(source, Iterator) and size > _MOST_GENERATED_BYTES:
                raise InputError(
                    f"A generator's batches are kept in memory, up to {_MOST_GENERATED_BYTES >> 30} GB. If it is "
                    "endless, give steps_per_epoch; otherwise use a tf.data.Dataset or a PyDataset."
                )
            yield images, as_labels(labels, self.model.latents.heads, len(images))


class _Kept(keras.utils.PyDataset):
    def __init__(self, kept: Sequence[Any]) -> None:
        super().__init__()
        self.kept = kept

    def __len__(self) -> int:
        return len(self.kept)

    def __getitem__(self, index: int) -> Any:
        return self.kept[index]


def validation_pair(validation_data: Any) -> tuple[Any, Any]:
    """The `x` and `y` of Keras's `validation_data`."""
    is_pair = isinstance(validation_data, tuple | list) and len(validation_data) <= 3
    x, y, weights = keras.utils.unpack_x_y_sample_weight(tuple(validation_data) if is_pair else (validation_data,))
    refuse_weights({"sample_weight": weights})
    return x, y


def refuse_weights(arguments: Mapping[str, Any]) -> None:
    for name in ("sample_weight", "class_weight"):
        if arguments.get(name) is not None:
            raise InputError(f"{name} is not supported: the KL terms belong to a whole batch, not to one image.")


def _check_one_size(image_batches: Sequence[np.ndarray]) -> None:
    if len({images.shape[1:] for images in image_batches}) > 1:
        raise InputError("The dataset's batches differ in image size. Resize them with `dataset.map`.")
