"""`serve` as one of several hosts: publish its configuration, beat each second, and notice who is away."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from onelane.bot.config import LiveConfig, StaleConfig
from onelane.bot.handlers.freezes import follow_renames
from onelane.bot.hosts.answering import keep_answering
from onelane.bot.hosts.replan import replan
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError, LogOnce, StoreError
from onelane.jobs.hosts import published
from onelane.jobs.hosts.absent import skip_overdue
from onelane.jobs.model import AWAY_AFTER, FORMAT, Host, Job
from onelane.jobs.run.host import lock_queues
from onelane.jobs.store import Store

logger = logging.getLogger(__name__)

_BEAT_EVERY = 1


class Presence:
    """It raises a ConfigError, at the start or from `run`, if this host's name or one of its projects is another's."""

    def __init__(self, live: LiveConfig, store: Store, warn: Callable[[str], None], *, slack: bool) -> None:
        self.hosts: list[Host] = []  # as of the last beat
        self._live = live
        self._store = store
        self._warn = warn
        self._machine = f"{socket.gethostname()}:{live.home.resolve()}"
        self._about = {"slack": slack, "version": published.version(), "format": FORMAT}
        self._digest = ""
        self._too_old: str | None = None
        self._stopping = threading.Event()
        self._refuse_copy(store.hosts.all())
        self._publish(live.config)
        self._beat()
        live.admit = self._admit

    def replan(self, job: Job) -> Job:
        return replan(job, self._live.refresh(), self.hosts, self._store)

    def run(self) -> None:
        threading.Thread(target=keep_answering, args=(self._live, self._store, self._stopping), daemon=True).start()
        log_once, connected_since = LogOnce(), time.monotonic()
        while not self._stopping.wait(_BEAT_EVERY):
            try:
                self._beat()
                # After an outage of the database every host has been silent, through no fault of its own.
                settled = time.monotonic() > connected_since + AWAY_AFTER
                skip_overdue(self._store, [host for host in self.hosts if settled or not host.serving], time.time())
                log_once.reset()
            except ConfigError:
                raise
            except Exception as error:
                connected_since = time.monotonic()
                log_once.exception("The other hosts do not hear from this one.", error)
        with suppress(StoreError):
            self._store.hosts.beat(self._machine, serving=False, queues={})

    def leave_slack(self) -> None:
        """Tell the others not to count on this host's tokens."""
        self._about["slack"] = False

    def stop(self) -> None:
        self._stopping.set()

    def _beat(self) -> None:
        config, hosts = self._live.config, self._store.hosts
        fault = config.fault if isinstance(config, StaleConfig) else None
        hosts.beat(self._machine, serving=True, fault=fault, queues=lock_queues(config.home), **self._about)
        self.hosts = hosts.all()
        self._refuse_copy(self.hosts)  # one can start while this one is cut off, or asleep
        if not (own := self._own(self.hosts)) or own.digest != self._digest:  # forgotten, or restored from a backup
            self._publish(self._live.refresh())
        told, self._too_old = self._too_old, published.too_old(self._store.host, self.hosts)
        if self._too_old not in (None, told) and self._about["slack"]:
            self._warn(self._too_old or "")

    def _publish(self, config: Config) -> None:
        self.hosts = published.publish(self._store, config)
        follow_renames(config, self._store)  # before a job can start under a new name, since the leader cannot do it
        self._digest = own.digest if (own := self._own(self.hosts)) else ""

    def _admit(self, config: Config) -> None:
        """An edit counts only once it is published, or two hosts could each run a project of one name."""
        try:
            self._publish(config)
        except StoreError as error:
            raise ConfigError(f"The edit of onelane.toml cannot be published yet. {error}") from error

    def _refuse_copy(self, hosts: list[Host]) -> None:
        """Two machines under one name would each take the other's running jobs for dead."""
        if (own := self._own(hosts)) and not own.away and own.machine != self._machine:
            raise ConfigError(
                f"The host {own.name} is already serving, at {own.machine}, and one home is a copy of the other. "
                "Stop that one first, or join from a new home under another name."
            )

    def _own(self, hosts: list[Host]) -> Host | None:
        return next((host for host in hosts if (host.name, host.home) == (self._store.host, self._store.home_id)), None)
