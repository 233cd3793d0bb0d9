"""The changes table: agents' work, and how it is tied to cards and threads."""

import time

from onelane.jobs.model.change import Change, ChangeState
from onelane.jobs.store.table import Table, slots


class Changes(Table[Change]):
    name = "changes"
    record = Change

    def put(self, change: Change) -> None:
        self._put(change)

    def __getitem__(self, number: int) -> Change:
        """A change that is known to exist. None is ever deleted."""
        (change,) = self._select("WHERE id = ?", number)
        return change

    def in_state(self, *states: ChangeState) -> list[Change]:
        return self._select(f"WHERE state IN ({slots(states)}) ORDER BY id", *states)

    def in_thread(self, channel: str, thread: str) -> Change | None:
        """The change that an agent was last set to work on in this thread."""
        clause = """WHERE id = (
            SELECT change FROM jobs JOIN messages ON messages.job = jobs.id
            WHERE change IS NOT NULL AND verb IN ('ask', 'revise') AND json_extract(address, '$.channel') = ?
                AND coalesce(json_extract(address, '$.thread'), ts) = ?
            ORDER BY jobs.id DESC LIMIT 1)"""
        return self._first(clause, channel, thread)

    def note(self, number: int, **changes: object) -> None:
        self._update("id = ?", number, touched_at=time.time(), **changes)

    def supersede(self, number: int, **changes: object) -> None:
        """Note a newer diff or an ending, and have the cards since the last diff drawn again without their buttons."""
        # A card that went out by a response URL cannot be updated, and would be posted a second time.
        redraw = """UPDATE messages SET revision = revision + 1, settled = 0 WHERE (ts NOT NULL OR NOT settled)
                    AND job IN (SELECT id FROM jobs WHERE change = ? AND id >= ? AND ended_at NOT NULL)"""
        with self._database.transaction():
            self._database.write(redraw, [number, self[number].shown_by or 0])
            self.note(number, **changes)
