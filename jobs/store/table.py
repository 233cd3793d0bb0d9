"""A table whose columns are the fields of a record."""

from collections.abc import Sequence
from sqlite3 import SQLITE_CORRUPT
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from onelane.jobs.store.database import Database

Record = TypeVar("Record", bound=msgspec.Struct)


class Table(Generic[Record]):
    name: ClassVar[str]
    nested: ClassVar[frozenset[str]] = frozenset()  # the columns that hold JSON
    record: type[Record]

    def __init__(self, database: Database) -> None:
        self._database = database
        self._fields = self.record.__struct_fields__
        self._columns = ", ".join(f'"{field}"' for field in self._fields)

    def _select(self, clause: str, *values: object) -> list[Record]:
        rows = self._database.query(f"SELECT {self._columns} FROM {self.name} {clause}", values)
        try:
            return [self._decode(row) for row in rows]
        except msgspec.DecodeError as error:
            raise self._database.explain(SQLITE_CORRUPT, f"a row of {self.name} cannot be read: {error}") from error

    def _first(self, clause: str, *values: object) -> Record | None:
        return next(iter(self._select(f"{clause} LIMIT 1", *values)), None)

    def _put(self, record: Record) -> int:
        """Store a record, replacing the one with its key, and return its row's ID. An `id` of 0 takes the next free."""
        fields = msgspec.structs.asdict(record)
        if fields.get("id") == 0:
            fields["id"] = None
        sql = f"INSERT OR REPLACE INTO {self.name} ({self._columns}) VALUES ({slots(self._fields)}) RETURNING rowid"
        with self._database.transaction():
            return int(self._database.query(sql, self._encode(fields))[0][0])

    def _update(self, where: str, *values: object, **changes: object) -> bool:
        assignments = ", ".join(f'"{field}" = ?' for field in changes)
        sql = f"UPDATE {self.name} SET {assignments} WHERE {where}"
        return self._database.write(sql, [*self._encode(changes), *values]) > 0

    def _encode(self, fields: dict[str, Any]) -> list[object]:
        return [
            msgspec.json.encode(value).decode() if field in self.nested and value is not None else value
            for field, value in fields.items()
        ]

    def _decode(self, row: Sequence[Any]) -> Record:
        fields = {
            field: msgspec.json.decode(value) if field in self.nested and value is not None else value
            for field, value in zip(self._fields, row, strict=True)
        }
        return self._convert(fields)

    def _convert(self, fields: dict[str, Any]) -> Record:
        return msgspec.convert(fields, self.record, strict=False)


def slots(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
