"""What `onelane lock` does about a lock that another machine keeps. It needs the database, so it is imported late."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from onelane.jobs import paths
from onelane.jobs.config.env import database_address
from onelane.jobs.errors import EXPECTED, StoreError
from onelane.jobs.hosts.asker import Asker, RemoteTicket
from onelane.jobs.hosts.keeps import note_keepers, warnings
from onelane.jobs.store import Store, retry_write
from onelane.jobs.waiting import catch_signals
from onelane.locking.ticket import Ticket

_KEEP_TRYING_TO_LEAVE = 600


def learn_keepers(home: Path) -> None:
    """Bring a host's note of keepers up to date. If the database does not answer, the last one stands."""
    with suppress(*EXPECTED), closing(Store(home, timeout=1)) as store:
        note_keepers(home, store.host, store.hosts.all())


@contextmanager
def holding(
    home: Path, key: str, label: str, wait: Callable[[Ticket], None], say: Callable[[str], None]
) -> Iterator[Ticket]:
    """Join the keeper's queue, `wait`, and hold the lock during this block. Its work must have ended when that does."""
    stopping = threading.Lock()  # the place is not left while an eviction is still stopping the program's children

    def stop_work(ticket: RemoteTicket) -> None:
        import psutil

        from onelane.jobs.process import kill

        with stopping:
            family = kill.Family(ticket.id, members=psutil.Process().children())
            if work := family.find():
                say(f"{label} was evicted from {key}, so it is being stopped.")
                kill.stop(work, family.find, report=say)

    with closing(_asker(home)) as asker, ExitStack() as stack:
        asker.on_evicted = stop_work
        ticket = asker.join(key, label)
        stack.callback(_leave, ticket, asker, say)
        stack.callback(stopping.acquire)
        wait(ticket)
        for sentence in warnings(ticket.freezes, time.time()):
            say(sentence)
        yield ticket


def _asker(home: Path) -> Asker:
    if paths.joined(home).exists():
        store = Store(home)
        return Asker(home, store.database, store.home_id, store.host)
    from onelane.jobs.store.postgres import Postgres  # late, as it raises if the driver is missing

    database = Postgres(database_address(home) or "")
    return Asker(home, database, database.address.name)


def _leave(ticket: RemoteTicket, asker: Asker, say: Callable[[str], None]) -> None:
    """Wait for the database to hear that the lock is free, since a CI runner has no later command to tell it."""
    ticket.release()
    if not ticket.taken or ticket.left:
        return
    caught = catch_signals()
    deadline = time.monotonic() + _KEEP_TRYING_TO_LEAVE
    try:
        retry_write(
            lambda: asker.places.leave(ticket.id),
            lambda line: say(f"{ticket.key} is not free yet. {line}"),
            lambda: caught or time.monotonic() > deadline,
        )
    except StoreError:
        say(f"{ticket.key} stays held until the next `onelane lock` on this machine, or `onelane evict {ticket.key}`.")
