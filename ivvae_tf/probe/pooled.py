"""Pooled features as the probe receives them, and the weights that fuse them into one vector."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

# From pooled features [n, all columns] to whatever is kept of them, [n, ...].
Transform = Callable[[np.ndarray], np.ndarray]


class Part(NamedTuple):
    """One pooled vector of an image, at unit length.

    Attributes:
        backbone: the position of the backbone that gives it.
        pooling: a key of `features.pooling.POOLINGS`.
        layer: indexed as a list is. None stands for the HOG features, which need no network.
    """

    backbone: int
    pooling: str
    layer: int | None


class View(NamedTuple):
    """Parts that are weighted as one: each part's `lengths`, and the `prior` share that fusion leans toward."""

    lengths: Mapping[Part, float]
    prior: float

    @property
    def backbone(self) -> int:
        return next(iter(self.lengths)).backbone


class ClassEmbeddings(NamedTuple):
    """What a text tower makes of the `class_names` of all heads: `vectors` [C, width], in the space of one `part`."""

    class_names: Sequence[str]
    vectors: np.ndarray
    part: Part

    def get_config(self) -> dict[str, Any]:
        return {"class_names": list(self.class_names), "vectors": self.vectors.tolist(), "part": list(self.part)}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(list(config["class_names"]), np.array(config["vectors"], np.float32), Part(*config["part"]))


@dataclasses.dataclass(frozen=True)
class Fusion:
    """The fused features are the parts side by side, each at its weight, and together at unit length.

    `view_shares` says how much of the variance each view gives. It is empty if the weights were not fitted to data.
    """

    weights: Mapping[Part, float]
    view_shares: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @property
    def scales(self) -> dict[Part, float]:
        """What each part is multiplied by."""
        length = float(np.linalg.norm(list(self.weights.values())))
        return {part: weight / length for part, weight in self.weights.items()}

    def apply(self, pooled: np.ndarray, columns: Mapping[Part, slice]) -> np.ndarray:
        """The fused features [N, F] of pooled ones, whose parts lie at those `columns`."""
        return np.hstack([pooled[:, columns[part]] * scale for part, scale in self.scales.items()])

    def columns(self, pooled_columns: Mapping[Part, slice]) -> dict[Part, slice]:
        """Where each part lies in the fused features."""
        return side_by_side({part: pooled_columns[part].stop - pooled_columns[part].start for part in self.weights})

    def name_scores(
        self, fused: np.ndarray, pooled_columns: Mapping[Part, slice], embeddings: ClassEmbeddings | None
    ) -> np.ndarray | None:
        """The cosines [N, C] of images with the class names, if there are those and the features hold their part."""
        if embeddings is None or embeddings.part not in self.weights:
            return None
        columns = self.columns(pooled_columns)[embeddings.part]
        return fused[:, columns] @ embeddings.vectors.T / self.scales[embeddings.part]


@dataclasses.dataclass(frozen=True)
class PooledFeatures:
    """Every part of N images. They are read on demand, because all of them together need not fit in memory.

    Attributes:
        read: gives the `Transform` of the pooled features at some rows of the source.
        rows: the rows of the source that these N images are, [N].
        columns: where each part lies.
        views: by name.
        class_embeddings: if a backbone has read the names of the classes.
    """

    read: Callable[[np.ndarray, Transform], np.ndarray]
    rows: np.ndarray
    columns: Mapping[Part, slice]
    views: Mapping[str, View]
    class_embeddings: ClassEmbeddings | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray | slice) -> Self:
        return dataclasses.replace(self, rows=self.rows[rows])

    def to_array(self) -> np.ndarray:
        """Float32 [N, all columns]."""
        return self.read(self.rows, lambda pooled: pooled)

    def fuse(self, fusion: Fusion) -> np.ndarray:
        """Float32 [N, F]."""
        return self.read(self.rows, lambda pooled: fusion.apply(pooled, self.columns))


def side_by_side(widths: Mapping[Part, int]) -> dict[Part, slice]:
    """The columns of parts with those widths."""
    columns = {}
    start = 0
    for part, width in widths.items():
        columns[part] = slice(start, start + width)
        start += width
    return columns
