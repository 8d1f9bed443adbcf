"""Keeps passages' vectors by key: in an SQLite file, or else in memory.

Each operation opens a connection of its own, so none crosses a thread or a fork. The file keeps
SQLite's rollback journal, because a write-ahead log cannot be opened in a read-only folder.
"""

import json
import logging
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from cachetools import LRUCache

from listwise.errors import UsageError
from listwise.scorers.local.late.vectors import PassageVectors
from listwise.types.result import Cut

FORMAT = 1
FILENAME = "vectors.sqlite"
MEMORY_BYTES = 256 * 2**20

_ENTRY_BYTES = 500
_REQUEST_WAIT_SECONDS = 0.25
_INDEXING_WAIT_SECONDS = 30.0
_KEYS_AT_ONCE = 500
_TABLE = """CREATE TABLE IF NOT EXISTS passages (
    key BLOB PRIMARY KEY, checksum INTEGER NOT NULL, layout TEXT NOT NULL, vectors BLOB NOT NULL
)"""

_log = logging.getLogger("listwise")


class VectorFile:
    """Raises `sqlite3.Error` or `OSError` where the file cannot be used."""

    def __init__(self, folder: str, wait_seconds: float = _INDEXING_WAIT_SECONDS) -> None:
        self.path = Path(folder).expanduser().absolute() / FILENAME
        self._wait_seconds = wait_seconds

    def check(self) -> None:
        """Refuse what is not a store that we can read, before anything is written to it."""
        if self.path.parent.is_file():
            raise UsageError(f"{self.path.parent} is a file; name a folder for the vectors.")
        try:
            self.known([])
        except sqlite3.OperationalError:  # such as a lock, which will pass
            pass
        except sqlite3.DatabaseError as error:
            raise UsageError(
                f"{self.path} is damaged ({error}). Delete it, and the vectors are made again."
            ) from error

    def known(self, keys: Sequence[bytes]) -> set[bytes]:
        return {key for (key,) in self._select("key", keys)}

    def read(self, keys: Sequence[bytes]) -> dict[bytes, PassageVectors]:
        found = {}
        for key, checksum, layout, levels in self._select("key, checksum, layout, vectors", keys):
            if checksum == _checksum(layout, levels):
                chunks, cut = json.loads(layout)
                found[key] = PassageVectors(levels, chunks, cut and Cut(**cut))
        return found

    def write(self, vectors: Mapping[bytes, PassageVectors]) -> None:
        rows = []
        for key, each in vectors.items():
            layout = json.dumps([each.chunks, each.cut and each.cut.model_dump()])
            rows.append((key, _checksum(layout, each.levels), layout, each.levels))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._connection() as (connection, is_new):
            if is_new:  # a row ends in a part-filled page, so small pages waste less
                connection.execute("PRAGMA page_size = 1024")
            connection.execute("BEGIN IMMEDIATE")
            if is_new:
                connection.execute(_TABLE)
                connection.execute(f"PRAGMA user_version = {FORMAT}")
            connection.executemany("INSERT OR REPLACE INTO passages VALUES (?, ?, ?, ?)", rows)
            connection.execute("COMMIT")

    def _select(self, columns: str, keys: Sequence[bytes]) -> list[sqlite3.Row]:
        if not self.path.exists():
            return []
        rows: list[sqlite3.Row] = []
        with self._connection() as (connection, is_new):
            for start in range(0, 0 if is_new else len(keys), _KEYS_AT_ONCE):
                some = keys[start : start + _KEYS_AT_ONCE]
                marks = ",".join("?" * len(some))
                rows += connection.execute(
                    f"SELECT {columns} FROM passages WHERE key IN ({marks})", some
                )
        return rows

    @contextmanager
    def _connection(self) -> Iterator[tuple[sqlite3.Connection, bool]]:
        with closing(
            sqlite3.connect(self.path, self._wait_seconds, isolation_level=None)
        ) as opened:
            (version,) = opened.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise UsageError(
                    f"{self.path} has format {version}, and this version of listwise reads up to "
                    f"{FORMAT}. Upgrade listwise, or name another folder."
                )
            yield opened, version == 0


class VectorStore:
    """For requests, which it never fails. What cannot go to a file is remembered for a while."""

    def __init__(self, folder: str | None) -> None:
        self._file = VectorFile(folder, _REQUEST_WAIT_SECONDS) if folder else None
        if self._file:
            self._file.check()
        self._memory: LRUCache[bytes, PassageVectors] = LRUCache(
            MEMORY_BYTES, lambda vectors: len(vectors.levels) + _ENTRY_BYTES
        )
        self._lock = threading.Lock()
        self._has_warned = False

    def known(self, keys: Sequence[bytes]) -> set[bytes]:
        found = set(self._remembered(keys))
        with self._forgiving():
            if self._file and (rest := [key for key in keys if key not in found]):
                found |= self._file.known(rest)
        return found

    def read(self, keys: Sequence[bytes]) -> dict[bytes, PassageVectors]:
        found = self._remembered(keys)
        with self._forgiving():
            if self._file and (rest := [key for key in keys if key not in found]):
                found |= self._file.read(rest)
        return found

    def write(self, vectors: Mapping[bytes, PassageVectors]) -> None:
        with self._forgiving():
            if self._file:
                self._file.write(vectors)
                return
        with self._lock, suppress(ValueError):  # for vectors larger than the whole cache
            self._memory.update(vectors)

    def _remembered(self, keys: Sequence[bytes]) -> dict[bytes, PassageVectors]:
        with self._lock:
            return {key: self._memory[key] for key in keys if key in self._memory}

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UsageError) as error:
            if self._file and not self._has_warned:
                self._has_warned = True
                _log.warning(
                    "Cannot use %s (%s). Until that passes, new vectors are kept only in memory.",
                    self._file.path,
                    error,
                )


def _checksum(layout: str, levels: bytes) -> int:
    return zlib.crc32(levels, zlib.crc32(layout.encode()))
