"""The labelled stream for batches that can only be seen as they go by."""

import hashlib
import itertools

import numpy as np

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.streams import Labelled
from ivvae_tf.data.labels import UNLABELLED

_MAX_EXAMPLES = 10_000
_MAX_BYTES = 2**28


class RecentLabels:
    """Keeps the latest labelled examples, each once, in bounded memory, and gives `size` of them a step.

    Few of a pipeline's batches hold a label, so without it most steps would have none.
    """

    def __init__(self, size: int, seed: int) -> None:
        self._size = size
        self._seed = seed
        # By content, oldest first: the pixels, any features, and the labels.
        self._examples: dict[bytes, tuple[np.ndarray, ...]] = {}

    def step(self, images: ImageBatch, labels: np.ndarray, taken: int) -> Labelled | None:
        """Takes in a batch with its labels [B, heads], and gives the labelled part of the step after `taken` others.

        Examples that are new come first, so that none waits, and the rest are drawn at random.
        """
        new_keys = self._add(images, labels)
        if not self._examples:
            return None
        self._drop_oldest(bytes_per_image=sum(part[0].nbytes for part in images.parts))
        chosen = self._choose(new_keys, taken)

        # Too few are filled up with rows that do not count, so that one shape compiles once.
        padded = itertools.islice(itertools.cycle(chosen), self._size)
        examples = [self._examples[key] for key in padded]
        *parts, class_ids = map(np.stack, zip(*examples, strict=True))
        class_ids[len(chosen) :] = UNLABELLED
        return Labelled(images.with_parts(parts), class_ids, np.int64(len(self._examples)))

    def _add(self, images: ImageBatch, labels: np.ndarray) -> set[bytes]:
        """Makes the batch's labelled examples the newest, and returns the keys of those that were not here."""
        new_keys = set()
        for row in np.flatnonzero((labels >= 0).any(1)):
            content = images.pixels[row].tobytes() + labels[row].tobytes()
            key = hashlib.sha1(content, usedforsecurity=False).digest()
            if key in self._examples:
                del self._examples[key]
            else:
                new_keys.add(key)
            self._examples[key] = tuple(part[row].copy() for part in (*images.parts, labels))
        return new_keys

    def _drop_oldest(self, bytes_per_image: int) -> None:
        capacity = max(min(_MAX_EXAMPLES, _MAX_BYTES // bytes_per_image), self._size)
        excess = max(len(self._examples) - capacity, 0)
        for key in list(itertools.islice(self._examples, excess)):
            del self._examples[key]

    def _choose(self, new_keys: set[bytes], taken: int) -> list[bytes]:
        keys = list(self._examples)
        generator = np.random.default_rng([self._seed, 1, taken])
        drawn = generator.choice(len(keys), min(len(keys), self._size), replace=False)
        candidates = sorted(new_keys & self._examples.keys()) + [keys[index] for index in drawn]
        return list(dict.fromkeys(candidates))[: self._size]
