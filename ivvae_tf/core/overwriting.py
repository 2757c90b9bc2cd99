"""Lets an `--output` replace only a file that this package wrote."""

from collections.abc import Callable
from pathlib import Path

from ivvae_tf.core.errors import InputError


def is_free(output: Path) -> bool:
    return not output.exists() or (output.is_file() and output.stat().st_size == 0)


def check_replaceable(output: Path, is_own_file: Callable[[Path], bool]) -> None:
    """Raises unless a file can be written there without a loss."""
    if is_free(output) or (output.is_file() and is_own_file(output)):
        return
    raise InputError(f"{output} was not written by ivvae_tf, and would be lost. Choose another --output, or delete it.")
