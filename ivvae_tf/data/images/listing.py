"""Walks a folder tree for its visible files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.findings import some

# Besides these, hidden names start with a dot.
_SYSTEM_NAMES = ("__macosx", "$recycle.bin", "system volume information", "@eadir", "lost+found", "thumbs.db")


class Listing(NamedTuple):
    """Sorted paths within a folder."""

    images: list[str]
    others: list[str]


def list_files(folder: Path, is_image: Callable[[Path, str], bool]) -> Listing:
    """`is_image` takes a file's folder and its name."""
    images: list[str] = []
    others: list[str] = []
    top = folder.absolute()

    def fail(error: OSError) -> None:
        raise error

    for place, subfolders, names in os.walk(top, onerror=fail, followlinks=True):
        parent = Path(place)
        # A link to a folder above would never end.
        above = {path.resolve() for path in (parent, *parent.parents)} if subfolders else set()
        subfolders[:] = [name for name in subfolders if _is_visible(name) and (parent / name).resolve() not in above]
        # The figures of a run that is kept among the images are not data.
        if "run.json" in names and "config.toml" in names:
            subfolders.clear()
            continue
        prefix = "".join(f"{part}/" for part in parent.relative_to(top).parts)
        for name in filter(_is_visible, names):
            (images if is_image(parent, name) else others).append(prefix + name)
    if not images:
        instead = f" It has only {some(sorted(others))}." if others else ""
        raise InputError(f"{folder} holds no PNG, JPEG or other image file.{instead}")
    return Listing(sorted(images), sorted(others))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_NAMES
