"""The numbered SavedModels in a folder that TF Serving watches."""

from pathlib import Path

from ivvae_tf.core import files
from ivvae_tf.vae import IVVAE

_ORIGIN_FILE = Path("assets.extra", "origin.txt")


def export_next(model: IVVAE, folder: Path, origin: str = "") -> Path:
    """Exports under the next number, so that a server sees the model only when it is complete."""
    export = folder / str(_newest_number(folder) + 1)
    with files.replacing(export) as partial:
        model.export(partial)
        if origin:
            files.write_text(partial / _ORIGIN_FILE, origin)
    return export


def export_once(model: IVVAE, folder: Path, origin: str) -> None:
    """Exports unless the newest SavedModel has that `origin`, as after a run that was killed just after its export."""
    origin_file = folder / str(_newest_number(folder)) / _ORIGIN_FILE
    if not origin_file.is_file() or origin_file.read_text(encoding="utf-8") != origin:
        export_next(model, folder, origin)


def _newest_number(folder: Path) -> int:
    return max((int(export.name) for export in folder.glob("*") if export.name.isdecimal()), default=0)
