"""The SQLite file: connections, transactions, errors that name their cause, and tables whose rows are structs."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from onelane.jobs.errors import StoreError
from onelane.jobs.store.schema import MIGRATIONS

Record = TypeVar("Record", bound=msgspec.Struct)


class Database:
    """Gives each thread a connection of its own. A write waits up to `timeout` seconds for other writers."""

    def __init__(self, path: Path, timeout: float) -> None:
        self.path = path
        self._timeout = timeout
        self._local = threading.local()
        self._inode: int | None = None
        # SQLite waits for a busy file by sleeping. Threads of one process hand over faster through a mutex.
        self._writer = threading.Lock()

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        try:
            return self._connection().execute(sql, values).fetchall()
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise self.explain(_code_of(error), str(error)) from error

    def write(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Run a statement in a transaction, and return the rows of its RETURNING clause."""
        with self.transaction():
            return self.query(sql, values)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make a block's writes all or nothing. Inside another transaction, an error undoes only this block."""
        if getattr(self._local, "writing", False):
            with self._atomic("SAVEPOINT part", "RELEASE part", "ROLLBACK TO part", "RELEASE part"):
                yield
            return
        if not self._writer.acquire(timeout=self._timeout):
            raise self.explain(sqlite3.SQLITE_BUSY, "")
        self._local.writing = True
        try:
            # A deferred transaction that reads and then writes would fail at once, whatever the busy time-out.
            with self._atomic("BEGIN IMMEDIATE", "COMMIT", "ROLLBACK"):
                self.check_in_place()
                yield
        finally:
            self._local.writing = False
            self._writer.release()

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

    def close(self) -> None:
        """Close this thread's connection."""
        if connection := vars(self._local).pop("connection", None):
            connection.close()

    def check_in_place(self) -> None:
        """Raise if the file has been deleted or replaced. SQLite would go on writing to it, and all would be lost."""
        inode = None
        with suppress(OSError):
            inode = self.path.stat().st_ino
        self._inode = self._inode or inode
        if inode != self._inode:
            raise StoreError(f"The store {self.path} was removed or replaced. Stop onelane, and restore a backup.")

    def explain(self, code: int, detail: str) -> StoreError:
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


class SqlTable(Generic[Record]):
    """A table with a column for each field of `record`. The first field is its key."""

    name: ClassVar[str]
    nested: ClassVar[frozenset[str]] = frozenset()  # the columns that hold JSON
    record: type[Record]

    def __init__(self, database: Database) -> None:
        self._database = database
        self._fields = self.record.__struct_encode_fields__
        self._key = self._fields[0]
        self._columns = ", ".join(f'"{field}"' for field in self._fields)

    def get(self, key: int | str) -> Record | None:
        return self._first(f"WHERE {self._key} = ?", key)

    def __getitem__(self, key: int | str) -> Record:
        """A record that is known to exist. No job or change is ever deleted."""
        (record,) = self._select(f"WHERE {self._key} = ?", key)
        return record

    def all(self) -> list[Record]:
        return self._select(f"ORDER BY {self._key}")

    def put(self, record: Record) -> int:
        """Store a record, replacing the one with its key, and return its row's ID. An `id` of 0 takes the next free."""
        fields = msgspec.structs.asdict(record)
        if fields.get("id") == 0:
            fields["id"] = None
        values = placeholders(self._fields)
        sql = f"INSERT OR REPLACE INTO {self.name} ({self._columns}) VALUES ({values}) RETURNING rowid"
        return int(self._database.write(sql, self._encode(fields))[0][0])

    def _select(self, clause: str, *values: object) -> list[Record]:
        rows = self._database.query(f"SELECT {self._columns} FROM {self.name} {clause}", values)
        try:
            return [self._convert(self._decode(row)) for row in rows]
        except msgspec.DecodeError as error:
            detail = f"a row of {self.name} cannot be read: {error}"
            raise self._database.explain(sqlite3.SQLITE_CORRUPT, detail) from error

    def _first(self, clause: str, *values: object) -> Record | None:
        return next(iter(self._select(f"{clause} LIMIT 1", *values)), None)

    def _update(self, where: str, *values: object, **columns: object) -> bool:
        """Set columns in the rows that match, and say whether any did."""
        assignments = ", ".join(f'"{field}" = ?' for field in columns)
        sql = f"UPDATE {self.name} SET {assignments} WHERE {where} RETURNING 1"
        return bool(self._database.write(sql, [*self._encode(columns), *values]))

    def _encode(self, fields: dict[str, Any]) -> list[object]:
        return [
            msgspec.json.encode(value).decode() if field in self.nested and value is not None else value
            for field, value in fields.items()
        ]

    def _decode(self, row: Sequence[Any]) -> dict[str, Any]:
        return {
            field: msgspec.json.decode(value) if field in self.nested and value is not None else value
            for field, value in zip(self._fields, row, strict=True)
        }

    def _convert(self, fields: dict[str, Any]) -> Record:
        return msgspec.convert(fields, self.record, strict=False)


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
