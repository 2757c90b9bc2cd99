"""The parquet files of a data set from the Hugging Face hub, which hold the images' bytes beside their labels."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.parquet

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import split_names
from ivvae_tf.data.findings import some
from ivvae_tf.data.sources import archives

_ROWS_AT_ONCE = 64
# Both `data/train-00000.parquet` and `default/train/0000.parquet` are in use.
_PLACES = ("*.parquet", "*/*.parquet", "*/*/*.parquet")
_SHARD_NUMBER = r"[-_]?\d{4,}(-of-.*)?$"


def with_images(path: Path) -> list[Path]:
    """That file, or the files in that folder, if they are parquet files with a column of images."""
    found = [file for place in _PLACES for file in path.glob(place)] if path.is_dir() else [path]
    return sorted(file for file in found if file.suffix == ".parquet" and _image_columns(_opened(file).schema_arrow))


def unpacked(path: Path, shards: Sequence[Path], cache_dir: str | Path | None) -> Path:
    """A folder of the images, with the other columns and each shard's split in its `metadata.csv`."""
    names = {shard: re.sub(_SHARD_NUMBER, "", shard.stem) or shard.parent.name for shard in shards}
    if len({(name, shard.parent) for shard, name in names.items()}) > len(set(names.values())):
        versions = sorted({shard.parent.relative_to(path).as_posix() for shard in shards})
        raise InputError(f"{path} holds several versions of a data set: {some(versions)}. Give one as --dataset.")
    has_splits = len(set(names.values())) > 1 and any(split_names.role_of(name) is not None for name in names.values())

    def fill(folder: Path) -> None:
        tables = []
        for number, shard in enumerate(shards):
            table = _unpack(shard, folder, number)
            tables.append(table.assign(split=names[shard]) if has_splits else table)
        files.write_table(folder / "metadata.csv", pd.concat(tables))

    key = [(names[shard], archives.content_key(shard, cache_dir)) for shard in shards]
    return archives.cached(cache_dir, key, fill)


def _unpack(shard: Path, folder: Path, number: int) -> pd.DataFrame:
    opened = _opened(shard)
    paths: list[str] = []
    schema = opened.schema_arrow
    columns = _image_columns(schema)
    if len(columns) > 1 and "image" not in columns:
        raise InputError(f"{shard} has several columns of images, {some(columns)}, and none is called 'image'.")
    column = "image" if "image" in columns else columns[0]
    for batch in opened.iter_batches(_ROWS_AT_ONCE, columns=[column]):
        for cell in batch[column].to_pylist():
            image = cell if isinstance(cell, dict) else {"bytes": cell}
            content = image.get("bytes") or b""
            name = re.sub(r"[^\w-]+", "_", Path(image.get("path") or "image").stem)[-80:]
            # The suffix only marks the file as an image. Its content says what kind it is.
            suffix = ".jpg" if content.startswith(b"\xff") else ".png"
            path = f"{number}-{len(paths):06}-{name}{suffix}"
            (folder / path).write_bytes(content)
            paths.append(path)
    others = [field.name for field in schema if field.name not in columns and not pyarrow.types.is_struct(field.type)]
    table = opened.read(others).to_pandas(ignore_metadata=True)
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for name in others:
        feature = features.get(name)
        if isinstance(feature, dict) and feature.get("names"):
            table[name] = table[name].map(dict(enumerate(feature["names"])))
    return table.drop(columns="file_name", errors="ignore").assign(file_name=paths)


def _opened(file: Path) -> Any:
    try:
        return pyarrow.parquet.ParquetFile(file)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{file} is no parquet file that can be read ({error}). Fetch it again.") from error


def _image_columns(schema: Any) -> list[str]:
    def holds_bytes(kind: Any) -> bool:
        if pyarrow.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind)

    return [field.name for field in schema if holds_bytes(field.type)]
