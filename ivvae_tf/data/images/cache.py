"""The cache folder: its size limit, and the one kind of table that is kept in it."""

import collections
import contextlib
import dataclasses
import hashlib
import math
import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import filelock
import platformdirs

from ivvae_tf.core.errors import InputError

LIMIT_VARIABLE = "IVVAE_TF_CACHE_GB"
DEFAULT_LIMIT_GB = 10
# A change to how files are decoded or kept needs a new number, which starts new caches.
_VERSION = 5
# The user may keep other files in the cache folder. Only these are ever evicted.
_EVICTABLE_NAME = re.compile(r"[0-9a-f]{24}\.(pixels|sqlite|features|digests|network)")
# Any other error is one of the disk, of a lock or of permissions, and the table may be sound.
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_KEYS_PER_QUERY = 512
# A table that has outgrown the limit shrinks to this share of it, so that not every write has to evict.
_SHARE_KEPT = 0.9

_Result = TypeVar("_Result")


class CacheError(OSError):
    """The cache cannot be used. The message names its path and the remedy."""


def place(cache_dir: str | Path | None, *key: object) -> Path:
    """A name in the cache folder, without a suffix."""
    root = Path(cache_dir).expanduser() if cache_dir else platformdirs.user_cache_path("ivvae_tf")
    with writing(root):
        root.mkdir(parents=True, exist_ok=True)
    return root / hashlib.sha256(repr((_VERSION, *key)).encode()).hexdigest()[:24]


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Puts any failure of the disk or of a lock down to that part of the cache."""
    try:
        yield
    except CacheError:
        raise
    # A file system without locks makes `filelock` raise the last of these.
    except (OSError, sqlite3.Error, NotImplementedError) as error:
        raise CacheError(
            f"The cache {path} cannot be written or locked: {getattr(error, 'strerror', None) or error}. Make room "
            "for it, or choose a folder on a local disk with --set=data.cache_dir=FOLDER."
        ) from error


def lock(file: Path) -> filelock.BaseFileLock:
    """Whoever holds it may change or delete that file of the cache."""
    return filelock.FileLock(f"{file}.lock")


def size_limit() -> float:
    """In bytes, for the decoded pixels, the features and the converted backbones together."""
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GB)
    if not re.fullmatch(r"\d*\.?\d+([eE]-?\d+)?", text):
        raise InputError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 50 or 0.5; received {text!r}.")
    return float(text) * 1e9


def evict_others(file_in_use: Path) -> None:
    """Deletes the least recently used files until the cache fits its limit. Files of one stem go together."""
    files_by_stem = collections.defaultdict(list)
    sizes: collections.Counter[str] = collections.Counter()
    last_used: dict[str, int] = {}
    for file in file_in_use.parent.iterdir():
        if not _EVICTABLE_NAME.fullmatch(file.name):
            continue
        with contextlib.suppress(FileNotFoundError):  # Another process may be evicting too.
            status = file.stat()
            files_by_stem[file.stem].append(file)
            sizes[file.stem] += status.st_size
            last_used[file.stem] = max(last_used.get(file.stem, 0), status.st_mtime_ns)

    excess = sizes.total() - size_limit()
    for stem in sorted(last_used, key=last_used.__getitem__):
        if excess <= 0:
            return
        if stem != file_in_use.stem and _delete_if_idle(files_by_stem[stem]):
            excess -= sizes[stem]


def _delete_if_idle(files: Sequence[Path]) -> bool:
    """A run that is streaming from a deleted file keeps reading it. Windows refuses to delete such a file."""
    try:
        with contextlib.ExitStack() as locks:
            for file in files:
                locks.enter_context(lock(file).acquire(blocking=False))
            for file in sorted(files):
                file.unlink(missing_ok=True)
    except OSError:
        return False
    return True


@dataclasses.dataclass(frozen=True)
class Table:
    """Bytes by key, in a file that processes share. What is damaged counts as missing.

    Attributes:
        evicts: each `put` brings the cache back under its limit, first by deleting other files and then by dropping
            this table's oldest entries.
    """

    file: Path
    evicts: bool = True

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        def select(database: sqlite3.Connection) -> dict[bytes, bytes]:
            found = {}
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                chunk = keys[start : start + _KEYS_PER_QUERY]
                query = f"SELECT key, value, checksum FROM entries WHERE key IN ({','.join('?' * len(chunk))})"
                for key, value, checksum in database.execute(query, chunk):
                    if isinstance(value, bytes) and checksum == zlib.crc32(key + value):
                        found[key] = value
            # Eviction goes by the modification time.
            self.file.touch()
            return found

        return self._transact(select)

    def put(self, values: Mapping[bytes, bytes]) -> None:
        entries = [(key, value, zlib.crc32(key + value)) for key, value in values.items()]

        def insert(database: sqlite3.Connection) -> None:
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", entries)
            if self.evicts:
                _drop_oldest_entries(database)

        self._transact(insert)
        if self.evicts:
            evict_others(self.file)

    def _transact(self, action: Callable[[sqlite3.Connection], _Result]) -> _Result:
        # The file is open only under the lock, so a damaged one can be replaced while other processes share it.
        with writing(self.file), lock(self.file):
            try:
                return self._attempt(action)
            # SQLite quotes a damaged schema in its message, which then may not decode.
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
                if code not in _DAMAGE_CODES:
                    raise
                self.file.unlink()
                return self._attempt(action)

    def _attempt(self, action: Callable[[sqlite3.Connection], _Result]) -> _Result:
        with contextlib.closing(sqlite3.connect(self.file)) as database, database:
            database.text_factory = bytes
            if self.file.stat().st_size == 0:
                # Only then does the file shrink when entries are dropped.
                database.execute("PRAGMA auto_vacuum = FULL")
            database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB, checksum INT)")
            return action(database)


def _drop_oldest_entries(database: sqlite3.Connection) -> None:
    """Shrinks a table that exceeds the limit all by itself."""
    (size,) = database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    limit = size_limit()
    if size <= limit:
        return
    (count,) = database.execute("SELECT count(*) FROM entries").fetchone()
    dropped = math.ceil(count * (1 - _SHARE_KEPT * limit / size))
    database.execute("DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY rowid LIMIT ?)", [dropped])
