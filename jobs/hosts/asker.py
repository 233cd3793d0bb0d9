"""Take a lock that another host keeps: wait in its queue by way of the places table, and hold it with a ticket here.

That ticket has the place's ID, and is made before the offer is taken. Programs inherit it as they do any other, so a
place whose ticket is dead has no work left. A *stub*, a file named after the place, lets a later process find that out.
"""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path

from onelane.jobs import paths
from onelane.jobs.config.values import is_name
from onelane.jobs.errors import EXPECTED, StoreError
from onelane.jobs.hosts import keeps
from onelane.jobs.model import Freeze, Job, Refusal
from onelane.jobs.store import Store
from onelane.jobs.store.database import Database
from onelane.jobs.store.places import Places
from onelane.jobs.waiting import Wakeup
from onelane.locking import syscalls
from onelane.locking.directory import id_of, is_alive, list_tickets, stem_of
from onelane.locking.errors import LockError, from_os_error
from onelane.locking.ticket import Place, Ticket

_BEAT_EVERY = 2
_FIRST_LOOK, _LOOK_EVERY = 0.02, 1.0  # for who is in the way, and for an offer whose notification was lost
_KEEPER_ANSWERS_WITHIN = 3


class Asker:
    """One process's dealings with other hosts' locks. `host` is empty on a guest."""

    def __init__(self, home: Path, database: Database, address: str, host: str = "") -> None:
        self.places = Places(database)
        self.directory = paths.locks(home)
        self.host, self.machine = host, host or socket.gethostname().partition(".")[0]
        self.stubs = paths.stubs(home) / blake2b(address.encode(), digest_size=8).hexdigest()  # a guest may use several
        self.tickets: dict[str, RemoteTicket] = {}  # by the ID of the place
        self.on_evicted: Callable[[RemoteTicket], object] = lambda _: None
        self._database = database
        self._stack = ExitStack()
        self._listening = False
        self._closed = threading.Event()
        with _without_signals():
            threading.Thread(target=self._keep_tending, name="places", daemon=True).start()

    def join(self, key: str, label: str, job: int | None = None) -> "RemoteTicket":
        """Go to the back of a lock's queue. It raises if no host keeps the lock, or the database does not answer."""
        if not self._listening:
            self._listening = True
            with _without_signals():
                self._stack.enter_context(self._database.hearing("offers", self._hear))
        ticket = RemoteTicket(self, key, label, job)
        try:
            ticket.ask()
        except BaseException:
            ticket.hand_over()  # its stub stays, in case the row was made
            raise
        return ticket

    def tend(self) -> None:
        """Be heard for each of this home's places that has work, and leave each that has lost its process."""
        for stub in self.stubs.glob("*"):
            with suppress(FileNotFoundError), stub.open("rb") as file:
                ownerless = syscalls.try_flock(file.fileno())  # first, since only its owner can make it a ticket
                place = Place(file.read().decode(errors="replace"), stub.name)
                tickets = list_tickets(stem_of(self.directory, place.key))
                if any(id_of(path) == place.id and is_alive(path) for path in tickets):
                    if self.places.ask(place, "hold").state == "evicted" and (own := self.tickets.get(place.id)):
                        self.on_evicted(own)
                elif ownerless:
                    self.places.leave(place.id)
                    stub.unlink()

    def close(self) -> None:
        self._closed.set()
        self._stack.close()

    def _keep_tending(self) -> None:
        while not self._closed.is_set():
            with suppress(*EXPECTED):
                self.tend()
            self._closed.wait(_BEAT_EVERY)
        self._database.close()

    def _hear(self, place: str) -> None:
        """Wake the ticket that has an offer. With no ID, offers may have been missed."""
        for ticket in self.tickets.copy().values():
            if place in ("", ticket.id):
                ticket.wake(offered=bool(place))


