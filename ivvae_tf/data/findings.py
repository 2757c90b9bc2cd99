"""What reading decided or met on the way, kept so that it can be shown."""

import dataclasses
from collections.abc import Iterable

from ivvae_tf.core.errors import InputError


class DataWarning(UserWarning):
    """One of `Dataset.description.warnings`. A program that prints the description can filter these out."""


@dataclasses.dataclass
class Findings:
    """Whole sentences. A notice tells of a decision, and a warning of something that may be a mistake."""

    notices: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    # By the split that they were given, how many images are copies of a training image, the first not counted.
    duplicates: dict[str, int] = dataclasses.field(default_factory=dict)

    def add(self, other: "Findings") -> None:
        self.notices += other.notices
        self.warnings += other.warnings

    def refusal(self, message: str) -> InputError:
        """An error that carries what was found so far, which is often its cause."""
        return InputError("\n".join([message, *self.warnings, *self.notices]))


def counted(count: int, noun: str) -> str:
    """Such as "1 class" or "1,200 images"."""
    if count != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}"


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few, in quotes, and how many more there are."""
    names = list(names)
    shown = ", ".join(repr(name if len(name) <= 80 else f"{name[:80]}…") for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
