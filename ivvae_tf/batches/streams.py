"""Batches of the two streams. Which images a step gets depends only on the seed and the step's number."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.errors import check_integer
from ivvae_tf.core.lazy import tf
from ivvae_tf.data.images.storage import Images

Source = Images | ImageBatch
DEFAULT_SIZE = 512
_ANCHORS_PER_STEP = 16
# The streams' orders come from one seed, and differ by these numbers.
_MAIN_STREAM = 0
_LABELLED_STREAM = 1
_ANCHOR_STREAM = 2


class Labelled(NamedTuple):
    """The labelled stream's part of a batch.

    Attributes:
        images: L images, or None if the labels are those of the batch's own images, as in validation.
        labels: int32 [L, heads], with -1 for none.
        stream_size: how many labelled images there are in all.
        weights: of each label in the classification term, float32 [L, heads]; or None for 1.
    """

    images: ImageBatch | None
    labels: tf.Tensor | np.ndarray
    stream_size: tf.Tensor | np.integer
    weights: tf.Tensor | np.ndarray | None = None


class Anchors(NamedTuple):
    """A few `images` with `targets` [A, J] for their style: from 0 to 1, or -1 for none."""

    images: ImageBatch
    targets: tf.Tensor | np.ndarray


class Batch(NamedTuple):
    """What one step gets: B `images` of the `stream_size` that there are in all, and any labelled ones.

    `pseudo_labels` [B, heads] are classes that the images were given before training, with -1 for none.
    """

    images: ImageBatch
    stream_size: tf.Tensor | np.integer
    labelled: Labelled | None = None
    anchors: Anchors | None = None
    pseudo_labels: tf.Tensor | np.ndarray | None = None

    def map_images(self, function: Callable[[ImageBatch], ImageBatch]) -> Batch:
        """The batch with `function` applied to the images of each stream."""
        batch = self._replace(images=function(self.images))
        if self.labelled and self.labelled.images:
            batch = batch._replace(labelled=self.labelled._replace(images=function(self.labelled.images)))
        if self.anchors:
            batch = batch._replace(anchors=self.anchors._replace(images=function(self.anchors.images)))
        return batch


@dataclasses.dataclass(frozen=True)
class Batches:
    """A `dataset` of `Batch`, for `IVVAE.train_step` or `IVVAE.test_step`, and the `steps` of one epoch."""

    dataset: tf.data.Dataset
    steps: int


def training_batches(
    images: Source,
    labels: np.ndarray,
    batch_size: int,
    labelled_share: float,
    seed: int,
    first_step: Callable[[], int],
    style_targets: np.ndarray | None = None,
    shuffle: bool = True,
    pseudo_labels: np.ndarray | None = None,
) -> Batches:
    """Endless batches, with one stream from all images and one from the labelled ones.

    Args:
        images: N images.
        labels: int32 [N, heads].
        batch_size: of both streams together. With no labels, the one stream takes all of it.
        labelled_share: the labelled stream's part of the batch.
        seed: of the order.
        first_step: asked when iteration starts, so that training continues where the model stands.
        style_targets: [N, J], as `Anchors` has them. The images that have any get a small stream of their own.
        shuffle: False takes the images in their order.
        pseudo_labels: [N, heads], as `Batch` has them.
    """
    labelled_rows = np.flatnonzero((labels >= 0).any(1))
    order_seed = seed if shuffle else None
    size = main_size(batch_size, labelled_share if len(labelled_rows) else 0)

    # An epoch has to reach every image, so its last batch is filled up from its first.
    rows_at = _shuffled_rows(len(images), size, order_seed, _MAIN_STREAM, math.ceil)
    labelled_at = labelled_stream(images, labels, labelled_rows, labelled_size(size, labelled_share), order_seed)
    anchors_at = _anchor_stream(images, style_targets, seed)

    def batch_at(step: int) -> Batch:
        rows = rows_at(step)
        return Batch(
            images=ImageBatch.wrap(images[rows]),
            stream_size=np.int64(len(images)),
            labelled=labelled_at(step),
            anchors=anchors_at(step),
            pseudo_labels=None if pseudo_labels is None else pseudo_labels[rows],
        )

    return Batches(endless(batch_at, first_step), epoch_steps(labels, batch_size, labelled_share))


def epoch_steps(labels: np.ndarray, batch_size: int, labelled_share: float) -> int:
    """The steps that reach each of the N images with these labels [N, heads]."""
    return math.ceil(len(labels) / main_size(batch_size, labelled_share if (labels >= 0).any() else 0))


def validation_batches(images: Source, labels: np.ndarray, batch_size: int, labelled_share: float) -> Batches:
    """One pass, in batches as large as a training stream's, because the estimates depend on that size."""
    labelled_count = np.int64((labels >= 0).any(1).sum())
    size = main_size(batch_size, labelled_share if labelled_count else 0)
    # Images sorted by class would give each batch a false aggregate posterior.
    order = np.random.default_rng(0).permutation(len(images))

    def batch_at(step: int) -> Batch:
        rows = order[step * size : (step + 1) * size]
        labelled = Labelled(None, labels[rows], labelled_count) if labelled_count else None
        return Batch(ImageBatch.wrap(images[rows]), np.int64(len(images)), labelled)

    steps = math.ceil(len(images) / size)
    return Batches(_by_step(batch_at, tf.data.Dataset.range(steps), same_size=False), steps)


