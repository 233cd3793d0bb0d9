"""The reads table: a request for one host about its own disk, and its answer. A row lasts until that is picked up.

No statement waits for the write lock, so a long log holds up no command. Each is safe to repeat.
"""

import os
import time

from onelane.jobs.errors import HostAway, ReadFailed
from onelane.jobs.store import Store
from onelane.jobs.store.hosts import NOW
from onelane.jobs.text import span

_SILENT_FOR = 5  # seconds without a beat, after which nobody waits for a host's answer
_LONGEST = 90  # a host that beats may be waiting for a slow remote
_HEARD = f"serving = 1 AND heard_at > {NOW} - {_SILENT_FOR}"


def ask(store: Store, host: str, request: str) -> str:
    """Send a request, and return its ID. Inside a transaction the host would never see it."""
    key = os.urandom(12).hex()
    sql = f"INSERT INTO reads SELECT ?, name, ?, {NOW} FROM hosts WHERE name = ? AND {_HEARD} ON CONFLICT DO NOTHING"
    store.database.query(sql, [key, request, host])
    return key


def await_answer(store: Store, host: str, key: str) -> str:
    sql = f"SELECT answer, id IS NOT NULL AND {_HEARD} FROM hosts LEFT JOIN reads ON id = ? WHERE name = ?"
    started = time.monotonic()
    while (waited := time.monotonic() - started) < _LONGEST:
        if not (rows := store.database.query(sql, [key, host])):
            raise ReadFailed(f"That was on the host {host}, which is gone for good.")
        answer, expected = rows[0]
        if answer is not None:
            store.database.query("DELETE FROM reads WHERE id = ?", [key])
            return str(answer)
        if not expected:
            raise HostAway(f"That is on the host {host}, which is away.")
        time.sleep(min(0.002 + waited / 4, 0.1))
    raise ReadFailed(f"The host {host} has not answered in {span(_LONGEST)}. Its log may say why.")


def unanswered(store: Store) -> dict[str, str]:
    """The requests for this host, by ID. Rows whose asker has given up are dropped on the way."""
    sql = f"""WITH dropped AS (DELETE FROM reads WHERE asked_at < {NOW} - {2 * _LONGEST})
              SELECT id, request FROM reads WHERE host = ? AND answer IS NULL ORDER BY asked_at"""
    return dict(store.database.query(sql, [store.host]))


def answer(store: Store, key: str, text: str) -> None:
    store.database.query("UPDATE reads SET answer = ? WHERE id = ?", [text, key])
