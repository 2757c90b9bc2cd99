"""Unpacks the images of an archive into the cache, once, so that they are read as any folder is."""

import mimetypes
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import filelock
from PIL import Image

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import cache, image_files
from ivvae_tf.data.images.file_digests import content_digests
from ivvae_tf.data.tables import table_files

# A smaller file is unpacked on the strength of its name, so that a broken image is named like any other.
_LARGE = 2**24


def cached(cache_dir: str | Path | None, key: object, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` has filled for this key, now or earlier."""
    folder = cache.place(cache_dir, key).with_suffix(".unpacked")
    with filelock.FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return folder
        # Only a whole folder gets its name, so a kill leaves nothing that could pass for the dataset.
        partial = folder.with_suffix(".partial")
        try:
            files.remove(partial)
            partial.mkdir()
            fill(partial)
            return partial.rename(folder)
        except OSError as error:
            raise OSError(
                f"Could not unpack into {partial}: {error.strerror or error}. Choose another --cache_dir."
            ) from error
        finally:
            files.remove(partial)


def content_key(archive: Path, cache_dir: str | Path | None) -> bytes:
    """The same wherever the archive is moved, so that it is unpacked once."""
    (digest,) = content_digests(archive.parent, [archive.name], cache_dir)
    if digest is None:
        raise InputError(f"{archive} cannot be read. Check its permissions.")
    return digest


def unpacked(path: Path, cache_dir: str | Path | None) -> Path:
    """The images and the tables of a zip."""

    def fill(folder: Path) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                wanted = [entry for entry in archive.infolist() if not entry.is_dir() and _is_data(archive, entry)]
                size = sum(entry.file_size for entry in wanted)
                free = shutil.disk_usage(folder).free
                if size > free:
                    raise InputError(
                        f"{path} unpacks to {size / 1e9:,.1f} GB, and {folder.parent} has {free / 1e9:,.1f} GB free. "
                        "Choose another --cache_dir."
                    )
                if not wanted:
                    raise InputError(f"{path} holds no PNG, JPEG or other image file.")
                archive.extractall(folder, wanted)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(
                f"{path} cannot be unpacked ({error}). Unpack it yourself, and give the folder."
            ) from error

    return cached(cache_dir, content_key(path, cache_dir), fill)


def _is_data(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bool:
    name = PurePosixPath(entry.filename).name.lower()
    is_small = entry.file_size <= _LARGE
    if name.endswith((".parquet", ".tif", ".tiff")) or name in table_files.OWN_NAMES:
        return True
    if name.endswith(table_files.SUFFIXES):
        return is_small
    kind = mimetypes.guess_type(name)[0] or "image"
    if is_small:
        return name.endswith(image_files.SUFFIXES) or kind.startswith("image")
    with archive.open(entry) as content:
        try:
            Image.open(content, formats=image_files.FORMATS)
        except Exception as error:  # Pillow's decoders raise errors of every type.
            return isinstance(error, Image.DecompressionBombError)
    return True
