"""Unpacks a zip of images into the cache, once."""

import shutil
import zipfile
import zlib
from pathlib import Path

import filelock

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import cache


def unpacked(path: Path, cache_dir: str | Path | None) -> Path:
    folder = cache.place(cache_dir, str(path.resolve()), cache.stamp(path)).with_suffix(".unpacked")
    with filelock.FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return folder
        # Only a whole folder gets its name, so a kill leaves nothing that could pass for the dataset.
        partial = folder.with_suffix(".partial")
        files.remove(partial)
        partial.mkdir()
        try:
            with zipfile.ZipFile(path) as archive:
                size, free = sum(entry.file_size for entry in archive.infolist()), shutil.disk_usage(partial).free
                if size > free:
                    raise InputError(
                        f"{path} unpacks to {size / 1e9:,.1f} GB, and {folder.parent} has {free / 1e9:,.1f} GB free. "
                        "Choose another data.cache_dir."
                    )
                archive.extractall(partial)
            return partial.rename(folder)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(
                f"{path} cannot be unpacked ({error}). Unpack it yourself, and give the folder."
            ) from error
        finally:
            files.remove(partial)
