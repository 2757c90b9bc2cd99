"""Writes redrawn photos to a folder, with a subfolder for each class and a table. An interrupted job resumes."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pathvalidate

from ivvae_tf.analysis.photo_inputs import Photo
from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.text import decode_file_names
from ivvae_tf.data.images import provenance
from ivvae_tf.data.table import table_paths

TABLE = "redrawings.csv"
_JOB_FILE = ".redrawings.json"
# It leaves room for a number, and for the prefix of a file that is still being written.
_MAX_NAME_BYTES = 150

# What a photo is redrawn as: any head, the class, and any site.
Target = tuple[str, ...]


class RedrawingFolder:
    """The output folder of one job.

    Args:
        path: a new or empty folder, or one that the same job has written to.
        job: says in JSON's types which model draws, and what it is asked for.
        targets: all that the job may redraw a photo as.
        data_folder: the run's photos, among which no redrawing may lie.
    """

    def __init__(self, path: Path, job: Mapping[str, Any], targets: Sequence[Target], data_folder: Path | None) -> None:
        if data_folder and path.resolve().is_relative_to(data_folder.resolve()):
            raise InputError(f"{path} lies among the run's photos, where the next run would train on the drawings.")
        self._path = path
        self._job = json.dumps(job)
        self._subfolders = _subfolder_names(targets)
        self._check_free()
        self._earlier, self._finished = self._read_finished()
        self._taken = set(map(_comparison_key, self._earlier["file"]))

    def write(self, photos: Iterable[Photo], redraw: Callable[[Photo], Iterable[Mapping[str, Any]]]) -> int:
        """Writes the rows that `redraw` gives for each photo that is not there yet. Returns how many those were."""
        return files.write_in_parts(self._path / TABLE, self._table_parts(photos, redraw)) - len(self._earlier)

    def _table_parts(
        self, photos: Iterable[Photo], redraw: Callable[[Photo], Iterable[Mapping[str, Any]]]
    ) -> Iterator[pd.DataFrame]:
        """A part for each photo, so that a photo is in the table only once all its files are written."""
        if len(self._earlier):
            yield self._earlier
        for photo in photos:
            key = (decode_file_names(photo.path), photo.mark.source_digest)
            if key in self._finished:
                continue
            self._finished.add(key)
            part = pd.DataFrame(self._write_picture(row, photo.mark) for row in redraw(photo))
            if len(part):
                # Someone may have added columns to the earlier table.
                yield part.reindex(columns=self._earlier.columns) if len(self._earlier) else part

    def _write_picture(self, row: Mapping[str, Any], mark: provenance.Mark) -> dict[str, Any]:
        """Returns its row of the table."""
        if not (self._path / _JOB_FILE).exists():
            files.write_text(self._path / _JOB_FILE, self._job)
        target = tuple(row[column] for column in ("head", "class", "site") if column in row)
        subfolder = self._subfolders[target]
        name = self._claim_name(f"{subfolder}/{_portable(Path(row['path']).stem)}", mark)
        description = f"Drawn by a model, and not a real photo: redrawn as {subfolder}."
        with files.replacing(self._file(name)) as partial:
            row["image"].save(
                partial, "PNG", pnginfo=provenance.redrawing_metadata(mark, description), compress_level=3
            )
        cells = {column: value for column, value in row.items() if column not in ("image", "mask")}
        return {"file": table_paths([name])[0], **cells, "sources": "; ".join(row["sources"])}

    def _claim_name(self, stem: str, mark: provenance.Mark) -> str:
        """A name that no row of the table has. Any file of that name is this photo's, from an interrupted job."""
        name = f"{stem}.png"
        number = 1
        while _comparison_key(name) in self._taken or self._holds_another_picture(name, mark):
            number += 1
            name = f"{stem}-{number}.png"
        self._taken.add(_comparison_key(name))
        return name

    def _holds_another_picture(self, name: str, mark: provenance.Mark) -> bool:
        return self._file(name).exists() and provenance.read_mark(self._file(name)) != mark

    def _file(self, name: str) -> Path:
        # The name is UTF-8 on disk even where the locale is ASCII.
        return self._path / os.fsdecode(name.encode())

    def _check_free(self) -> None:
        job_file = self._path / _JOB_FILE
        if job_file.is_file():
            if job_file.read_text(encoding="utf-8") != self._job:
                raise InputError(
                    f"{self._path} is in use for the redrawings of another model, or as other classes or sites. "
                    "Choose another --output, or delete it."
                )
            return
        is_empty = all(file.name.startswith(files.PARTIAL_PREFIX) for file in self._path.glob("*"))
        if self._path.is_file() or not is_empty:
            raise InputError(f"{self._path} is in use. With --redraw, --output must be a new or empty folder.")

    def _read_finished(self) -> tuple[pd.DataFrame, set[tuple[str, str]]]:
        """The rows of the photos that still have all their files, and each such photo's path and digest."""
        table_file = self._path / TABLE
        if not table_file.exists():
            return pd.DataFrame(columns=["file"]), set()
        table = files.read_table(table_file)
        if not {"file", "path", "reached"} <= set(table.columns):
            raise InputError(f"{table_file} is not as it was written. Move it away to have every photo redrawn again.")
        digests = []
        for name in table["file"]:
            mark = provenance.read_mark(self._file(str(name)))
            digests.append(mark.source_digest if mark else None)
        is_lost = pd.Series(digests, dtype=object).isna()
        is_finished = ~table["path"].isin(table["path"][is_lost])
        finished = zip(table["path"][is_finished], pd.Series(digests)[is_finished], strict=True)
        return table[is_finished], set(finished)


def _subfolder_names(targets: Sequence[Target]) -> dict[Target, str]:
    """A name for each target that differs from the others on every file system."""
    labels = {target: " ".join(target) for target in targets}
    taken = {TABLE}
    names = {}
    # A class whose own name is portable has the first claim to it.
    for target in sorted(labels, key=lambda target: _portable(labels[target]) != labels[target]):
        name = _portable(labels[target])
        number = 1
        while _comparison_key(name) in taken:
            number += 1
            name = f"{_portable(labels[target])}-{number}"
        taken.add(_comparison_key(name))
        names[target] = name
    return names


def _portable(name: str) -> str:
    """A name that every file system takes, that is not hidden, and that cannot lead out of a folder."""
    encodable = decode_file_names(name).encode(errors="replace").decode()
    valid = pathvalidate.sanitize_filename(encodable, "_", max_len=_MAX_NAME_BYTES, fs_encoding="utf-8")
    return re.sub(r"^\.|[. ]$", "_", valid) or "_"


def _comparison_key(name: str) -> str:
    """Windows and macOS ignore letter case, and macOS also how accents are encoded."""
    return unicodedata.normalize("NFD", name.removeprefix("./")).casefold()
