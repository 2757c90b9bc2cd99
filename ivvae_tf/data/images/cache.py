"""The cache folder, and the one kind of table that is kept in it."""

import contextlib
import dataclasses
import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import platformdirs

# A change to how files are decoded or kept needs a new number, which starts new caches.
_VERSION = 4
# Any other error is one of the disk, of a lock or of permissions, and the table may be sound.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_KEYS_A_QUERY = 512


def place(cache_dir: str | Path | None, *key: object) -> Path:
    """A name in the cache folder, without a suffix."""
    root = Path(cache_dir).expanduser() if cache_dir else platformdirs.user_cache_path("ivvae_tf")
    with writing(root):
        root.mkdir(parents=True, exist_ok=True)
    return root / hashlib.sha256(repr((_VERSION, *key)).encode()).hexdigest()[:24]


def stamp(file: Path) -> str:
    with contextlib.suppress(OSError):
        status = file.stat()
        # The change time catches a copy that keeps the old modification time.
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return "unreadable"


class CacheError(OSError):
    """The cache cannot be used. The message names its path and the remedy."""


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


@dataclasses.dataclass(frozen=True)
class Table:
    """Bytes by key, in a file that processes share. What is damaged counts as missing."""

    file: Path

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        def select(database: sqlite3.Connection) -> dict[bytes, bytes]:
            found = {}
            for start in range(0, len(keys), _KEYS_A_QUERY):
                some = keys[start : start + _KEYS_A_QUERY]
                query = f"SELECT key, value, checksum FROM entries WHERE key IN ({','.join('?' * len(some))})"
                for key, value, checksum in database.execute(query, some):
                    if isinstance(value, bytes) and checksum == zlib.crc32(key + value):
                        found[key] = value
            return found

        return self._transact(select)

    def put(self, values: Mapping[bytes, bytes]) -> None:
        entries = [(key, value, zlib.crc32(key + value)) for key, value in values.items()]
        self._transact(lambda database: database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", entries))

    def _transact(self, action: Callable[[sqlite3.Connection], Any]) -> Any:
        def attempt() -> Any:
            with contextlib.closing(sqlite3.connect(self.file)) as database, database:
                database.text_factory = bytes
                database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB, checksum INT)")
                return action(database)

        # The file is open only under the lock, so a damaged one can be replaced while other processes share it.
        with writing(self.file), filelock.FileLock(f"{self.file}.lock"):
            try:
                return attempt()
            # SQLite quotes a damaged schema in its message, which then may not decode.
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF not in _DAMAGE:
                    raise
                self.file.unlink()
                return attempt()
