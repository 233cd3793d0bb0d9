"""All SQL. One SQLite file is shared by the bot, the terminals and the supervisors."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from onelane.jobs import paths
from onelane.jobs.errors import StoreError
from onelane.jobs.store.database import Database
from onelane.jobs.store.jobs import Jobs
from onelane.jobs.store.outbox import Outbox
from onelane.jobs.store.records import Changes, Deploys, Freezes, Schedules, Watches
from onelane.jobs.store.schema import MIGRATIONS

Result = TypeVar("Result")


class Store:
    """The tables of a home's store, which is made or migrated if need be. A write waits `timeout` for others."""

    def __init__(self, home: Path, *, timeout: float = 10) -> None:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = Database(paths.store(home), timeout)
        self.transaction = database.transaction
        self.check_in_place = database.check_in_place
        self.close = database.close
        self.jobs = Jobs(database)
        self.messages = Outbox(database)
        self.deploys = Deploys(database)
        self.freezes = Freezes(database)
        self.schedules = Schedules(database)
        self.watches = Watches(database)
        self.changes = Changes(database)

        # Logs are looked for first: another process may create the store, and a job's log, between the two looks.
        had_jobs = any(paths.logs(home).glob("*.log"))
        if not database.path.exists() or database.version == 0:
            if had_jobs:
                raise StoreError(
                    f"The store {database.path} is missing or empty, but jobs have run here. Restore it from a backup, "
                    "or move the logs folder aside to start afresh."
                )
            database.path.touch(mode=0o600)
        if database.version < len(MIGRATIONS):
            database.migrate()


def retry_write(
    write: Callable[[], Result], tell: Callable[[str], object], give_up: Callable[[], object] = lambda: False
) -> Result:
    """Call `write` until the store takes it, to wait out a full disk or another program's lock.

    `tell` hears once that it must wait. After a failure `give_up` may raise, or return True to have the error raised.
    """
    told = False
    while True:
        try:
            return write()
        except StoreError as error:
            if give_up():
                raise
            if not told:
                tell(f"Waiting for the store. {error}")
                told = True
        time.sleep(0.25)
