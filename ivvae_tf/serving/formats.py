"""The export formats, and the steps that they share."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ivvae_tf.core import files, overwriting
from ivvae_tf.core.errors import InputError, check_choice

if TYPE_CHECKING:
    from ivvae_tf.serving.servable import Servable


class FileFormat(NamedTuple):
    """A format of one file.

    Its `module` has `write(model, file, int8)`, which also checks what it has written, and `is_own_file(file)`.
    """

    module: str
    suffix: str


SAVED_MODEL = "tf_saved_model"
FILE_FORMATS = {
    "litert": FileFormat("ivvae_tf.serving.litert", ".tflite"),
    "onnx": FileFormat("ivvae_tf.serving.onnx", ".onnx"),
}
FORMATS = (SAVED_MODEL, *FILE_FORMATS)


def check_format(format: str, int8: bool) -> None:
    check_choice("format", format, FORMATS)
    if int8 and format not in FILE_FORMATS:
        raise InputError(f"A SavedModel is always float32. For int8, choose the format {' or '.join(FILE_FORMATS)}.")


def export(model: Servable, path: str | Path, format: str, int8: bool = False) -> None:
    """Nothing at `path` changes until the export has passed its check."""
    check_format(format, int8)
    path = Path(path)
    if format == SAVED_MODEL:
        from ivvae_tf.serving import saved_model

        saved_model.export(model, path)
        return

    file_format = FILE_FORMATS[format]
    if path.suffix != file_format.suffix:
        raise InputError(f"In the format {format}, the file's name must end in {file_format.suffix}; received {path}.")
    writer = importlib.import_module(file_format.module)
    overwriting.check_replaceable(path, writer.is_own_file)
    with files.replacing(path) as partial:
        writer.write(model, partial, int8)
