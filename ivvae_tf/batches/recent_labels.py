"""The labelled stream for batches that can only be seen as they go by."""

import hashlib
import itertools

import numpy as np

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.streams import Labelled
from ivvae_tf.data.labels import UNLABELLED

_MOST_EXAMPLES, _MOST_BYTES = 10_000, 2**28


class RecentLabels:
    """Keeps the latest labelled examples, each once, in bounded memory, and deals out `size` of them a step.

    Few of a pipeline's batches hold a label, so without it most steps would have none.
    """

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        # By content, oldest first: the pixels, any features, and the labels.
        self._examples: dict[bytes, tuple[np.ndarray, ...]] = {}

    def step(self, images: ImageBatch, labels: np.ndarray, taken: int) -> Labelled | None:
        """Takes in a batch with its labels [B, heads], and gives the labelled part of the step after `taken` others.

        Examples that are new come first, so that none waits, and the rest are drawn at random.
        """
        examples, new = self._examples, set()
        for row in np.flatnonzero((labels >= 0).any(1)):
            example = tuple(part[row].copy() for part in (*images.parts, labels))
            key = hashlib.sha1(example[0].tobytes() + example[-1].tobytes(), usedforsecurity=False).digest()
            if examples.pop(key, None) is None:
                new.add(key)
            examples[key] = example
        if not examples:
            return None
        room = min(_MOST_EXAMPLES, _MOST_BYTES // sum(part[0].nbytes for part in images.parts))
        for key in list(itertools.islice(examples, max(len(examples) - max(room, self._size), 0))):
            del examples[key]

        keys, generator = list(examples), np.random.default_rng([self._seed, 1, taken])
        drawn = [keys[index] for index in generator.choice(len(keys), min(len(keys), self._size), replace=False)]
        chosen = list(dict.fromkeys([*sorted(new & examples.keys()), *drawn]))[: self._size]
        # Too few are filled up with rows that do not count, so that one shape compiles once.
        filled = (examples[key] for key in itertools.islice(itertools.cycle(chosen), self._size))
        *parts, ids = map(np.stack, zip(*filled, strict=True))
        ids[len(chosen) :] = UNLABELLED
        return Labelled(ImageBatch(*parts), ids, np.int64(len(examples)))
