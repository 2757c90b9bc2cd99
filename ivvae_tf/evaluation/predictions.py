"""A model's answers for many images, as arrays and as a table."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import tensorflow as tf
from tqdm import tqdm

from ivvae_tf.batches.observed import Observed
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD, Latents, head_key
from ivvae_tf.data.images import image_files, storage
from ivvae_tf.model import IVVAE
from ivvae_tf.model.reading import Reader

_FILES_AT_ONCE = 128


class Predictions(NamedTuple):
    """What a model says of N images.

    Attributes:
        probs: each head's calibrated probabilities, [N, C].
        style: [N, J].
        novelty: [N].
        features: [N, F], for measuring likeness: the backbone's, or without one the model's own code.
    """

    probs: list[np.ndarray]
    style: np.ndarray
    novelty: np.ndarray
    features: np.ndarray

    @classmethod
    def of(cls, model: IVVAE, images: Any) -> Self:
        """Of an array or `Observed` images, which need not fit in memory."""
        return cls.joined(cls._of_batch(model, chunk) for chunk in storage.chunks(images))

    @classmethod
    def of_files(cls, model: IVVAE, files: Sequence[Path]) -> tuple[list[Path], Self]:
        """The files that can be read, and the answers for them. It warns of the others."""
        reader, readable, reasons, parts = Reader(model), [], [], []
        with tqdm(total=len(files), unit="image", disable=None, leave=False) as progress:
            for start in range(0, len(files), _FILES_AT_ONCE):
                paths, images, skipped = reader.files(files[start : start + _FILES_AT_ONCE])
                readable += paths
                reasons += skipped
                if paths:
                    parts.append(cls._of_batch(model, images))
                progress.update(len(paths) + len(skipped))
        if not readable:
            raise InputError(image_files.describe_skipped(reasons))
        if reasons:
            warnings.warn(image_files.describe_skipped(reasons), stacklevel=2)
        return readable, cls.joined(parts)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        return tf.nest.map_structure(lambda *arrays: np.concatenate(arrays), *parts)

    @classmethod
    def _of_batch(cls, model: IVVAE, images: Any) -> Self:
        images = Observed.of(Reader(model).read(images))
        code, heads = model.encode(images), model.latents.heads
        by_name = code.class_probs if isinstance(code.class_probs, dict) else {ONLY_HEAD: code.class_probs}
        probs, style = [by_name[head.name] for head in heads], model.latents.join_style(code.style_mean)
        # A style has unit variance in each dimension. Scaled so, it counts about as much as the class.
        own = np.hstack([*probs, style / np.sqrt(2 * style.shape[1], dtype=np.float32)])
        return cls(probs, style, model.novelty(images), own if images.features is None else images.features)

    def take(self, rows: Any) -> Self:
        return tf.nest.map_structure(lambda part: part[rows], self)

    def table(self, latents: Latents, paths: Iterable[Any]) -> pd.DataFrame:
        """`path`, `class`, `confidence`, `novelty` and the style. Each of several heads has its own first two."""
        columns: dict[str, Any] = {"path": [str(path) for path in paths]}
        for head, probs in zip(latents.heads, self.probs, strict=True):
            columns[head_key("class", head)] = np.array(head.class_names, object)[probs.argmax(1)]
            columns[head_key("confidence", head)] = _rounded(probs.max(1))
        names = (name.replace(" ", "_") for name in latents.dimension_names)
        style = dict(zip(names, _rounded(self.style).T, strict=True))
        return pd.DataFrame(columns | {"novelty": _rounded(self.novelty)} | style)


def _rounded(values: np.ndarray) -> np.ndarray:
    return values.astype(float).round(6)
