"""All SQL. One database is shared by the bot, the terminals and the supervisors: a SQLite file, or PostgreSQL."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from onelane.jobs import paths
from onelane.jobs.config.env import DATABASE, database_address
from onelane.jobs.errors import ConfigError, StoreError, UnheardCommit
from onelane.jobs.store.database import Database, keep_waiting
from onelane.jobs.store.hosts import Hosts
from onelane.jobs.store.jobs import Jobs
from onelane.jobs.store.outbox import Outbox
from onelane.jobs.store.records import Changes, Deploys, Freezes, HeldFilesTable, Schedules, Watches
from onelane.jobs.store.sqlite import Sqlite

Result = TypeVar("Result")


class Store:
    """The tables of a home's store, which is made or migrated if need be. A write waits `timeout` for others.

    `host` is the name under which the home has joined a shared database, and is empty on one machine.
    """

    def __init__(self, home: Path, *, timeout: float = 10, database: Database | None = None, joined: str = "") -> None:
        if not joined and paths.joined(home).exists():
            joined = paths.joined(home).read_text()
        self.host, _, self.home_id = joined.strip().partition(" ")
        self.database = database = database or _open(home, timeout)
        self.listening = database.listening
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
        self.held_files = HeldFilesTable(database)
        self.hosts = Hosts(database, self.host, self.home_id)


def has_store(home: Path) -> bool:
    """Whether there is a store to read, so that a look need not make one."""
    return paths.store(home).exists() or paths.joined(home).exists()


def require_joined(home: Path) -> None:
    """Raise if a shared database is named that this home has not joined."""
    if database_address(home) and not paths.joined(home).exists():
        raise ConfigError(
            f"{DATABASE} is set, but this machine has not joined that database, where it can only take locks. "
            f"Set `host` in {paths.config(home)} and run `onelane join`, or unset the variable."
        )


def _open(home: Path, timeout: float) -> Database:
    """Open the database that the home has joined, or else its file. Neither ever stands in for the other."""
    if paths.joined(home).exists():
        if not (address := database_address(home)):
            remedy = f"Add it to {paths.env(home)}."
            raise StoreError(f"This home's store is in PostgreSQL, but {DATABASE} is not set. {remedy}")
        from onelane.jobs.store.postgres import Postgres  # late, as one machine needs no driver

        return Postgres.of_host(address, timeout)
    if paths.joining(home).exists():
        raise StoreError("This home's store is being moved to PostgreSQL. If `onelane join` was cut off, run it again.")
    if not paths.store(home).exists():  # one that does is used until it is moved, so that its jobs can end first
        require_joined(home)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Sqlite.of_home(home, timeout)


def retry_write(
    write: Callable[[], Result], tell: Callable[[str], object], give_up: Callable[[], object] = lambda: False
) -> Result:
    """Call `write` until the store takes it, to wait out a full disk or another program's lock.

    `tell` hears once that it must wait. After a failure `give_up` may raise, or return True to have the error raised.
    """
    with waiting_for_store(tell, give_up) as wait:
        while True:
            try:
                return write()
            except StoreError as error:
                if isinstance(error, UnheardCommit) or not wait(error):
                    raise


@contextmanager
def waiting_for_store(
    tell: Callable[[str], object], give_up: Callable[[], object]
) -> Iterator[Callable[[StoreError], bool]]:
    """In this block a read waits for a lost connection, and so does a commit whose answer is still to be learnt."""
    told = False

    def wait(error: StoreError) -> bool:
        nonlocal told
        if give_up():
            return False
        if not told:
            tell(f"Waiting for the store. {error}")
            told = True
        time.sleep(0.25)
        return True

    outside = keep_waiting.set(wait)
    try:
        yield wait
    finally:
        keep_waiting.reset(outside)
