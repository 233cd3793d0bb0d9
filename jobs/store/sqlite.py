"""The store of one machine: a SQLite file in the home, with errors that name their cause."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from onelane.jobs import paths
from onelane.jobs.errors import StoreError
from onelane.jobs.store.database import Database
from onelane.jobs.store.schema import MIGRATIONS


class Sqlite(Database):
    def __init__(self, path: Path, timeout: float) -> None:
        super().__init__(timeout)
        self.path = path
        self._inode: int | None = None

    @classmethod
    def of_home(cls, home: Path, timeout: float) -> "Sqlite":
        """Open a home's file, which is made or migrated if need be."""
        database = cls(paths.store(home), timeout)
        if database._is_blank():
            # It is looked at again, since another process may just have made the store, and then a job's log.
            if any(paths.logs(home).glob("*.log")) and database._is_blank():
                raise StoreError(
                    f"The store {database.path} is missing or empty, but jobs have run here. Restore it from a backup, "
                    "or move the logs folder aside to start afresh."
                )
            database.path.touch(mode=0o600)
        if database.version < len(MIGRATIONS):
            database.migrate()
        return database

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        try:
            return self._connection().execute(sql, values).fetchall()
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise self._explain(_code_of(error), str(error)) from error

    @property
    def version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def migrate(self) -> None:
        """Apply the migrations that the file lacks."""
        self._use_wal()
        with self.transaction():
            for number in range(self.version, len(MIGRATIONS)):
                for statement in MIGRATIONS[number]:
                    self.query(statement)
                self.query(f"PRAGMA user_version = {number + 1}")

    def check_in_place(self) -> None:
        """Raise if the file has been deleted or replaced. SQLite would go on writing to it, and all would be lost."""
        inode = None
        with suppress(OSError):
            inode = self.path.stat().st_ino
        self._inode = self._inode or inode
        if inode != self._inode:
            raise StoreError(f"The store {self.path} was removed or replaced. Stop onelane, and restore a backup.")

    def damaged(self, detail: str) -> StoreError:
        return self._explain(sqlite3.SQLITE_CORRUPT, detail)

    def _is_blank(self) -> bool:
        return not self.path.exists() or self.version == 0

    def _busy(self) -> StoreError:
        return self._explain(sqlite3.SQLITE_BUSY, "")

    def _explain(self, code: int, detail: str) -> StoreError:
        match code:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                cause = "is locked by another program. Close that program, then try again."
            case sqlite3.SQLITE_FULL:
                cause = "cannot grow: the disk is full. Free some space, then try again."
            case sqlite3.SQLITE_IOERR:
                cause = f"cannot be written ({detail}). The disk may be full or failing: check it, then try again."
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                cause = (
                    f"is damaged ({detail}), and has been left as it is. Restore it from a backup, or move it and the "
                    "logs folder aside to start afresh."
                )
            case _:
                cause = f"cannot be used ({detail}). Check that it belongs to this user and can be written."
        return StoreError(f"The store {self.path} {cause}")

    def _use_wal(self) -> None:
        # Changing the journal mode ignores the busy time-out, and two first commands may start together.
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                self.query("PRAGMA journal_mode = WAL")
                return
            except StoreError as error:
                if _code_of(error.__cause__) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def _outer(self) -> Iterator[None]:
        # A deferred transaction that reads and then writes would fail at once, whatever the busy time-out.
        with self._atomic("BEGIN IMMEDIATE", "COMMIT", "ROLLBACK"):
            self.check_in_place()
            yield

    def _inner(self) -> AbstractContextManager[None]:
        return self._atomic("SAVEPOINT part", "RELEASE part", "ROLLBACK TO part", "RELEASE part")

    @contextmanager
    def _atomic(self, begin: str, commit: str, *undo: str) -> Iterator[None]:
        self.query(begin)
        try:
            yield
            self.query(commit)
        except BaseException:
            if self._connection().in_transaction:  # on a full disk SQLite has rolled back already
                for statement in undo:
                    self.query(statement)
            raise

    def _connection(self) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            self.check_in_place()
            existing = f"{self.path.absolute().as_uri()}?mode=rw"
            connection = sqlite3.connect(existing, uri=True, timeout=self._timeout, isolation_level=None)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync leaves data in the drive's cache
            # 128 KB. Every write by another thread empties this cache, and the system's cache stays warm.
            connection.execute("PRAGMA cache_size = -128")
            self._local.connection = connection
        return connection


def _code_of(error: BaseException | None) -> int:
    """SQLite's primary code for an error. Python's own error for text that is not UTF-8 counts as damage."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
