"""Several hosts in `status`: their locks as one list, and who is away."""

from collections.abc import Iterator
from typing import Any

from onelane.bot.reply import Heading, Part, Text
from onelane.bot.views.disks import lock_queues
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ReadFailed
from onelane.jobs.model import Host, Person
from onelane.jobs.store import Store
from onelane.jobs.text import span
from onelane.locking.ticket import Place, shared_key


class Hosts:
    """The hosts that one `status` is about, at one moment. On one machine there are none, and only its own queues."""

    def __init__(self, project: str | None, person: Person, config: Config, store: Store) -> None:
        self._config = config
        self._own = store.host
        wanted = [config.owner("projects", project)] if project else [store.host, *config.other_hosts]
        self._hosts = {it.name: it for it in store.hosts.all() if it.name in wanted and config.obeys(person, it.name)}
        self.away: list[str] = []  # those whose queues are not known
        self.queues: dict[str, list[Place]] = {}
        asked = {name: lock_queues.start(name, config, store) for name in self._hosts or [store.host]}
        for name, queues in asked.items():
            try:
                self._add(name, queues())
            except ReadFailed:
                self.away.append(name)

    def _add(self, host: str, queues: dict[str, list[Place]]) -> None:
        for key, places in queues.items():
            shared = next((each for each in queues if shared_key(each) == key), None) if self._own else None
            keeper = self._config.keeper(shared or key)
            if keeper == host or (not keeper and host == self._own):
                self.queues[key] = places
            elif not (keeper or shared):  # each host may have a lock of this name
                self.queues[f"{key} on {host}"] = places

    def of(self, project: str) -> str | None:
        return self._config.owner("projects", project)

    def absence(self, project: str) -> str | None:
        """Why nothing is known of a project's lock, if that is so."""
        host = self.of(project)
        return f"Its host, {host}, is {last_heard(self._hosts[host])}." if host and host in self.away else None

    def parts(self) -> Iterator[Part]:
        if self._hosts:
            yield Heading("Hosts")
            yield from (Text(self._line(host)) for host in self._hosts.values())

    def data(self) -> dict[str, Any]:
        each = [{"name": it.name, "away": self._is_away(it), "leads": it.leads} for it in self._hosts.values()]
        return {"hosts": each} if each else {}

    def _is_away(self, host: Host) -> bool:
        return host.away or host.name in self.away

    def _line(self, host: Host) -> str:
        if self._is_away(host):
            return f"⚠️ {host.name} is {last_heard(host)}"
        if host.fault:
            return f"⚠️ {host.name} is serving, but its configuration does not load"
        return f"🟢 {host.name} is serving{', and answers in Slack' if host.leads else ''}"


def last_heard(host: Host) -> str:
    return f"away, last heard from {span(host.silent_for)} ago"
