"""Hashes files by their content, and remembers the hashes so that an unchanged file need not be read again."""

import concurrent.futures
import hashlib
import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path

from ivvae_tf.data.images import cache

DIGEST_SIZE = 16
# File times advance in steps of up to 2 s, so a file that is newer could change again and keep its times.
_SETTLED_AFTER_NS = 2 * 10**9


def content_digests(folder: Path, paths: Sequence[str], cache_dir: str | Path | None) -> list[bytes | None]:
    """The start of the SHA-256 of each file within `folder`, or None if it cannot be read."""
    table_file = cache.place(cache_dir, "digests", str(folder.resolve())).with_suffix(".digests")
    table = cache.Table(table_file, evicts=False)
    remembered = table.get([os.fsencode(path) for path in paths])
    # Taken before a file is read, so that a change during the reading shows next time.
    stamps = {path: _settled_stamp(folder / path) for path in paths}

    digests: dict[str, bytes | None] = {}
    for path, stamp in stamps.items():
        entry = remembered.get(os.fsencode(path), b"")
        if stamp and entry[DIGEST_SIZE:] == stamp:
            digests[path] = entry[:DIGEST_SIZE]

    unknown = [path for path in paths if path not in digests]
    new_entries = {}
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:
        hashed = threads.map(_hash_file, [folder / path for path in unknown])
        for path, digest in zip(unknown, hashed, strict=True):
            digests[path] = digest
            if digest and stamps[path]:
                new_entries[os.fsencode(path)] = digest + stamps[path]
    if new_entries:
        table.put(new_entries)
    return [digests[path] for path in paths]


def _settled_stamp(file: Path) -> bytes:
    """What changes whenever the file does. Empty if the file is missing, or too new for that to hold."""
    try:
        status = file.stat()
    except OSError:
        return b""
    if time.time_ns() - status.st_ctime_ns < _SETTLED_AFTER_NS:
        return b""
    # The change time catches a copy that keeps the old modification time, and the inode catches swapped folders.
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()


def _hash_file(file: Path) -> bytes | None:
    try:
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(file.stat().st_mode):
            return None
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").digest()[:DIGEST_SIZE]
    except OSError:
        return None
