"""Batches of the two streams. Which images a step gets depends only on the seed and the step's number."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf.data.dataset import Images
from ivvae_tf.errors import check_integer


@dataclasses.dataclass(frozen=True)
class Batches:
    """The batches for `IVVAE.train_step` or `IVVAE.test_step`.

    Attributes:
        dataset: dicts with `images` and the size `image_count` of their stream; where there are labels,
            also `labels` and `labelled_count`; in training, the labelled stream's own `labelled_images`.
        steps: the batches of one epoch.
    """

    dataset: tf.data.Dataset
    steps: int


def training_batches(
    images: Images, labels: np.ndarray, batch_size: int, seed: int, first_step: Callable[[], int]
) -> Batches:
    """Endless batches, half from all images and half from the labelled ones.

    Args:
        images: N images.
        labels: int32 [N, heads].
        batch_size: of both streams together. With no labels, the one stream takes all of it.
        seed: of the order.
        first_step: asked when iteration starts, so that training continues where the model stands.
    """
    labelled = np.flatnonzero((labels >= 0).any(1))
    size = stream_size(batch_size, len(labelled) > 0)

    def batches() -> Iterator[dict[str, Any]]:
        step = first_step()
        # An epoch has to reach every image, so its last batch is filled up from its first.
        main = _shuffled_rows(len(images), size, (seed, 0), step, math.ceil)
        side = labelled_stream(images, labels, labelled, size, seed, step)
        for rows in main:
            yield {"images": images[rows], "image_count": np.int64(len(images)), **next(side)}

    return Batches(as_dataset(batches), math.ceil(len(images) / size))


def validation_batches(images: Images, labels: np.ndarray, batch_size: int) -> Batches:
    """One pass, in batches as large as a training stream's, because the estimates depend on that size."""
    labelled_count = np.int64((labels >= 0).any(1).sum())
    size = stream_size(batch_size, labelled_count > 0)
    # Images sorted by class would give each batch a false aggregate posterior.
    order = np.random.default_rng(0).permutation(len(images))

    def batches() -> Iterator[dict[str, Any]]:
        for start in range(0, len(images), size):
            rows = order[start : start + size]
            batch = {"images": images[rows], "image_count": np.int64(len(images))}
            yield batch | ({"labels": labels[rows], "labelled_count": labelled_count} if labelled_count else {})

    return Batches(as_dataset(batches, same_size=False), math.ceil(len(images) / size))


def labelled_stream(
    images: Images, labels: np.ndarray, labelled: np.ndarray, size: int, seed: int, step: int
) -> Iterator[dict[str, Any]]:
    """The labelled half of each batch from `step` on, cycling over the rows `labelled`."""
    if not len(labelled):
        return itertools.repeat({})
    count = np.int64(len(labelled))
    return (
        {"labelled_images": images[labelled[rows]], "labels": labels[labelled[rows]], "labelled_count": count}
        for rows in _shuffled_rows(len(labelled), size, (seed, 1), step, math.floor)
    )


def stream_size(batch_size: int, has_labels: bool | np.bool_) -> int:
    check_integer("batch_size", batch_size, 1)
    return math.ceil(batch_size / 2) if has_labels else batch_size


def as_dataset(batches: Callable[[], Iterator[dict[str, Any]]], *, same_size: bool = True) -> tf.data.Dataset:
    def spec(value: np.ndarray) -> tf.TensorSpec:
        return tf.TensorSpec(value.shape if same_size or not value.ndim else (None, *value.shape[1:]), value.dtype)

    signature = {name: spec(value) for name, value in next(batches()).items()}
    return tf.data.Dataset.from_generator(batches, output_signature=signature).prefetch(2)


def _shuffled_rows(
    count: int, size: int, seed: tuple[int, int], step: int, rounding: Callable[[float], int]
) -> Iterator[np.ndarray]:
    """Batches of equally many distinct rows, reshuffled for each pass. One shape compiles only once."""
    size = min(size, count)
    steps = rounding(count / size)
    first_pass, skipped = divmod(step, steps)
    for index in itertools.count(first_pass):
        yield from np.resize(np.random.default_rng([*seed, index]).permutation(count), (steps, size))[skipped:]
        skipped = 0
