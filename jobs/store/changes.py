"""The changes table: agents' work."""

from onelane.jobs.model.change import Change
from onelane.jobs.store.table import Table


class Changes(Table[Change]):
    name = "changes"
    record = Change

    def put(self, change: Change) -> None:
        self._put(change)

    def get(self, number: int) -> Change | None:
        return self._first("WHERE id = ?", number)

    def in_state(self, state: str) -> list[Change]:
        return self._select("WHERE state = ? ORDER BY id", state)
