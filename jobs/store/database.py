"""What the store asks of a database, and tables whose rows are structs. `sqlite.py` and `postgres.py` are the adapters.

All SQL is written once, in a form that both engines take. Values are `?` or `?1`, and a boolean is 0 or 1.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from onelane.jobs.errors import StoreError

Record = TypeVar("Record", bound=msgspec.Struct)

# Set by `waiting_for_store`. Given a failure, it waits a moment and returns True, unless its caller has given up.
keep_waiting = ContextVar[Callable[[StoreError], bool]]("keep_waiting")


class Database(ABC):
    """Any thread may use it. One transaction writes at a time, and others wait up to `timeout`."""

    remote = False  # a network lies between, so a call may take seconds to fail

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._local = threading.local()
        # SQLite waits for a busy file by sleeping. Threads of one process hand over faster through a mutex.
        self._writer = threading.Lock()

    @abstractmethod
    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]: ...

    def write(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Run a statement in a transaction, and return the rows of its RETURNING clause."""
        with self.transaction():
            return self.query(sql, values)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make a block's writes all or nothing. Inside another transaction, an error undoes only this block."""
        if self._writing:
            with self._inner():
                yield
            return
        if not self._writer.acquire(timeout=self._timeout):
            raise self._busy()
        self._local.writing = True
        try:
            with self._outer():
                yield
        finally:
            self._local.writing = False
            self._writer.release()

    def listening(self, channel: str, wake: Callable[[], object], about: str = "") -> AbstractContextManager[None]:
        """During this block, call `wake` when another machine may have written. Some writes are only `about` one."""
        return self.hearing(channel, lambda payload: (not about or payload in ("", about)) and wake())

    def hearing(self, channel: str, hear: Callable[[str], object]) -> AbstractContextManager[None]:
        """Call `hear` with what each such write is about, or "" if that is not known. A file has no other machine."""
        return nullcontext()

    def check_in_place(self) -> None:
        """Raise if writes would be lost without an error."""
        return

    def close(self) -> None:
        """Close this thread's connection."""
        if connection := vars(self._local).pop("connection", None):
            connection.close()

    @abstractmethod
    def damaged(self, detail: str) -> StoreError: ...

    @property
    def _writing(self) -> bool:
        return getattr(self._local, "writing", False)

    @abstractmethod
    def _busy(self) -> StoreError: ...

    @abstractmethod
    def _outer(self) -> AbstractContextManager[None]:
        """A transaction that has the database's one write lock from its start."""

    @abstractmethod
    def _inner(self) -> AbstractContextManager[None]:
        """A savepoint."""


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
        """Store a record, replacing the one with its key, and return its `id` if it has one. 0 takes the next free."""
        fields = dict(zip(self._fields, msgspec.structs.astuple(record), strict=True))
        if fields.get("id") == 0:
            del fields["id"]
        columns = [f'"{field}"' for field in fields]
        replace = ", ".join(f"{column} = excluded.{column}" for column in columns if column != f'"{self._key}"')
        sql = f"""INSERT INTO {self.name} ({", ".join(columns)}) VALUES ({placeholders(columns)})
                  ON CONFLICT ({self._key}) DO UPDATE SET {replace} RETURNING {"id" if self._key == "id" else 0}"""
        return int(self._database.write(sql, self._encode(fields))[0][0])

    def _select(self, clause: str, *values: object) -> list[Record]:
        rows = self._database.query(f"SELECT {self._columns} FROM {self.name} {clause}", values)
        try:
            return [self._convert(self._decode(row)) for row in rows]
        except msgspec.DecodeError as error:
            raise self._database.damaged(f"a row of {self.name} cannot be read: {error}") from error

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
    """A list for IN or VALUES. PostgreSQL takes no empty list, and nothing is IN (NULL)."""
    return ", ".join("?" * len(values)) or "NULL"
