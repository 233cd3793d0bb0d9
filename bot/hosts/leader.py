"""Talk to Slack only while this host has the lease. Every host with Slack's tokens keeps asking for it."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from onelane.bot.config import LiveConfig, StaleConfig
from onelane.bot.hosts.merged import MergedConfig
from onelane.bot.hosts.presence import Presence
from onelane.jobs.errors import ConfigError, StoreError
from onelane.jobs.hosts.lease import LASTS, Lease
from onelane.jobs.hosts.published import too_old
from onelane.jobs.run import host
from onelane.jobs.store import Store

logger = logging.getLogger(__name__)

_ASK_EVERY = 0.5
_RENEW_EVERY = 1
_TRUSTED_FOR = LASTS - 2  # the rest is for leaving Slack
_CONNECTS_WITHIN = 15
_STANDS_BACK_FOR = 2  # after giving the lease up, so that another host gets it


class _Deadline(NamedTuple):
    """A moment by two clocks, since the monotonic one stops while a machine sleeps, and the other can be set back."""

    monotonic: float = -math.inf
    wall: float = -math.inf

    @property
    def left(self) -> float:
        return min(self.monotonic - time.monotonic(), self.wall - time.time())


class Term:
    """One unbroken holding of the lease."""

    def __init__(self, config: MergedConfig) -> None:
        self.config = config
        self.lapses: list[float] = []  # Slack may still count a connection for each leader that vanished
        self.deadline = _Deadline()

    def lasts(self) -> bool:
        """Whether no other host can be leading. A process that was frozen must ask this before anything else."""
        return self.deadline.left > 0


Talk = Callable[[Term], Coroutine[None, None, None]]


class Leader:
    def __init__(self, live: LiveConfig, store: Store, presence: Presence, warn: Callable[[str], None]) -> None:
        self._live = live
        self._store = store
        self._presence = presence
        self._warn = warn
        self._config = MergedConfig(live, store)
        self._lease = Lease(store)
        # One thread of its own: nothing can delay a renewal, and none can overtake the giving up.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="lease")

    async def run(self, talk: Talk) -> None:
        """Run `talk` during each term, until cancelled. A token that Slack refuses only ends this host's leading."""
        while True:
            term = Term(self._config)
            try:
                if not self._unfit() and await self._renew(term):
                    await self._lead(term, talk)
                    await asyncio.sleep(_STANDS_BACK_FOR)
            except* StoreError:  # the beat has logged it
                pass
            except* ConfigError as refused:
                self._presence.leave_slack()
                text = f"{self._store.host} cannot answer in Slack, and only runs its own jobs. {refused.exceptions[0]}"
                await asyncio.to_thread(self._warn, text)
                await asyncio.Event().wait()
            await asyncio.sleep(_ASK_EVERY)

    async def _lead(self, term: Term, talk: Talk) -> None:
        logger.info("This host now answers in Slack.")
        talking = asyncio.create_task(talk(term))
        try:
            with self._store.listening("hosts", self._config.look):
                logger.warning("This host leaves Slack to the others. %s", await self._hold(term, talking))
        finally:
            talking.cancel()
            await asyncio.wait([talking])
            term.deadline = _Deadline()
            with suppress(StoreError):  # it runs out by itself
                await asyncio.wrap_future(self._thread.submit(self._lease.give_up))

    async def _hold(self, term: Term, talking: asyncio.Task[None]) -> str:
        """Keep renewing the lease, and return why that has to end."""
        connected_at = time.monotonic()
        while True:
            await asyncio.wait([talking], timeout=min(_RENEW_EVERY, term.deadline.left))
            if talking.done():
                talking.result()
            if not term.lasts():
                return "It could not renew its lease in time."
            if host.connected(self._live.home):
                connected_at = time.monotonic()
            if reason := self._unfit(cut_off=time.monotonic() > connected_at + _CONNECTS_WITHIN):
                return reason
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(term.deadline.left):
                    if not await self._renew(term):
                        term.deadline = _Deadline()
                        return "Another host has the lease."

    async def _renew(self, term: Term) -> bool:
        def take() -> bool:
            if taken := self._lease.take():
                self._config.look()
            return taken

        deadline = _Deadline(time.monotonic() + _TRUSTED_FOR, time.time() + _TRUSTED_FOR)  # from before the asking
        if taken := await asyncio.wrap_future(self._thread.submit(take)):
            term.deadline, term.lapses = deadline, self._lease.lapses
        return taken

    def _unfit(self, *, cut_off: bool = False) -> str | None:
        """Why this host should not lead. Unless it is too old, it still does so if no other could do better."""
        name, hosts = self._store.host, self._presence.hosts
        if outdated := too_old(name, hosts):
            return outdated
        others = (each for each in hosts if each.name != name and each.slack and not each.away and not each.fault)
        if not (cut_off or isinstance(self._live.config, StaleConfig)):
            return None
        if all(too_old(each.name, hosts) for each in others):
            return None
        return "It cannot reach Slack." if cut_off else "Its configuration does not load."
