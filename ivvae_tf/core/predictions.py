"""What a model predicts of N images, as arrays and as a table."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from ivvae_tf.core.decision import Decision
from ivvae_tf.core.latents import Latents, head_key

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
class Predictions:
    """From one pass of the encoder. A conditional style takes the likeliest class.

    Attributes:
        calibration: each head's temperature.
        decision: the model's rule for the classes and for `needs_review`.
        logits: each head's, before calibration; [N, C].
        style_mean: [N, J].
        style_stddev: [N, J].
        novelty: the out-of-distribution score, [N]. It is NaN if it was not asked for.
        embeddings: [N, F]: the features that the classifier reads, or without a backbone the model's own code.
        sites: the given or else the likeliest site's id, or -1 if the model has no sites; [N].
    """

    calibration: Sequence[float]
    decision: Decision
    logits: Sequence[np.ndarray]
    style_mean: np.ndarray
    style_stddev: np.ndarray
    novelty: np.ndarray
    embeddings: np.ndarray
    sites: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        logits = [np.concatenate(head) for head in zip(*(part.logits for part in parts), strict=True)]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAY_FIELDS
        }
        return dataclasses.replace(parts[0], logits=logits, **columns)

    def __len__(self) -> int:
        return len(self.style_mean)

    def __getitem__(self, rows: Any) -> Self:
        columns = {name: getattr(self, name)[rows] for name in _ARRAY_FIELDS}
        return dataclasses.replace(self, logits=[head[rows] for head in self.logits], **columns)

    @functools.cached_property
    def calibrated_logits(self) -> list[np.ndarray]:
        """Each head's, with the decision's offsets; [N, C]."""
        calibrated = []
        for head, logits in enumerate(self.logits):
            calibrated.append(logits / self.calibration[head] + self.decision.head_offsets(head, logits.shape[1]))
        return calibrated

    @functools.cached_property
    def needs_review(self) -> np.ndarray:
        """Whether a person should look at the image, bool [N]."""
        return self.decision.needs_review(self.calibrated_logits, self.novelty)

    @functools.cached_property
    def probs(self) -> list[np.ndarray]:
        """Each head's calibrated probabilities, [N, C]."""
        return [special.softmax(logits, 1) for logits in self.calibrated_logits]

    @functools.cached_property
    def classes(self) -> np.ndarray:
        """The likeliest class ids, [N, heads]."""
        return np.stack([logits.argmax(1) for logits in self.calibrated_logits], 1)

    @functools.cached_property
    def confidence(self) -> np.ndarray:
        """Their probabilities, [N, heads]."""
        return np.stack([probs.max(1) for probs in self.probs], 1)

    def code(self, latents: Latents) -> Code:
        """The part that `IVVAE.encode` gives, by the names of the heads and vectors."""
        mean = latents.by_vector(self.style_mean)
        stddev = latents.by_vector(self.style_stddev)
        return Code(latents.by_head(self.probs), mean, stddev)

    def to_frame(self, latents: Latents, paths: Iterable[Any], site_names: Sequence[str] = ()) -> pd.DataFrame:
        """`path`, `class`, `confidence`, `novelty`, the style, the probabilities as `p_CLASS`, and `needs_review`.

        Each of several heads has its own `class_HEAD`, `confidence_HEAD` and `p_HEAD_CLASS`. With `site_names`, the
        last column is the `site`.
        """
        first = pd.DataFrame({"path": [str(path) for path in paths]})
        for index, head in enumerate(latents.heads):
            first[head_key("class", head)] = np.array(head.class_names, object)[self.classes[:, index]]
            first[head_key("confidence", head)] = self.confidence[:, index].astype(float).round(DECIMALS)

        names = ["novelty", *(name.replace(" ", "_") for name in latents.dimension_names)]
        for head in latents.heads:
            names += [f"{head_key('p', head)}_{name}" for name in head.class_names]
        values = np.hstack([self.novelty[:, None], self.style_mean, *self.probs], dtype=float)
        numbers = pd.DataFrame(values.round(DECIMALS, out=values), columns=names, copy=False)

        last = pd.DataFrame({"needs_review": self.needs_review})
        if site_names:
            last["site"] = np.array(site_names, object)[self.sites]
        return pd.concat([first, numbers, last], axis=1)


_ARRAY_FIELDS = ("style_mean", "style_stddev", "novelty", "embeddings", "sites")
