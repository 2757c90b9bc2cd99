"""What the networks take of images: their pixels and, with a backbone, their features."""

import dataclasses
from collections.abc import Iterable, Sequence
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
        tuned_logits: the sum of the fine-tuned classifiers' logits at their shares, [N, C]; or None.
        backbone_inputs: what the step itself has to put through a backbone that trains or sees augmented images.
    """

    pixels: Any
    features: Any = None
    sites: Any = None
    tuned_logits: Any = None
    backbone_inputs: Any = None

    @classmethod
    def wrap(cls, images: Any) -> Self:
        """From pixels, or from images that are `ImageBatch` already."""
        return images if isinstance(images, cls) else cls(images)

    @classmethod
    def from_table(cls, table: ImageTable) -> Self:
        has_sites = table.features is not None and bool(table.info.site_names)
        return cls(table.images, table.features, table.site_ids if has_sites else None, table.tuned_logits)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return parts[0].with_parts(map(np.concatenate, zip(*(part.parts for part in parts), strict=True)))

    @property
    def parts(self) -> tuple[Any, ...]:
        """The pixels, and the other fields that are not None."""
        return tuple(getattr(self, name) for name in self._part_names)

    def with_parts(self, parts: Iterable[Any]) -> Self:
        """Other images with the same fields."""
        return self.__tf_unflatten__(self._part_names, tuple(parts))

    @property
    def _part_names(self) -> tuple[str, ...]:
        return tuple(name for name, part in vars(self).items() if name == "pixels" or part is not None)

    def __len__(self) -> int:
        return len(self.pixels)

    def __bool__(self) -> bool:
        # A tensor in a graph has no length to ask.
        return True

    def __getitem__(self, rows: Any) -> Self:
        return self.with_parts(part[rows] for part in self.parts)

    def __tf_flatten__(self) -> tuple[tuple[str, ...], tuple[Any, ...]]:
        return self._part_names, self.parts

    @classmethod
    def __tf_unflatten__(cls, names: Sequence[str], parts: Sequence[Any]) -> Self:
        return cls(**dict(zip(names, parts, strict=True)))
