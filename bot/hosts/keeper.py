"""`serve` as the keeper of its locks: stand in their queues for other machines, and offer each its turn.

The file queue stays the truth. A proxy goes only when its row says `left`: never for its age, or for a missing row.
"""

import logging
import select
import threading
import time
from collections.abc import Callable, Sequence

from onelane.bot.reply import Reply, Text, buttons
from onelane.bot.topics import LockWait, announce, enqueue
from onelane.jobs import paths
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import LogOnce
from onelane.jobs.hosts.keeps import note_keepers, warnings, write_note
from onelane.jobs.model import Address, Blocker, Command, Host, Offer
from onelane.jobs.store import Store
from onelane.jobs.store.places import Places, Row
from onelane.jobs.text import span
from onelane.jobs.waiting import Wakeup
from onelane.locking.directory import holder
from onelane.locking.proxy import ProxyTicket
from onelane.locking.ticket import Place

logger = logging.getLogger(__name__)

DROP_AFTER = 30  # seconds of silence from an asker that has begun nothing
SILENT_AFTER = 60  # seconds of silence from a holder, after which people are told
_POLL_EVERY = 0.25
_REVIEW_EVERY = 1
_ROWS_LAST = 7 * 86400  # once left. A holder that returns from its eviction learns of it by its row.


