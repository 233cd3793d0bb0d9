"""The hosts table, which only PostgreSQL has. On one machine it reads as empty, without a query."""

from typing import Any

import msgspec

from onelane.jobs.model import AWAY_AFTER, Heading, Host
from onelane.jobs.store.database import Database

NOW = "extract(epoch FROM clock_timestamp())::float8"
_NESTED = ("names", "queues")
_DERIVED = {"silent_for": f"{NOW} - heard_at", "leads": f"name IN (SELECT host FROM leader WHERE until > {NOW})"}
_COLUMNS = ", ".join(_DERIVED.get(field, field) for field in Host.__struct_fields__)


class Hosts:
    """The table as the host with this name and home sees it. It changes only its own row, but for `remove`."""

    def __init__(self, database: Database, name: str, home: str) -> None:
        self._database = database
        self._name = name
        self._home = home

    def all(self) -> list[Host]:
        rows = self._database.query(f"SELECT {_COLUMNS} FROM hosts ORDER BY name") if self._name else []
        return [_convert(dict(zip(Host.__struct_fields__, row, strict=True))) for row in rows]

    def elsewhere(self, heading: Heading) -> set[str]:
        """The other hosts' projects, tasks or schedules. What is stored about those is theirs to tidy up."""
        return {name for host in self.all() if host.name != self._name for name in host.names.get(heading, ())}

    def forgotten(self) -> bool:
        """Whether this host has been declared gone, so that others may have its projects by now."""
        sql = "SELECT 1 FROM hosts WHERE name = ? AND home = ?"
        return bool(self._name) and not self._database.query(sql, [self._name, self._home])

    def config(self, name: str) -> str | None:
        return next((text for (text,) in self._database.query("SELECT config FROM hosts WHERE name = ?", [name])), None)

    def publish(self, config: str, **columns: object) -> None:
        """Add this host's row, or update it. Call it in the transaction that has looked for clashes."""
        new = f"INSERT INTO hosts (name, home, heard_at) VALUES (?, ?, {NOW}) ON CONFLICT DO NOTHING"
        self._database.write(new, [self._name, self._home])
        self._update({"config": config, **columns})

    def beat(self, machine: str, **columns: object) -> None:
        """Record that this host was heard from, unless a copy of its home is serving on another machine.

        One statement both looks and writes, since a beat can arrive long after it was sent. It takes no write lock.
        """
        ours = f"(machine = ?1 OR serving = 0 OR heard_at < {NOW} - {AWAY_AFTER})"
        self._update({"machine": machine, **columns}, f"heard_at = {NOW}", only_if=ours)

    def note_renumbering(self) -> None:
        """Record that a home has joined whose job numbers were in use here."""
        self._database.write(f"INSERT INTO renumberings VALUES ({NOW})")

    def renumbered_since(self, moment: float) -> bool:
        return bool(self._name and self._database.query("SELECT 1 FROM renumberings WHERE at > ?", [moment]))

    def remove(self, name: str) -> None:
        self._database.write("DELETE FROM hosts WHERE name = ?", [name])

    def _update(self, columns: dict[str, object], *more: str, only_if: str = "TRUE") -> None:
        assignments = ", ".join([*(f"{name} = ?" for name in columns), *more])
        values = [msgspec.json.encode(it).decode() if name in _NESTED else it for name, it in columns.items()]
        sql = f"UPDATE hosts SET {assignments} WHERE name = ? AND home = ? AND {only_if}"
        self._database.query(sql, [*values, self._name, self._home])


def _convert(fields: dict[str, Any]) -> Host:
    fields |= {name: msgspec.json.decode(fields[name]) for name in _NESTED}
    try:
        return msgspec.convert(fields, Host, strict=False)
    except msgspec.ValidationError:  # a newer host may say more about a place
        return msgspec.convert(fields | {"queues": {}}, Host, strict=False)
