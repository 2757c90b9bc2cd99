"""Takes batches from a `tf.data.Dataset`, a `PyDataset` or a generator as Keras does, one epoch after another."""

import collections
import concurrent.futures
import dataclasses
import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.core.errors import InputError, check_integer
from ivvae_tf.data.images.image_arrays import check_brightness
from ivvae_tf.data.labels import as_labels
from ivvae_tf.data.one_hot import without_one_hot
from ivvae_tf.vae.autoencoder import Autoencoder
from ivvae_tf.vae.reading import Reader


class Examples(NamedTuple):
    """One checked batch: float `images` of the model's shape, and `labels`, int32 [B, heads]."""

    images: ImageBatch
    labels: np.ndarray


@dataclasses.dataclass
class Pipeline:
    """A user's source of batches. Nothing is read before it is needed, unless `ahead` asks for it.

    Attributes:
        steps: the batches of an epoch, or None for one pass.
        mode: "train" goes on where the last epoch stopped, "test" starts again, and "predict" also ignores labels.
        shuffle: whether a `PyDataset`'s batches come in a random order.
    """

    model: Autoencoder
    source: Any
    steps: int | None
    mode: str
    shuffle: bool = False

    def __post_init__(self) -> None:
        count = _cardinality(self.source)
        if self.steps is not None:
            check_integer("The number of steps", self.steps, 1)
        elif count == tf.data.INFINITE_CARDINALITY:
            raise InputError("The dataset is endless: give the number of steps, or remove its `repeat()`.")
        self.batches_in_all = count if count >= 0 else None
        self._generator = np.random.default_rng([self.model.seed, int(self.model.steps_taken())])
        self._brightest: Any = np.uint8(0)
        # In both, None marks the end of an epoch.
        self._unread = self._all_epochs()
        self._read_ahead = collections.deque[Examples | None]()
        first = next(self.ahead())
        if first is None:
            raise InputError("The dataset is empty.")
        self.batch_size = len(first.labels)

    def ahead(self) -> Iterator[Examples | None]:
        """The batches to come, with None after each epoch. They are kept for `epoch`."""
        yield from list(self._read_ahead)
        for examples in self._unread:
            self._read_ahead.append(examples)
            yield examples

    def epoch(self) -> Iterator[Examples]:
        while True:
            examples = self._read_ahead.popleft() if self._read_ahead else next(self._unread)
            if examples is None:
                return
            yield examples

    def _all_epochs(self) -> Iterator[Examples | None]:
        rest: Iterator[Any] = iter(())
        while True:
            if hasattr(self.source, "on_epoch_begin"):
                self.source.on_epoch_begin()
            # Training by steps goes on with the last pass, if that has a batch left.
            left_over = []
            if self.steps and self.mode == "train":
                left_over = list(itertools.islice(rest, 1))
            if not left_over:
                rest = self._one_pass()
            taken = 0
            for element in itertools.islice(itertools.chain(left_over, rest), self.steps):
                taken += 1
                yield self._checked(element)
            if taken < (self.steps or 1):
                warnings.warn(
                    "Your input ran out of data. A generator gives its batches only once, and a dataset needs "
                    "`repeat()` to give more steps than it has batches.",
                    stacklevel=2,
                )
            if hasattr(self.source, "on_epoch_end"):
                self.source.on_epoch_end()
            yield None

    def _one_pass(self) -> Iterator[Any]:
        if not isinstance(self.source, keras.utils.PyDataset):
            return iter(self.source)
        count = self.batches_in_all
        if count is None:
            return _fetch_batches(self.source, itertools.count())
        order = self._generator.permutation(count).tolist() if self.shuffle else range(count)
        return _fetch_batches(self.source, iter(order))

    def _checked(self, element: Any) -> Examples:
        parts = element if isinstance(element, tuple) or _is_pair_in_a_list(element) else (element,)
        images, labels, weights = keras.utils.unpack_x_y_sample_weight(tuple(parts))
        if isinstance(images, dict):
            raise InputError(f"A dataset must yield images or (images, labels); received a dict of {list(images)}.")
        images = Reader(self.model).checked(images)
        if self.mode == "predict":
            labels = None
        else:
            refuse_sample_weight(weights)
        self._brightest = max(images.max(), self._brightest)
        check_brightness(self._brightest, training=self.mode == "train")
        pixels = preprocess(images, self.model.image_shape).numpy()
        read = Reader(self.model, for_steps=self.mode != "predict").arrays(images)
        heads = self.model.latents.heads
        self.model.note_label_encoding(labels)
        class_ids = as_labels(without_one_hot(labels, heads), heads, len(images))
        return Examples(dataclasses.replace(read, pixels=pixels), class_ids)


def _is_pair_in_a_list(element: object) -> bool:
    # Keras takes [images, labels] for a tuple. A list of images has parts of one rank.
    return isinstance(element, list) and len(element) in (2, 3) and np.ndim(element[0]) > np.ndim(element[1]) + 1


def _cardinality(source: object) -> int:
    """The number of batches, or TensorFlow's mark for an unknown or an infinite one."""
    if isinstance(source, tf.data.Dataset):
        return int(source.cardinality())
    if isinstance(source, keras.utils.PyDataset):
        return tf.data.INFINITE_CARDINALITY if source.num_batches is None else source.num_batches
    return tf.data.UNKNOWN_CARDINALITY


def _fetch_batches(source: keras.utils.PyDataset, order: Iterator[int]) -> Iterator[Any]:
    if source.workers <= 1 or source.max_queue_size == 1:
        yield from map(source.__getitem__, order)
        return
    with concurrent.futures.ThreadPoolExecutor(source.workers) as threads:
        while True:
            indices = list(itertools.islice(order, source.max_queue_size))
            if not indices:
                return
            yield from threads.map(source.__getitem__, indices)


def refuse_sample_weight(weights: object) -> None:
    if weights is not None:
        raise InputError(
            "sample_weight is not supported: the KL terms belong to a whole batch, not to one image. "
            "class_weight weighs the labels."
        )
