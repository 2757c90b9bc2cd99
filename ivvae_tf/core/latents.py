"""The names and sizes of the latent variables: class heads y and style vectors z."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ivvae_tf.core.errors import InputError, check_choice, check_integer, check_number

Classes = int | Sequence[str] | Mapping[str, int | Sequence[str]]
Style = int | Mapping[str, int]

# The names that the short form gives to its one head and its one vector.
ONLY_HEAD = "class"
ONLY_VECTOR = "style"


@dataclasses.dataclass(frozen=True)
class ClassHead:
    """One categorical variable, with the prior probability of each class."""

    name: str
    class_names: tuple[str, ...]
    prior: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.class_names)


@dataclasses.dataclass(frozen=True)
class StyleVector:
    """One Gaussian vector."""

    name: str
    size: int


@dataclasses.dataclass(frozen=True)
class Latents:
    """Class heads and style vectors, in the order in which tensors hold them."""

    heads: tuple[ClassHead, ...]
    vectors: tuple[StyleVector, ...]

    @classmethod
    def parse(cls, classes: Classes, style: Style, class_prior: Any = None) -> Self:
        classes_by_head = _by_name("classes", classes, ONLY_HEAD)
        size_by_vector = _by_name("style", style, ONLY_VECTOR)
        priors = class_prior if isinstance(class_prior, Mapping) else dict.fromkeys(classes_by_head, class_prior)
        for name in priors:
            check_choice("class head in class_prior", name, classes_by_head)
        heads = [_parse_head(name, value, priors.get(name)) for name, value in classes_by_head.items()]
        vectors = [StyleVector(name, check_integer("style", size, 1)) for name, size in size_by_vector.items()]
        return cls(tuple(heads), tuple(vectors))

    @property
    def class_sizes(self) -> list[int]:
        return [head.size for head in self.heads]

    @property
    def style_size(self) -> int:
        """J, the dimensions of all style vectors together."""
        return sum(vector.size for vector in self.vectors)

    @property
    def style_slices(self) -> list[slice]:
        """Where each style vector lies among the J dimensions."""
        slices = []
        start = 0
        for vector in self.vectors:
            slices.append(slice(start, start + vector.size))
            start += vector.size
        return slices

    @property
    def dimension_names(self) -> list[str]:
        names = []
        for vector in self.vectors:
            names += [f"{vector.name} {index}" for index in range(vector.size)]
        return names

    def by_head(self, values: Sequence[Any]) -> Any:
        """One value a head, as users see it: bare in the short form, else a dict by head name."""
        names = [head.name for head in self.heads]
        return _bare_if_only(dict(zip(names, values, strict=True)), ONLY_HEAD)

    def by_vector(self, style: Any) -> Any:
        """A [N, J] style as users see it: bare in the short form, else a dict of [N, size] by vector name."""
        parts = {}
        for vector, columns in zip(self.vectors, self.style_slices, strict=True):
            parts[vector.name] = style[:, columns]
        return _bare_if_only(parts, ONLY_VECTOR)

    def join_style(self, style: ArrayLike | Mapping[str, ArrayLike]) -> np.ndarray:
        """The inverse of `by_vector`, giving float32 [N, J]. One style may come without its batch axis."""
        if isinstance(style, Mapping):
            style = self._concatenate_vectors(style)
        joined = np.atleast_2d(np.asarray(style, np.float32))
        if joined.shape[1:] != (self.style_size,):
            raise InputError(f"style must have shape [N, {self.style_size}]; received {joined.shape}.")
        if not np.isfinite(joined).all():
            raise InputError(f"style must be finite; received {joined[~np.isfinite(joined)][0]}.")
        return joined

    def _concatenate_vectors(self, style: Mapping[str, ArrayLike]) -> np.ndarray:
        expected_sizes = {vector.name: vector.size for vector in self.vectors}
        parts = {}
        shapes = {}
        sizes = {}
        for name, values in style.items():
            parts[name] = np.atleast_2d(values)
            shapes[name] = parts[name].shape
            sizes[name] = parts[name].shape[-1]
        row_counts = set(map(len, parts.values()))
        if sizes != expected_sizes or len(row_counts) > 1:
            raise InputError(f"style needs equally many rows of sizes {expected_sizes}; received {shapes}.")
        return np.concatenate([parts[name] for name in expected_sizes], axis=1)


def head_key(name: str, head: ClassHead) -> str:
    """The key of one head's value among those of all heads."""
    return name if head.name == ONLY_HEAD else f"{name}_{head.name}"


def _parse_head(name: str, classes: Any, prior: Any) -> ClassHead:
    names = _class_names(classes)
    prior = np.ones(len(names)) if prior is None else prior
    if np.shape(prior) != (len(names),):
        raise InputError(f"class_prior needs a number for each of {len(names)} classes; received {prior!r}.")
    shares = np.array([check_number("Each number of class_prior", share) for share in np.asarray(prior).tolist()])
    return ClassHead(name, names, tuple((shares / shares.sum()).tolist()))


def _by_name(argument: str, value: Any, only_name: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        return {only_name: value}
    if not value or not all(map(_is_valid_name, value)):
        raise InputError(
            f"{argument} needs names of ASCII letters, digits and underscores that start with a letter; "
            f"received {list(value)!r}."
        )
    return value


def _is_valid_name(name: object) -> bool:
    # These names become parts of log keys and of serving signatures.
    return isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) is not None


def _bare_if_only(values: dict[str, Any], only_name: str) -> Any:
    return values[only_name] if list(values) == [only_name] else values


def _class_names(classes: Any) -> tuple[str, ...]:
    if np.ndim(classes) == 0:
        count = check_integer("classes", classes, 2)
        return tuple(map(str, range(count)))
    names = tuple(map(str, classes))
    if len(names) < 2 or len(set(names)) < len(names):
        raise InputError(f"classes needs two or more names, all different; received {list(names)!r}.")
    return names