class Keeper:
    def __init__(self, store: Store, config: Callable[[], Config], hosts: Callable[[], Sequence[Host]]) -> None:
        self.connected_since = time.monotonic()  # nobody's silence counts while the database may have been down
        self._store, self._places = store, Places(store.database)
        self._config, self._hosts = config, hosts
        self._home = config().home
        # Each key's are in the order of its queue.
        self._proxies = {proxy.id: proxy for proxy in ProxyTicket.left_in(paths.locks(self._home))}
        self._review_at = self._clear_at = 0.0
        self._told: set[str] = set()
        self._wakeup = Wakeup()
        self._stopping = threading.Event()
        self._write_notes()

    def run(self) -> None:
        """Tick until `stop`. The proxies stay for the next start."""
        log_once = LogOnce()
        with self._store.listening("places", self._wakeup.set, about=self._store.host):
            while not self._stopping.is_set():
                self._wakeup.clear()
                try:
                    self._sleep(self.tick())
                    log_once.reset()
                except Exception as error:
                    log_once.exception("Other machines cannot take this host's locks for now.", error)
                    self._stopping.wait(_POLL_EVERY)
                    self.connected_since = time.monotonic()

    def stop(self) -> None:
        self._stopping.set()
        self._wakeup.set()

    def tick(self) -> list[ProxyTicket]:
        """Bring proxies and rows into line. Return the proxies that are next, behind a ticket of this machine."""
        rows = {row.id: row for row in self._places.kept_by(self._store.host, [*self._proxies])}
        for row in rows.values():
            if (proxy := self._proxies.get(row.id)) and row.state == "left":
                self._free(proxy, row)
            elif proxy and row.state == "held":
                proxy.note_taken()
        blocked = self._offer(rows)  # before a new proxy has this thread wait for the disk
        if new := [row for row in rows.values() if row.state != "left" and row.id not in self._proxies]:
            for row in new:
                place = Place(row.key, row.id, label=row.label, job=row.job)
                self._proxies[row.id] = ProxyTicket.create(paths.locks(self._home), place)
            blocked = self._offer(rows)
            for row in new:
                self._report_wait(row)
        if time.monotonic() >= self._review_at:
            self._review(rows)
        return blocked

    def _free(self, proxy: ProxyTicket, row: Row) -> None:
        if row.evicted_by:
            news = f"{row.evicted_by} confirmed that {row.label or proxy.label} has stopped, and freed {proxy.key}."
            self._tell(f"evicted:{proxy.id}", proxy.key, Reply(news))
        self._told.discard(f"silent:{proxy.id}")
        self._proxies.pop(proxy.id).release()

    def _offer(self, rows: dict[str, Row]) -> list[ProxyTicket]:
        """Offer each lock whose first proxy holds, and say who is next. Return the first proxies that do not hold."""
        queues: dict[str, list[ProxyTicket]] = {}
        for proxy in self._proxies.values():
            queues.setdefault(proxy.key, []).append(proxy)
        blocked = []
        for first, *behind in (proxies for proxies in queues.values() if proxies[0].intact()):
            if not first.holds():
                blocked.append(first)
                continue
            if (row := rows.get(first.id)) and row.state == "waiting":
                self._places.offer(row.id)
                rows[row.id] = row._replace(state="offered")
            if behind and (row := rows.get(behind[0].id)) and not row.next_after and behind[0].is_next_after(first):
                self._places.offer_after(row.id, first.id)
                rows[row.id] = row._replace(next_after=first.id)
        return blocked

    def _note_blocker(self, row: Row) -> Place | None:
        """Tell those who wait for a row's lock who has it, unless that is this row."""
        if not (first := holder(paths.locks(self._home), row.key)) or first.id == row.id:
            return None
        self._places.set_blocker(row.key, first._replace(pid=0))  # the number would mean nothing there
        return first

    def _report_wait(self, row: Row) -> None:
        """Post the lock-held warning for a new place, unless a job's card does that."""
        first, config = self._note_blocker(row), self._config()
        if first and row.job is None and row.key in config.projects and (channel := config.channel_for(row.key)):
            topic = LockWait(row.id, row.label, Blocker(row.key, first.label, first.since, first.job))
            enqueue(self._store, f"ticket:{row.id}", topic, Address(channel=channel))

    def _review(self, rows: dict[str, Row]) -> None:
        """What is done by the clock: see to those who are silent, and keep this host's notes up to date."""
        now = time.monotonic()
        if self._review_at and now > self._review_at + DROP_AFTER / 2:  # this machine was asleep
            self.connected_since = now
        self._review_at = now + _REVIEW_EVERY
        connected_for = now - self.connected_since
        for proxy in [*self._proxies.values()]:
            if not proxy.intact():  # somebody has emptied the folder, so the next tick makes another
                self._proxies.pop(proxy.id).release()
            elif not (row := rows.get(proxy.id)):
                if connected_for > SILENT_AFTER:
                    self._report_silence(proxy, proxy.label, "is no longer in the database")
            elif row.state != "held" and not proxy.taken:
                if min(row.silent_for, connected_for) > DROP_AFTER:
                    self._places.drop(row.id, DROP_AFTER)
            elif row.silent_for < SILENT_AFTER:
                proxy.relabel(row.label)
            elif connected_for > DROP_AFTER:
                silence = span(row.silent_for // 60 * 60)
                proxy.relabel(f"{row.label}, not heard from for {silence}")
                self._report_silence(proxy, row.label, f"has not been heard from for {silence}", row.job)
        for row in {row.key: row for row in rows.values() if row.state == "waiting"}.values():
            self._note_blocker(row)
        self._write_notes()
        if now >= self._clear_at:
            self._places.remove_old(_ROWS_LAST)
            self._clear_at = now + 3600

    def _report_silence(self, proxy: ProxyTicket, label: str, what: str, job: int | None = None) -> None:
        if (identity := f"silent:{proxy.id}") in self._told or not (proxy.taken or proxy.holds()):
            return
        headline = f"⚠️ {label} holds {proxy.key}, and has gone silent: it {what}."
        kept = "It may still be working, so it keeps the lock."
        if job:
            advice = Text(f"{kept} Bring its host back or, if that is gone for good, run `onelane hosts forget`.")
            reply = Reply(headline, (advice,))
        else:
            evict = buttons(Offer(f"Evict from {proxy.key}", Command("evict", name=proxy.key)))
            reply = Reply(headline, (Text(f"{kept} Evict it once you have made sure that it has stopped."), *evict))
        self._tell(identity, proxy.key, reply)
        self._told.add(identity)

    def _tell(self, identity: str, key: str, reply: Reply) -> None:
        logger.warning("%s", reply.headline)
        announce(self._store, identity, reply, self._config().channel_for(key))

    def _write_notes(self) -> None:
        """Write down all that `onelane lock` would otherwise ask the database."""
        note_keepers(self._home, self._store.host, self._hosts())
        frozen: dict[str, list[str]] = {}
        for freeze in self._store.freezes.all():
            frozen.setdefault(freeze.project, []).extend(warnings([freeze], time.time()))
        write_note(paths.frozen(self._home), frozen)

    def _sleep(self, blocked: list[ProxyTicket]) -> None:
        poller = select.poll()
        for descriptor in (self._wakeup.fileno(), *(proxy.wake_pipe for proxy in blocked)):
            if descriptor is not None:
                poller.register(descriptor, select.POLLIN)
        longest = _POLL_EVERY if self._proxies else _REVIEW_EVERY
        poller.poll(1000 * max(0, min([longest, *(proxy.probe_at - time.monotonic() for proxy in blocked)])))
