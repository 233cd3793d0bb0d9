"""Every host's projects, tasks and schedules as one configuration, to parse, authorise, draft and show commands."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict, replace

from onelane.bot.config import LiveConfig, StaleConfig
from onelane.jobs.config.schema import MERGED, Config
from onelane.jobs.hosts.published import config_of, with_owners
from onelane.jobs.model import Host
from onelane.jobs.store import Store


class _Published(NamedTuple):
    hosts: Sequence[Host]
    configs: dict[str, Config]  # of the other hosts, by name


class MergedConfig:
    """A `LiveConfig` of all hosts. It is merged only after a change, so a command costs no query and no decoding."""

    def __init__(self, live: LiveConfig, store: Store) -> None:
        self.home = live.home
        self._live = live
        self._store = store
        self._mutex = threading.Lock()
        self._published = _Published([], {})
        self._merged = live.config, self._published, live.config  # its two sources, and the result

    @property
    def config(self) -> Config:
        own, published, last = self._live.config, self._published, self._merged
        if last[0] is not own or last[1] is not published:
            last = self._merged = own, published, _merge(own, published)
        return last[2]

    def edited(self) -> bool:
        return self._live.edited()

    def refresh(self) -> Config:
        self._live.refresh()
        return self.config

    def look(self) -> None:
        """Take up what the other hosts have published since the last look."""
        with self._mutex:
            known, hosts = self._published, self._store.hosts.all()
            if {*map(_version, hosts)} != {*map(_version, known.hosts)}:
                self._published = _read(hosts, self._store, known)


def merged(own: Config, store: Store) -> Config:
    """The configuration of all hosts as it is now, for a process that takes one command."""
    return _merge(own, _read(store.hosts.all(), store, _Published([], {})))


def _version(host: Host) -> tuple[str, str, str | None]:
    return host.name, host.digest, host.fault


def _read(hosts: Sequence[Host], store: Store, known: _Published) -> _Published:
    unchanged, configs = {*map(_version, known.hosts)}, {}
    for host in (host for host in hosts if host.name != store.host):
        if _version(host) in unchanged and host.name in known.configs:
            configs[host.name] = known.configs[host.name]
        elif config := config_of(store, host.name):
            configs[host.name] = StaleConfig(**asdict(config), fault=host.fault) if host.fault else config
    return _Published(hosts, configs)


def _merge(own: Config, published: _Published) -> Config:
    """Every host's tables as one, in the same order on each host. Publishing has kept their names apart."""
    every = [config for _, config in sorted((published.configs | {own.host or "": own}).items())]
    tables = {
        table: {name: entry for config in every for name, entry in getattr(config, table).items()} for table in MERGED
    }
    return with_owners(replace(own, other_hosts=published.configs, **tables), published.hosts)
