"""Cache fetched bytes on disk up to a limit, and evict the least recently used first.

The cache is one SQLite file, which several processes may share. Each entry has a checksum, and any
failure counts as a miss: it can cost time, but never gives a wrong byte.
"""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from google_crc32c import extend
from platformdirs import user_cache_path

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import GIB, parse_size

Result = TypeVar("Result")

DEFAULT_LIMIT = 10 * GIB
FOLDER_VARIABLE, LIMIT_VARIABLE = "BRICKPOOL_CACHE_DIR", "BRICKPOOL_CACHE_SIZE"

_PAGE_BYTES = 4096
_SETUP = f"""
    PRAGMA page_size = {_PAGE_BYTES};
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS entries (
        id INTEGER PRIMARY KEY, owner TEXT, key TEXT, size INTEGER, crc INTEGER, used REAL,
        UNIQUE (owner, key));
    CREATE INDEX IF NOT EXISTS by_use ON entries (used);
    CREATE TABLE IF NOT EXISTS contents (id INTEGER PRIMARY KEY, data BLOB);
    CREATE TRIGGER IF NOT EXISTS forget AFTER DELETE ON entries
        BEGIN DELETE FROM contents WHERE id = old.id; END;
"""
"""The contents have a table of their own, so that noting a use does not rewrite them."""
_USED_PAGES = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
_DROPPED_AT_ONCE = 16

_IS_BYPASSED = ContextVar("is_bypassed", default=False)
_lock = threading.Lock()
_unusable: set[Path] = set()
_connections: dict[tuple[Path, int], sqlite3.Connection] = {}


def location() -> Path:
    folder = os.environ.get(FOLDER_VARIABLE) or user_cache_path("napari-brickpool")
    return Path(os.path.expanduser(folder)) / "remote-1.sqlite"  # noqa: PTH111


def limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    try:
        return 0 if text == "0" else parse_size(text or DEFAULT_LIMIT)
    except BrickpoolError as error:
        raise BrickpoolError(f"{LIMIT_VARIABLE}: {error}") from None


def recall(owner: object, keys: Sequence[str]) -> dict[str, bytes]:
    """Return the cached entries among `keys`. `owner` is their sidecar or array."""
    found: dict[str, bytes] = {}
    if not limit() or not keys or _IS_BYPASSED.get():
        return found
    query = "SELECT id, crc, data FROM entries JOIN contents USING (id) WHERE owner=? AND key=?"
    with _transaction() as cache:
        if cache is None:
            return found
        for key in keys:
            entry = cache.execute(query, (str(owner), key)).fetchone()
            if entry and entry[1] == _checksum(key, entry[2]):
                found[key] = entry[2]
                cache.execute("UPDATE entries SET used=? WHERE id=?", (time.time(), entry[0]))
    return found


def keep(owner: object, contents: Mapping[str, bytes]) -> None:
    if not (room := limit()) or not contents or _IS_BYPASSED.get():
        return
    with _transaction() as cache:
        if cache is None:
            return
        for key, data in contents.items():
            if len(data) > room // 2:
                continue
            cache.execute("DELETE FROM entries WHERE owner=? AND key=?", (str(owner), key))
            entry = str(owner), key, len(data), _checksum(key, data), time.time()
            row = cache.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)", entry).lastrowid
            cache.execute("INSERT INTO contents VALUES (?, ?)", (row, data))
        oldest = "DELETE FROM entries WHERE id IN (SELECT id FROM entries ORDER BY used LIMIT ?)"
        while cache.execute(_USED_PAGES).fetchone()[0] * _PAGE_BYTES > room:
            if not cache.execute(oldest, (_DROPPED_AT_ONCE,)).rowcount:
                break


def forget(owner: object, keys: Sequence[str]) -> None:
    if limit():
        with _transaction() as cache:
            if cache is not None:
                entries = [(str(owner), key) for key in keys]
                cache.executemany("DELETE FROM entries WHERE owner=? AND key=?", entries)


def bypassed(work: Callable[..., Result], *arguments: Any) -> Result:
    """Call `work` without the cache, for bytes that are read once and must be current."""
    token = _IS_BYPASSED.set(True)
    try:
        return work(*arguments)
    finally:
        _IS_BYPASSED.reset(token)


def holdings() -> list[tuple[str, int]]:
    """List each owner with its cached bytes, the most recently used first."""
    if not (path := location()).exists():
        return []
    query = "SELECT owner, sum(size) FROM entries GROUP BY owner ORDER BY max(used) DESC"
    try:
        with closing(_connect(path)) as cache:
            return cache.execute(query).fetchall()
    except (sqlite3.Error, OSError) as error:
        raise BrickpoolError(
            f"Cannot read the cache {path}: {error}. Clear it (brickpool cache --clear)."
        ) from None


def disconnect() -> None:
    """Close this process's connection. The next use opens a new one."""
    with _lock:
        _disconnect(location())


def clear() -> None:
    """Delete the cache. Other processes that have it open start a new one."""
    with _lock:
        _disconnect(path := location())
        try:
            for file in (path, path.with_name(f"{path.name}-journal")):
                file.unlink(missing_ok=True)
        except OSError as error:
            raise BrickpoolError(
                f"Cannot remove {path}: {error.strerror}. Close the programs that use it."
            ) from None


def _checksum(key: str, data: object) -> int | None:
    return int(extend(extend(0, key.encode()), data)) if isinstance(data, bytes) else None


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection | None]:
    """Yield a connection, or None if the cache cannot be opened. SQLite's errors are swallowed."""
    path, cache = location(), None
    with _lock:
        try:
            if (key := (path, os.getpid())) not in _connections:
                _connections[key] = _connect(path)
            _connections[key].execute("BEGIN IMMEDIATE")
            cache = _connections[key]
        except (sqlite3.Error, OSError) as error:
            _recover(path, error)
        if cache is None:
            yield None
            return
        try:
            with cache:
                yield cache
        except sqlite3.Error as error:
            _recover(path, error)


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    cache = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        cache.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF;" + _SETUP)
    except sqlite3.Error:
        cache.close()
        raise
    return cache


def _disconnect(path: Path) -> None:
    if cache := _connections.pop((path, os.getpid()), None):
        cache.close()


def _recover(path: Path, error: Exception) -> None:
    logging.getLogger(__name__).info("The cache %s failed: %s", path, error)
    code = getattr(error, "sqlite_errorname", "")
    is_refused = isinstance(error, OSError) or code.startswith(
        ("SQLITE_CANTOPEN", "SQLITE_READONLY")
    )
    was_cleared = code == "SQLITE_READONLY_DBMOVED"  # by another process
    if is_refused and not was_cleared and path not in _unusable:
        _unusable.add(path)
        logging.getLogger(__name__).warning(
            "Nothing is cached: %s cannot be written. Set %s to a folder.", path, FOLDER_VARIABLE
        )
    _disconnect(path)
    if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        with suppress(OSError):
            path.unlink()
