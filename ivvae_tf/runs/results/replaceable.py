"""Lets an `--output` replace only a file that this package wrote."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import provenance


def check_picture(output: Path, inputs: Iterable[Path]) -> None:
    """Raises unless a figure of those `inputs` can be written there without a loss."""
    if _is_free(output):
        return
    if any(output.samefile(file) for file in inputs if file.exists()):
        raise InputError(f"{output} is one of the images to draw, and would be lost. Choose another --output.")
    if provenance.read_mark(output) is None:
        raise _refusal(output)


def check_litert(output: Path) -> None:
    """Raises unless a LiteRT model can be written there without a loss."""
    if not _is_free(output) and not _is_own_litert(output):
        raise _refusal(output)


def _is_own_litert(file: Path) -> bool:
    """Ours are also a zip of the class names. Other tools' are that only together with TFLite's own metadata."""
    if not zipfile.is_zipfile(file):
        return False
    content = file.read_bytes()
    return b"args_0" in content and b"TFLITE_METADATA" not in content


def _is_free(output: Path) -> bool:
    return not output.exists() or (output.is_file() and output.stat().st_size == 0)


def _refusal(output: Path) -> InputError:
    return InputError(
        f"{output} was not written by ivvae_tf, and would be lost. Choose another --output, or delete it."
    )
