"""Lets a figure replace only a picture that this package drew."""

from collections.abc import Iterable
from pathlib import Path

from ivvae_tf.core import overwriting
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import provenance


def check_picture(output: Path, inputs: Iterable[Path]) -> None:
    """Raises unless a figure of those `inputs` can be written there without a loss."""
    if overwriting.is_free(output):
        return
    if any(output.samefile(file) for file in inputs if file.exists()):
        raise InputError(f"{output} is one of the images to draw, and would be lost. Choose another --output.")
    overwriting.check_replaceable(output, lambda file: provenance.read_mark(file) is not None)
