"""What the networks take of images: their pixels and, with a backbone, their features."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ivvae_tf.data.table import ImageTable


@dataclasses.dataclass(frozen=True)
class ImageBatch:
    """N images, as arrays, tensors or stored images. It is indexed by rows, and TensorFlow takes it for a nest.

    Attributes:
        pixels: [N, H, W, C].
        features: the backbone's, [N, F], or None.
        sites: beside features, the id of each image's site or -1, int32 [N]; or None.
    """

    pixels: Any
    features: Any = None
    sites: Any = None

    @classmethod
    def wrap(cls, images: Any) -> Self:
        """From pixels, or from images that are `ImageBatch` already."""
        return images if isinstance(images, cls) else cls(images)

    @classmethod
    def from_table(cls, table: ImageTable) -> Self:
        has_sites = table.features is not None and bool(table.info.site_names)
        return cls(table.images, table.features, table.site_ids if has_sites else None)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(part.parts for part in parts), strict=True)))

    @property
    def parts(self) -> tuple[Any, ...]:
        """The pixels, and any features and sites."""
        return self.pixels, *(part for part in (self.features, self.sites) if part is not None)

    def __len__(self) -> int:
        return len(self.pixels)

    def __bool__(self) -> bool:
        # A tensor in a graph has no length to ask.
        return True

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(part[rows] for part in self.parts))

    def __tf_flatten__(self) -> tuple[tuple[()], tuple[Any, ...]]:
        return (), self.parts

    @classmethod
    def __tf_unflatten__(cls, _: Any, parts: Sequence[Any]) -> Self:
        return cls(*parts)
