"""What a model says of images, from one pass of its encoder."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import special

from ivvae_tf.batches.observed import Observed
from ivvae_tf.core.batching import in_batches
from ivvae_tf.core.latents import Latents, head_key
from ivvae_tf.model.autoencoder import Autoencoder

# Of the numbers in tables.
DECIMALS = 6


class Code(NamedTuple):
    """What the encoder says of N images. With named heads or vectors, each field is a dict by name.

    Attributes:
        class_probs: [N, C].
        style_mean: [N, J].
        style_stddev: [N, J].
    """

    class_probs: Any
    style_mean: Any
    style_stddev: Any


@dataclasses.dataclass(frozen=True)
class Answers:
    """What a model says of N images. A conditional style takes the likeliest class.

    Attributes:
        calibration: each head's temperature.
        logits: each head's, before calibration; [N, C].
        style_mean: [N, J].
        style_stddev: [N, J].
        novelty: [N]; higher is less like the training images. It is NaN if it was not asked for.
        features: [N, F]: those that the classifier reads, or without a backbone the model's own code.
        sites: the given or else the likeliest site's id, or -1 if the model has no sites; [N].
    """

    calibration: Sequence[float]
    logits: Sequence[np.ndarray]
    style_mean: np.ndarray
    style_stddev: np.ndarray
    novelty: np.ndarray
    features: np.ndarray
    sites: np.ndarray

    @classmethod
    def of(cls, model: Autoencoder, images: Observed, *, with_novelty: bool = True) -> Self:
        """Of images whose pixels need not fit in memory. Novelty can cost a pass of the decoder."""

        def of_batch(batch: Observed) -> tuple[Any, ...]:
            seen = model.observe(batch)
            posterior = model.posterior(seen)
            style = posterior.style(posterior.likeliest_classes)
            novelty = model.novelty_of(seen, posterior) if with_novelty else np.full(len(batch), np.nan, np.float32)
            # A style has unit variance in each dimension. Scaled so, it counts about as much as the class.
            own = tf.concat([*posterior.class_probs, style.loc / (2 * model.latents.style_size) ** 0.5], 1)
            sites = [np.argmax(code, 1) for code in model.site_code(seen)] or [np.full(len(batch), -1)]
            return list(posterior.class_logits), style.loc, style.scale, novelty, own, *sites

        logits, mean, stddev, novelty, own, sites = in_batches(of_batch, images)
        features = own if images.features is None else features_of(model, images)
        return cls(model.calibration, logits, mean, stddev, novelty, features, sites)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        first, *others = parts
        arrays = (part._arrays for part in (first, *others))
        return cls(first.calibration, *tf.nest.map_structure(lambda *own: np.concatenate(own), *arrays))

    def __len__(self) -> int:
        return len(self.style_mean)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.calibration, *tf.nest.map_structure(lambda part: part[rows], self._arrays))

    @functools.cached_property
    def probs(self) -> list[np.ndarray]:
        """Each head's calibrated probabilities, [N, C]."""
        return [special.softmax(own / scale, 1) for own, scale in zip(self.logits, self.calibration, strict=True)]

    @functools.cached_property
    def classes(self) -> np.ndarray:
        """The likeliest class ids, [N, heads]."""
        return np.stack([logits.argmax(1) for logits in self.logits], 1)

    @functools.cached_property
    def confidence(self) -> np.ndarray:
        """Their probabilities, [N, heads]."""
        return np.stack([probs.max(1) for probs in self.probs], 1)

    def code(self, latents: Latents) -> Code:
        """The part that `IVVAE.encode` gives, by the names of the heads and vectors."""
        return Code(latents.by_head(self.probs), *map(latents.by_vector, (self.style_mean, self.style_stddev)))

    def table(self, latents: Latents, paths: Iterable[Any], sites: Sequence[str] = ()) -> pd.DataFrame:
        """`path`, `class`, `confidence`, `novelty`, the style, and each class's probability as `p_CLASS`.

        Each of several heads has its own `class_HEAD`, `confidence_HEAD` and `p_HEAD_CLASS`. With the names of
        `sites`, the last column is the `site`.
        """
        columns: dict[str, Any] = {"path": [str(path) for path in paths]}
        for head, ids, confidence in zip(latents.heads, self.classes.T, self.confidence.T, strict=True):
            columns[head_key("class", head)] = np.array(head.class_names, object)[ids]
            columns[head_key("confidence", head)] = confidence.astype(float).round(DECIMALS)
        names = ["novelty", *(name.replace(" ", "_") for name in latents.dimension_names)]
        names += [f"{head_key('p', head)}_{name}" for head in latents.heads for name in head.class_names]
        numbers = np.hstack([self.novelty[:, None], self.style_mean, *self.probs], dtype=float)
        rounded = pd.DataFrame(numbers.round(DECIMALS, numbers), columns=names, copy=False)
        last = pd.DataFrame({"site": np.array(sites, object)[self.sites]} if sites else {})
        return pd.concat([pd.DataFrame(columns), rounded, last], axis=1)

    @property
    def _arrays(self) -> tuple[Any, ...]:
        return list(self.logits), self.style_mean, self.style_stddev, self.novelty, self.features, self.sites


def features_of(model: Autoencoder, images: Observed) -> np.ndarray:
    """The features [N, F] as the classifier reads them. Where that is as they are, they are not copied."""
    if not model.sites:
        return images.features
    rows = np.arange(len(images))
    bare = Observed(rows, images.features, images.sites)
    return in_batches(lambda batch: model.observer.features(model, batch)[0], bare)
