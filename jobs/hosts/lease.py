"""The lease that says which host talks to Slack: one row, timed by the database's clock.

It guards no lock and no job. If two hosts ever both believed that they led, a message could be posted twice.
"""

import os

from onelane.jobs.store import Store
from onelane.jobs.store.hosts import NOW

LASTS = 6  # seconds

# Slack allows an app ten connections, so no more lapses than that can matter.
_TAKE = f"""UPDATE leader SET host = ?1, holder = ?2, until = {NOW} + {LASTS},
        lapses = CASE WHEN holder IN (?2, '') THEN lapses ELSE (until || lapses)[1:10] END
    WHERE holder = ?2 OR until < {NOW} RETURNING lapses"""


class Lease:
    """This process's claim. Neither statement waits for the write lock, and each is safe to repeat."""

    def __init__(self, store: Store) -> None:
        self.lapses: list[float] = []  # when recent leaders lost it without giving it up
        self._store = store
        self._holder = os.urandom(8).hex()

    def take(self) -> bool:
        """Take the lease or renew it, unless another process has it."""
        if rows := self._store.database.query(_TAKE, [self._store.host, self._holder]):
            self.lapses = rows[0][0]
        return bool(rows)

    def give_up(self) -> None:
        self._store.database.query("UPDATE leader SET holder = '', until = 0 WHERE holder = ?", [self._holder])