class RemoteTicket(Ticket):
    """A place in another host's queue. It is on this machine's disk only from its offer on."""

    def __init__(self, asker: Asker, key: str, label: str, job: int | None) -> None:
        super().__init__(asker.directory, key, label=label, job=job)
        self.taken = False  # the database has it as the holder
        self.left = False  # and has heard that it is no longer
        self.freezes: list[Freeze] = []  # as they were when it was taken
        self._asker = asker
        self._label, self._job = label, job
        self._stub: int | None = None
        self._offered = False
        self._blocker: Place | None = None
        self._keeper = ""
        self._asked_at, self._pause = time.time(), _FIRST_LOOK
        self._wakeup = Wakeup()

    def holds(self) -> bool:
        if self._ended:
            return super().holds()
        if not self.taken and (syscalls.is_readable(self._wakeup.fileno()) or time.monotonic() >= self.probe_at):
            with suppress(StoreError):  # the place is kept for a while, and after that it joins again
                self.ask()
        return self.taken

    @property
    def wake_pipe(self) -> int | None:
        return self._wakeup.fileno()

    def holder(self) -> Place | None:
        """Who is in the way. None until the keeper has answered, or has had the time to."""
        if self._descriptors and (first := super().holder()) and first.id != self.id:
            return first
        if self._blocker or time.time() < self._asked_at + _KEEPER_ANSWERS_WITHIN:
            return self._blocker
        label = f"its keeper, {self._keeper}, which does not answer"
        return Place(self.key, "", label=label, since=self._asked_at, holding=True)

    def wake(self, *, offered: bool) -> None:
        if offered:
            self._offered = True
        self._wakeup.set()

    def ask(self) -> None:
        """Join the queue or be heard in it, and take the lock if it is on offer."""
        self._wakeup.clear()
        try:
            while self._ask_once():
                pass
        finally:
            self.probe_at, self._pause = time.monotonic() + self._pause, min(2 * self._pause, _LOOK_EVERY)

    def step_aside(self) -> None:
        super().step_aside()
        self._leave()

    def release(self) -> None:
        """Leave. If the database does not hear of it, `Asker.tend` tells it later, in this process or another."""
        try:
            super().release()
        finally:
            self._leave()
            self.hand_over()

    def hand_over(self) -> None:
        super().hand_over()
        self._close_stub()
        self._wakeup.close()

    def _ask_once(self) -> bool:
        """Return whether there is more to ask at once."""
        asker = self._asker
        while self._stub is None:
            self._make_stub()
        offered = self._offered
        # An evicted holder may still be at work on this very machine, so the ticket here must hold too.
        take = offered and super().holds()
        place = Place(self.key, self.id, label=self._label, job=self._job)
        answer = asker.places.ask(place, "take" if take else "wait", asker.machine, asker.host)
        self._keeper, self._blocker = answer.keeper or self._keeper, answer.blocker
        self.taken, self.freezes = answer.state == "held" and take, answer.freezes
        match answer.state:
            case "unkept":
                self.release()
                kept = f"The hosts keep: {answer.detail}." if answer.detail else ""
                reason = f'No host keeps a lock "{self.key}". {keeps.remedy(self.key)} {kept}'
                raise LockError(self.key, reason.strip(), code="unknown_key")
            case "offered" | "held":
                self._offered = True
                return not offered
            case "waiting":
                if offered:  # a restore has undone the offer
                    self._offered = False
                    super().step_aside()
                return False
        self.step_aside()  # it was silent for too long, or the lock has moved
        return True

    def _make_stub(self) -> None:
        """Begin a new place. If `tend` finds its stub before that is locked, there is none afterwards."""
        self.id, self._offered, self._holding = os.urandom(8).hex(), False, False
        try:
            self._stub = syscalls.create(str(self._asker.stubs / self.id))
            if syscalls.try_flock(self._stub) and os.fstat(self._stub).st_nlink:
                os.write(self._stub, self.key.encode(errors="replace"))
                self._asker.tickets[self.id] = self
            else:
                self._close_stub()
        except OSError as error:
            self._close_stub()
            raise from_os_error(self.key, str(self._asker.stubs), error) from error

    def _leave(self) -> None:
        if self._stub is not None:
            try:
                with suppress(StoreError):
                    self._asker.places.leave(self.id)
                    self.left = self.taken
                    syscalls.unlink(str(self._asker.stubs / self.id))
            finally:
                self._close_stub()

    def _close_stub(self) -> None:
        self._asker.tickets.pop(self.id, None)
        stub, self._stub = self._stub, None
        if stub is not None:
            os.close(stub)


def joiner(home: Path, store: Store) -> Callable[[str, Job], Ticket | None]:
    """Return the function by which a host's jobs join the locks that other hosts keep. It gives None for its own."""
    asker = Asker(home, store.database, store.home_id, store.host)

    def join(key: str, job: Job) -> Ticket | None:
        if key in job.plan.projects or not is_name(key):
            return None  # its own project, its change or a shared holding
        hosts = store.hosts.all()
        if keeper := keeps.keeping(key, hosts):
            return None if keeper == store.host else asker.join(key, job.label, job.id)
        if set(keeps.using(key, hosts)) - {store.host} or asker.places.holder(key):  # its keeper was forgotten
            raise Refusal(f'Other machines take the lock "{key}" too, and no host keeps it. {keeps.remedy(key)}')
        return None

    return join


@contextmanager
def _without_signals() -> Iterator[None]:
    """Threads that start in this block get no signal, so the main thread alone decides when one may arrive."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
