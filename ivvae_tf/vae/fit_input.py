"""Turns what users pass to `fit`, `evaluate` and `predict` into the step's batches."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.batches import streams
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.recent_labels import RecentLabels
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.batches.streams import Batch, Labelled
from ivvae_tf.core import replicas
from ivvae_tf.core.errors import InputError, check_choice, check_integer, check_number
from ivvae_tf.core.latents import ONLY_HEAD, ClassHead
from ivvae_tf.data.images.image_arrays import as_bytes
from ivvae_tf.data.labels import UNLABELLED, as_labels
from ivvae_tf.data.one_hot import one_hot_heads, without_one_hot
from ivvae_tf.vae.autoencoder import Autoencoder
from ivvae_tf.vae.hog_pseudo_labels import hog_pseudo_labels
from ivvae_tf.vae.pipelines import Examples, Pipeline, refuse_sample_weight
from ivvae_tf.vae.reading import Reader, is_batched

_PREDICTION_BATCH_SIZE = 32
# The labels are spread over at most so many images of a pipeline that need not end.
_MAX_ADAPTED_IMAGES = 50_000
_SHUFFLE_BUFFER_BYTES = 2**27


class Feed(NamedTuple):
    """`epoch()` gives the next epoch's batches, of which there are `steps` where that is known.

    `examples(epochs)` gives the images and labels [N, heads] that so many epochs will train on.
    """

    epoch: Callable[[], Iterator[Any]]
    steps: int | None
    examples: Any = None


@dataclasses.dataclass(frozen=True)
class FitInput:
    model: Autoencoder

    def whole(self, x: Any, y: Any) -> Examples:
        """All the images in memory, and their labels."""
        if is_batched(x):
            return _gather(self._pipeline(x, y, None, None, "train"), 1)
        images = Reader(self.model, for_steps=True).read(x, training=True)
        heads = self.model.latents.heads
        # Images that have been read, as by `split_off`, come with class ids, whatever the user gave.
        if not isinstance(x, ImageBatch):
            self.model.note_label_encoding(y)
        return Examples(images, as_labels(without_one_hot(y, heads), heads, len(images)))

    def for_training(self, x: Any, y: Any, batch_size: int | None, steps: int | None, shuffle: bool) -> Feed:
        if shuffle not in (True, False):
            raise InputError(f"shuffle must be True or False; received {shuffle!r}.")
        if is_batched(x):
            return self._pipeline_training_feed(self._pipeline(x, y, batch_size, steps, "train", shuffle))
        return self._array_training_feed(self.whole(x, y), batch_size, steps, shuffle)

    def _array_training_feed(
        self, examples: Examples, batch_size: int | None, steps: int | None, shuffle: bool
    ) -> Feed:
        images, labels = examples
        pseudo_labels = hog_pseudo_labels(self.model.stream_loss.settings, images, labels)
        batches = streams.training_batches(
            images,
            labels,
            streams.DEFAULT_SIZE if batch_size is None else batch_size,
            self.model.labelled_share,
            self.model.seed,
            self._steps_taken,
            shuffle=shuffle,
            pseudo_labels=pseudo_labels,
        )
        epoch_steps = batches.steps if steps is None else check_integer("steps_per_epoch", steps, 1)
        iterator = _iterate_lazily(self._at_model_size(batches.dataset))
        return Feed(lambda: itertools.islice(iterator, epoch_steps), epoch_steps, lambda epochs: examples)

    def _pipeline_training_feed(self, pipeline: Pipeline) -> Feed:
        labelled_size = streams.labelled_size(pipeline.batch_size, self.model.labelled_share)
        recent = RecentLabels(labelled_size, self.model.seed)
        # Where the source does not say how many images it has, the most that an epoch has shown stand in.
        dataset_size = (pipeline.batches_in_all or 0) * pipeline.batch_size

        def epoch() -> Iterator[Batch]:
            nonlocal dataset_size
            seen = 0
            for taken, (images, labels) in enumerate(pipeline.epoch(), self._steps_taken()):
                seen += len(labels)
                dataset_size = max(dataset_size, seen)
                yield Batch(images, np.int64(dataset_size), recent.step(images, labels, taken))

        return Feed(epoch, pipeline.steps or pipeline.batches_in_all, lambda epochs: _gather(pipeline, epochs))

    def for_validation(self, x: Any, y: Any, batch_size: int | None, steps: int | None) -> Feed:
        if is_batched(x):
            pipeline = self._pipeline(x, y, batch_size, steps, "test")
            return Feed(lambda: _shuffled_batches(pipeline), steps or pipeline.batches_in_all)
        size = streams.DEFAULT_SIZE if batch_size is None else batch_size
        images, labels = self.whole(x, y)
        batches = streams.validation_batches(images, labels, size, self.model.labelled_share)
        count = batches.steps
        if steps is not None:
            count = min(check_integer("The number of steps", steps, 1), count)
        dataset = self._at_model_size(batches.dataset).take(count)
        return Feed(lambda: iter(dataset), count)

    def for_prediction(self, x: Any, batch_size: int | None, steps: int | None) -> Feed:
        """Its batches are `ImageBatch` images."""
        if is_batched(x):
            pipeline = self._pipeline(x, None, batch_size, steps, "predict")
            return Feed(lambda: (examples.images for examples in pipeline.epoch()), steps or pipeline.batches_in_all)
        images = Reader(self.model).read(x)
        size = _PREDICTION_BATCH_SIZE if batch_size is None else check_integer("batch_size", batch_size, 1)
        starts = range(0, len(images), size)
        if steps is not None:
            starts = starts[: check_integer("steps", steps, 1)]
        return Feed(lambda: (self.model.observe(images[start : start + size]) for start in starts), len(starts))

    def split_off(self, x: Any, y: Any, fraction: float) -> tuple[Examples, Examples]:
        """The examples for training, and the last `fraction` of them for validation."""
        if is_batched(x):
            raise InputError("validation_split needs arrays. With a dataset or a generator, pass validation_data.")
        images, labels = self.whole(x, y)
        end = int(len(images) * (1 - fraction))
        if not 0 < end < len(images):
            raise InputError(f"validation_split={fraction} leaves one side of {len(images)} images empty.")
        for head, ids in zip(self.model.latents.heads, labels.T, strict=True):
            _check_training_keeps_every_class(head, ids, end, fraction)
        return Examples(images[:end], labels[:end]), Examples(images[end:], labels[end:])

    def for_one_step(self, x: Any, y: Any) -> Feed:
        images, labels = self.whole(x, y)
        # A lone batch says nothing of its dataset; a size of 0 makes the estimators take the batch for it.
        labelled = None if y is None else Labelled(None, labels, np.int64(0))
        images = dataclasses.replace(images, pixels=preprocess(images.pixels, self.model.image_shape))
        return Feed(lambda: iter([Batch(images, np.int64(0), labelled)]), 1)

    def class_weights(self, class_weight: Mapping[Any, Any] | None) -> np.ndarray | None:
        """Keras's `class_weight`, by class id or name and with several heads by head, as a table [C + 1, heads]."""
        if class_weight is None:
            return None
        heads = self.model.latents.heads
        if not isinstance(class_weight, Mapping):
            raise InputError(f"class_weight must be a dict, such as {{0: 1.0, 1: 5.0}}; received {class_weight!r}.")
        is_by_head = len(heads) > 1 or any(isinstance(weights, Mapping) for weights in class_weight.values())
        by_head = class_weight if is_by_head else {heads[0].name: class_weight}
        # The last row serves the label -1.
        table = np.ones((max(head.size for head in heads) + 1, len(heads)), np.float32)
        head_names = [head.name for head in heads]
        for name, weights in by_head.items():
            check_choice("class head in class_weight", name, head_names)
            index = head_names.index(name)
            for key, weight in weights.items():
                class_id = _weighted_class_id(key, heads[index])
                table[class_id, index] = check_number("Each class_weight", weight, allow_zero=True)
        return table

    def weighted(self, feed: Feed, class_weight: Mapping[Any, Any] | None) -> Feed:
        table = self.class_weights(class_weight)
        if table is None:
            return feed

        def with_weights(batch: Batch) -> Batch:
            if not batch.labelled:
                return batch
            weights = table[np.asarray(batch.labelled.labels), np.arange(table.shape[1])]
            return batch._replace(labelled=batch.labelled._replace(weights=weights))

        return feed._replace(epoch=lambda: map(with_weights, feed.epoch()))

    def as_batch(self, data: Any) -> Batch:
        """What a step was given: a `Batch`, or plain tensors from a user's own loop."""
        if isinstance(data, Batch):
            return replicas.received(data)
        images, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        refuse_sample_weight(weights)
        unknown_size = tf.constant(0, tf.int64)
        if labels is None:
            return Batch(ImageBatch(images), unknown_size)
        self.model.note_label_encoding(labels)
        class_ids = _class_id_tensor(labels, self.model.latents.heads)
        return Batch(ImageBatch(images), unknown_size, Labelled(None, class_ids, unknown_size))

    def _steps_taken(self) -> int:
        return int(self.model.steps_taken())

    def _pipeline(
        self, x: Any, y: Any, batch_size: int | None, steps: int | None, mode: str, shuffle: bool = False
    ) -> Pipeline:
        if y is not None:
            raise InputError(
                "With a dataset or a generator, the labels belong in it, as (images, labels); leave y out."
            )
        pipeline = Pipeline(self.model, x, steps, mode, shuffle)
        if batch_size not in (None, pipeline.batch_size):
            raise InputError(
                f"batch_size is {batch_size}, but the dataset makes its own batches, of {pipeline.batch_size}. "
                "Leave it out."
            )
        return pipeline

    def _at_model_size(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        # Keras traces one function for all calls, and would forget the channels of images that differ.
        def resized(images: ImageBatch) -> ImageBatch:
            return dataclasses.replace(images, pixels=preprocess(images.pixels, self.model.image_shape))

        fits = batches.element_spec.images.pixels.shape[1:] == self.model.image_shape
        return batches if fits else batches.map(lambda batch: batch.map_images(resized))


def validation_pair(validation_data: Any) -> tuple[Any, Any]:
    """The `x` and `y` of Keras's `validation_data`."""
    is_pair = isinstance(validation_data, tuple | list) and len(validation_data) <= 3
    x, y, weights = keras.utils.unpack_x_y_sample_weight(tuple(validation_data) if is_pair else (validation_data,))
    refuse_sample_weight(weights)
    return x, y


def _check_training_keeps_every_class(head: ClassHead, ids: np.ndarray, end: int, fraction: float) -> None:
    """Raises if the class ids [N] from `end` on hold every label of a class."""
    lost = np.setdiff1d(ids[end:], [UNLABELLED, *np.unique(ids[:end])])
    if not lost.size:
        return
    names = ", ".join(repr(head.class_names[class_id]) for class_id in lost[:10])
    taken = f"the classes {names}" if lost.size > 1 else f"the class {names}"
    if (ids[:end] == UNLABELLED).all():
        taken = repr(head.name) if head.name != ONLY_HEAD else "the data"
    raise InputError(
        f"validation_split={fraction} takes the last {len(ids) - end:,} images, and with them every label of {taken}, "
        "which leaves none to learn from. Shuffle the images and labels together first, or pass validation_data."
    )


def _weighted_class_id(key: object, head: ClassHead) -> int:
    """The class that a key of `class_weight` names."""
    try:
        class_id = as_labels(key, [head]).item()
    except InputError as error:
        raise InputError(f"class_weight names a class that the model lacks. {error}") from None
    if class_id == UNLABELLED:
        raise InputError(f"class_weight weighs labels, and {key} means that there is none. Leave it out.")
    return class_id


def _class_id_tensor(labels: tf.Tensor | Mapping[str, tf.Tensor], heads: Sequence[ClassHead]) -> tf.Tensor:
    """Int32 [B, heads], from ids or one-hot rows, or a dict of those by head. NaN means no label."""
    one_hot = one_hot_heads(labels, heads)
    if isinstance(labels, Mapping):
        columns = []
        for head in heads:
            column = _ids_of_one_hot(labels[head.name]) if head in one_hot else labels[head.name]
            columns.append(tf.cast(column, tf.float32))
        labels = tf.stack(columns, -1)
    elif one_hot:
        labels = _ids_of_one_hot(labels)
    ids = tf.reshape(tf.cast(labels, tf.float32), (-1, len(heads)))
    return tf.cast(tf.where(tf.math.is_nan(ids), float(UNLABELLED), ids), tf.int32)


def _ids_of_one_hot(rows: tf.Tensor) -> tf.Tensor:
    """Class ids [B] of one-hot rows [B, C], with -1 for a row that has no class."""
    rows = tf.cast(rows, tf.float32)
    return tf.where(tf.reduce_any(rows > 0, -1), tf.argmax(rows, -1, tf.int32), UNLABELLED)


def _iterate_lazily(batches: tf.data.Dataset) -> Iterator[Batch]:
    # The order follows from the model's step, which a callback may restore after `fit` has begun.
    yield from batches


def _concatenate(parts: Sequence[Examples]) -> Examples:
    images, labels = zip(*parts, strict=True)
    return Examples(ImageBatch.joined(images), np.concatenate(labels))


def _gather(pipeline: Pipeline, epochs: int) -> Examples:
    """The distinct examples of one pass or, where an epoch is a number of steps, of the first `epochs`."""
    epochs_left = epochs if pipeline.steps else 1
    max_count = _MAX_ADAPTED_IMAGES if pipeline.steps else math.inf
    parts = []
    count = 0
    for examples in pipeline.ahead():
        if examples is None:
            epochs_left -= 1
        else:
            images, labels = examples
            parts.append(Examples(dataclasses.replace(images, pixels=as_bytes(images.pixels.clip(0, 1))), labels))
            count += len(labels)
        if epochs_left <= 0 or count >= max_count:
            break
    images, labels = _concatenate(parts)
    # Repeats would be each other's nearest neighbours.
    content = images.pixels if images.features is None else images.features
    keys = np.hstack([content.reshape(len(labels), -1), labels])
    _, first_rows = np.unique(keys, axis=0, return_index=True)
    rows = np.sort(first_rows)
    return Examples(images[rows], labels[rows])


def _shuffled_batches(pipeline: Pipeline) -> Iterator[Batch]:
    """An epoch's batches, shuffled many at a time. Images sorted by class would give a false aggregate posterior."""
    batches = pipeline.epoch()
    seen = 0
    for first in batches:
        window = [first, *itertools.islice(batches, _SHUFFLE_BUFFER_BYTES // first.images.pixels.nbytes)]
        images, labels = _concatenate(window)
        seen += len(labels)
        labelled_count = np.int64((labels >= 0).any(1).sum())
        ends = np.cumsum([len(part.labels) for part in window])
        for rows in np.split(np.random.default_rng(0).permutation(len(labels)), ends[:-1]):
            labelled = Labelled(None, labels[rows], labelled_count) if labelled_count else None
            yield Batch(images[rows], np.int64(seen), labelled)