def labelled_stream(
    images: Source, labels: np.ndarray, labelled: np.ndarray, size: int, seed: int | None
) -> Callable[[int], Labelled | None]:
    """The labelled part of each step's batch, cycling over the rows `labelled`. With no seed, in their order."""
    if not len(labelled):
        return lambda step: None
    # In a fixed order, dropping the last few rows would drop the same labels in every pass.
    rows_at = _shuffled_rows(len(labelled), size, seed, _LABELLED_STREAM, math.ceil if seed is None else math.floor)

    def batch_at(step: int) -> Labelled:
        rows = labelled[rows_at(step)]
        return Labelled(ImageBatch.wrap(images[rows]), labels[rows], np.int64(len(labelled)))

    return batch_at


def _anchor_stream(images: Source, targets: np.ndarray | None, seed: int) -> Callable[[int], Anchors | None]:
    if targets is None:
        return lambda step: None
    known = np.flatnonzero((targets >= 0).any(1))
    rows_at = _shuffled_rows(len(known), _ANCHORS_PER_STEP, seed, _ANCHOR_STREAM, math.floor)

    def anchors_at(step: int) -> Anchors:
        rows = known[rows_at(step)]
        return Anchors(ImageBatch.wrap(images[rows]), targets[rows])

    return anchors_at


def main_size(batch_size: int, labelled_share: float) -> int:
    """The images of a batch that come from the stream of all images."""
    return check_integer("batch_size", batch_size, 1) - math.floor(batch_size * labelled_share)


def labelled_size(main: int, labelled_share: float) -> int:
    """The labelled images that go with `main` others."""
    return max(round(main * labelled_share / (1 - labelled_share)), 1)


def endless(batch_at: Callable[[int], Any], first_step: Callable[[], int]) -> tf.data.Dataset:
    """The batches from `first_step()` on, which is asked anew each time that iteration starts."""

    def steps(_: tf.Tensor) -> tf.data.Dataset:
        first = tf.numpy_function(lambda: np.int64(first_step()), [], tf.int64)
        return tf.data.Dataset.counter(tf.reshape(first, []))

    return _by_step(batch_at, tf.data.Dataset.range(1).flat_map(steps), same_size=True)


def _by_step(batch_at: Callable[[int], Any], steps: tf.data.Dataset, same_size: bool) -> tf.data.Dataset:
    """The nests of arrays that `batch_at` gives for each of `steps`."""
    # Not `from_generator`: it sets malloc's trim threshold for the whole process, which slows every large tensor.
    example = batch_at(0)

    def arrays(batch: Any) -> list[np.ndarray]:
        return [array for array in tf.nest.flatten(batch) if array is not None]

    def load(step: tf.Tensor) -> Any:
        types = [array.dtype for array in arrays(example)]
        loaded = tf.numpy_function(lambda step: arrays(batch_at(int(step))), [step], types)
        tensors = iter(tf.nest.flatten(loaded))

        def next_tensor_like(array: np.ndarray | None) -> tf.Tensor | None:
            if array is None:
                return None
            shape = array.shape if same_size or not array.ndim else (None, *array.shape[1:])
            return tf.ensure_shape(next(tensors), shape)

        return tf.nest.map_structure(next_tensor_like, example)

    # The autotuner's thread can sleep through the signal to stop, and dropping the iterator then waits a minute.
    options = tf.data.Options()
    options.autotune.enabled = False
    return steps.map(load).prefetch(2).with_options(options)


def _shuffled_rows(
    count: int, size: int, seed: int | None, stream: int, rounding: Callable[[float], int]
) -> Callable[[int], np.ndarray]:
    """For each step, equally many distinct rows, with a seed reshuffled for each pass. One shape compiles once."""
    size = min(size, count)
    steps = rounding(count / size)

    @functools.lru_cache(1)
    def rows_of_pass(index: int) -> np.ndarray:
        order = np.arange(count) if seed is None else np.random.default_rng([seed, stream, index]).permutation(count)
        return np.resize(order, (steps, size))

    return lambda step: rows_of_pass(step // steps)[step % steps]
