"""Writes redrawn photos to a folder, each marked as drawn, with their table."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from PIL.PngImagePlugin import PngInfo

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError

TABLE = "redrawings.csv"
# IPTC's mark of a composite with a synthetic part, which photo libraries and search engines read.
_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
    'Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/compositeSynthetic"/>'
    "</rdf:RDF></x:xmpmeta>"
)


def check_folder(output: Path, data: Path | None) -> None:
    """Raises unless writing there loses nothing, and mixes no drawing into the run's `data`."""
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"{output} is in use. With --redraw, --output must be a new or empty folder.")
    if data and output.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{output} lies among the run's photos, where the next run would train on the drawings.")


def write(rows: Iterable[Mapping[str, Any]], output: Path) -> pd.DataFrame:
    """Writes each row of `Run.redraw` as `CLASS/NAME.png` when it comes. Returns the table, with each one's `file`."""

    def parts() -> Iterator[pd.DataFrame]:
        for row in rows:
            asked = " ".join(row[key] for key in ("head", "class", "site") if key in row)
            file = _unused(output / _plain(asked) / f"{_plain(Path(row['path']).stem)}.png")
            notes, sources = PngInfo(), "; ".join(row["sources"])
            notes.add_text("Software", "ivvae_tf")
            notes.add_text("Description", f"Drawn by a model, and not a real photo: redrawn as {_plain(asked)}.")
            notes.add_itxt("XML:com.adobe.xmp", _XMP)
            with files.replacing(file) as partial:
                row["image"].save(partial, "PNG", pnginfo=notes, compress_level=3)
            cells = {key: value for key, value in row.items() if key not in ("image", "mask")} | {"sources": sources}
            written.append(pd.DataFrame([{"file": file.relative_to(output).as_posix(), **cells}]))
            yield written[-1]

    written: list[pd.DataFrame] = []
    files.write_in_parts(output / TABLE, parts())
    return pd.concat(written, ignore_index=True) if written else pd.DataFrame(columns=["reached"])


def _plain(name: str) -> str:
    """A name that every file system takes, and that cannot lead out of a folder."""
    return re.sub(r"[^\w .,()+-]|^\.|[. ]$", "_", name)[:60]


def _unused(file: Path) -> Path:
    stem, number = file.stem, 1
    while file.exists():
        file = file.with_stem(f"{stem}-{(number := number + 1)}")
    return file
