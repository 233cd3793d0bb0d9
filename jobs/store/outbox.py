"""The messages table: what is to be sent or drawn again. Its keys also show which deliveries were seen before."""

import time
from typing import Any

from onelane.jobs.model import Address, Message
from onelane.jobs.store.database import SqlTable

REDRAW = "UPDATE messages SET revision = revision + 1, settled = 0"
# A card that went out by a response URL has no `ts`, and would be posted twice. One that is on its way has none yet.
UPDATABLE = "(ts IS NOT NULL OR settled = 0)"


class Outbox(SqlTable[Message]):
    name = "messages"
    record = Message
    nested = frozenset({"address", "spent"})

    def add(self, key: str, topic: str, address: Address, **rest: Any) -> None:
        """Add a message, unless there has been one with this key."""
        with self._database.transaction():
            if not self.find(key):
                self.put(Message(id=0, key=key, topic=topic, address=address, created_at=time.time(), **rest))

    def find(self, key: str) -> Message | None:
        return self._first("WHERE key = ?", key)

    def card(self, job: int) -> Message | None:
        """A job's first card."""
        return self._first("WHERE job = ? ORDER BY id", job)

    def pending(self) -> dict[int, int]:
        """The revision of each message that is not settled, by ID, oldest first."""
        return dict(self._database.query("SELECT id, revision FROM messages WHERE settled = 0 ORDER BY id"))

    def save_sent(self, message: Message) -> None:
        """Record where and how a message was sent. One that `redraw` has met meanwhile stays pending."""
        with self._database.transaction():
            self._update("id = ?", message.id, address=message.address, ts=message.ts, phase=message.phase)
            self._update("id = ? AND revision = ?", message.id, message.revision, settled=message.settled)

    def redraw(self, message: Message) -> None:
        self._update("id = ?", message.id, revision=message.revision + 1, settled=False)

    def spend(self, message: Message, row: str, address: Address) -> None:
        """Have a message drawn again, at this address, without a row of buttons that has been used."""
        with self._database.transaction():
            self._update("id = ?", message.id, spent=(*message.spent, row), address=address)
            self.redraw(message)

    def drop_news(self, before: float) -> None:
        """Give up old messages that were never sent, and answer nobody."""
        unasked = "json_extract(address, '$.user') IS NULL"
        self._update(f"settled = 0 AND phase IS NULL AND {unasked} AND created_at < ?", before, settled=True)

    def remove_old(self, before: float) -> None:
        """Delete old answers. Cards stay, since their threads can be used at any time."""
        self._database.write("DELETE FROM messages WHERE settled = 1 AND job IS NULL AND created_at < ?", [before])
