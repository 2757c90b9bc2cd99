"""Takes batches from a `tf.data.Dataset`, a `PyDataset` or a generator as Keras does, one epoch after another."""

import collections
import concurrent.futures
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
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
        source, count = self.source, tf.data.UNKNOWN_CARDINALITY
        if isinstance(source, tf.data.Dataset):
            count = int(source.cardinality())
        elif isinstance(source, keras.utils.PyDataset):
            count = tf.data.INFINITE_CARDINALITY if source.num_batches is None else source.num_batches
        if self.steps is not None:
            check_integer("The number of steps", self.steps, 1)
        elif count == tf.data.INFINITE_CARDINALITY:
            raise InputError("The dataset is endless: give the number of steps, or remove its `repeat()`.")
        self.batches_in_all = count if count >= 0 else None
        self._generator = np.random.default_rng([self.model.seed, int(self.model.steps_taken())])
        self._brightest: Any = np.uint8(0)
        # None marks the end of an epoch.
        self._unread, self._read = self._all_epochs(), collections.deque[Examples | None]()
        if (first := next(self.ahead())) is None:
            raise InputError("The dataset is empty.")
        self.batch_size = len(first.labels)

    def ahead(self) -> Iterator[Examples | None]:
        """The batches to come, with None after each epoch. They are kept for `epoch`."""
        yield from list(self._read)
        for examples in self._unread:
            self._read.append(examples)
            yield examples

    def epoch(self) -> Iterator[Examples]:
        return iter(lambda: self._read.popleft() if self._read else next(self._unread), None)

    def _all_epochs(self) -> Iterator[Examples | None]:
        rest: Iterator[Any] = iter(())
        while True:
            getattr(self.source, "on_epoch_begin", lambda: None)()
            first = list(itertools.islice(rest, 1)) if self.steps and self.mode == "train" else []
            rest, taken = rest if first else self._one_pass(), 0
            for element in itertools.islice(itertools.chain(first, rest), self.steps):
                taken += 1
                yield self._checked(element)
            if taken < (self.steps or 1):
                warnings.warn(
                    "Your input ran out of data. A generator gives its batches only once, and a dataset needs "
                    "`repeat()` to give more steps than it has batches.",
                    stacklevel=2,
                )
            getattr(self.source, "on_epoch_end", lambda: None)()
            yield None

    def _one_pass(self) -> Iterator[Any]:
        if not isinstance(self.source, keras.utils.PyDataset):
            return iter(self.source)
        count = self.batches_in_all
        order = itertools.count() if count is None else iter(range(count))
        return _items(
            self.source, iter(self._generator.permutation(count).tolist()) if count and self.shuffle else order
        )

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
        features = Reader(self.model).features(images)
        heads = self.model.latents.heads
        self.model.note_label_encoding(labels)
        return Examples(ImageBatch(pixels, features), as_labels(without_one_hot(labels, heads), heads, len(images)))


def _is_pair_in_a_list(element: Any) -> bool:
    # Keras takes [images, labels] for a tuple. A list of images has parts of one rank.
    return isinstance(element, list) and len(element) in (2, 3) and np.ndim(element[0]) > np.ndim(element[1]) + 1


def _items(source: keras.utils.PyDataset, order: Iterator[int]) -> Iterator[Any]:
    at_once = source.max_queue_size if source.workers > 1 else 1
    with concurrent.futures.ThreadPoolExecutor(max(source.workers, 1)) as threads:
        fetch: Callable[..., Iterator[Any]] = functools.partial(threads.map if at_once > 1 else map, source.__getitem__)
        while indices := list(itertools.islice(order, at_once)):
            yield from fetch(indices)


def refuse_sample_weight(weights: Any) -> None:
    if weights is not None:
        raise InputError(
            "sample_weight is not supported: the KL terms belong to a whole batch, not to one image. "
            "class_weight weighs the labels."
        )
