"""`status` and the Home tab: each project's lock, queue, freeze, last deploys and next schedule."""

from collections.abc import Iterator
from typing import Any

from onelane.bot.config import StaleConfig
from onelane.bot.reply import Footnote, Heading, Part, Reply, Text, buttons
from onelane.bot.views.card import holder_of
from onelane.bot.views.format import iso
from onelane.bot.views.help import out_of_order
from onelane.bot.views.schedules import next_run
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Command, Offer, State
from onelane.jobs.run import host
from onelane.jobs.store import Store
from onelane.jobs.text import and_more, counted, short, span
from onelane.locking.ticket import Place

_WAITERS_NAMED = 5
_IN_FULL = 8
_IN_FULL_ON_HOME_TAB = 30


def status(project: str | None, config: Config, store: Store, now: float, *, home_tab: bool = False) -> Reply:
    """Show one project, or all: first those that need attention, and past a screenful only a line for each."""
    if home_tab and isinstance(config, StaleConfig):
        return out_of_order(config.fault)
    snapshot = _Snapshot(config, store, now)
    names = [project] if project else sorted(config.projects, key=lambda name: not snapshot.needs_attention(name))
    others = [] if project else sorted(snapshot.queues.keys() - config.projects.keys())
    in_full = _IN_FULL_ON_HOME_TAB if home_tab else _IN_FULL
    parts: list[Part] = []
    for name in names[:in_full]:
        parts += [Heading(name), *map(Text, snapshot.lines(name)), *buttons(*snapshot.offers(name, usual=home_tab))]
    if others:
        parts.append(Heading("Other locks"))
        parts += [Text(line) for key in others[:in_full] for line in snapshot.lock_lines(key, f"{key} is held")]
        parts += buttons(*(offer for key in others[:in_full] for offer in snapshot.evictions(key)))
        parts += map(Text, and_more(len(others), in_full))
    if not project and (upcoming := next_run(None, config, store, now)):
        parts += [Heading("Other schedules"), Text(upcoming)]
    if rest := names[in_full:]:
        parts += [Heading("Other projects"), *(Text(f"{name}: {snapshot.brief(name)}") for name in rest)]
        parts.append(Footnote("`status NAME` shows one in full."))
    keys = [key for key in (*names, *others) if key in snapshot.queues]
    data = {
        "locks": [snapshot.lock_data(key) for key in keys],
        "projects": [snapshot.project_data(name) for name in names],
    }
    return Reply(snapshot.headline(names, keys), tuple(parts), data=data)


class _Snapshot:
    """The locks and the store as they are at one moment."""

    def __init__(self, config: Config, store: Store, now: float) -> None:
        self.queues = host.lock_queues(config.home)
        self._config = config
        self._store = store
        self._now = now
        self._freezes = {name: store.freezes.get(name) for name in config.projects}
        # These may be in no project's queue: a job that asks, or that works under other locks.
        statuses = store.jobs.statuses()
        self._active = [store.jobs[number] for number, status in statuses.items() if status.state != State.WAITING]
        self._changes = [change.project for change in store.changes.in_state("open")]

    def needs_attention(self, name: str) -> bool:
        return name in self.queues or bool(self._freezes[name]) or any(job.project == name for job in self._active)

    def brief(self, name: str) -> str:
        places = self.queues.get(name, [])
        facts = [f"held by {places[0].label}"] if places else []
        facts += [f"{len(places) - 1} waiting"] if places[1:] else []
        facts += ["frozen"] if self._freezes[name] else []
        return ", ".join(facts) or "free"

    def headline(self, names: list[str], held: list[str]) -> str:
        if len(names) == 1 and set(held) <= set(names):
            return f"{names[0]} is {self.brief(names[0])}."
        waiting = sum(len(self.queues[key]) - 1 for key in held)
        frozen = sum(bool(self._freezes[name]) for name in names)
        facts = [f"{counted(len(held), 'lock')} held" if held else "Every lock is free"]
        facts += [f"{waiting} waiting"] if waiting else []
        facts += [f"{counted(frozen, 'project')} frozen"] if frozen else []
        return ", ".join(facts) + "."

    def lines(self, name: str) -> Iterator[str]:
        if name in self.queues:
            yield from self.lock_lines(name, "Held")
        if freeze := self._freezes[name]:
            yield f"🧊 {freeze.describe(self._now)}"
        elif name not in self.queues:
            yield "🟢 Free"
        for job in [job for job in self._active if job.project == name][:_WAITERS_NAMED]:
            if job.state is State.ASKING:
                yield f"❓ {job.label} ({job.requester.name}) waits for an answer"
        if changes := self._changes.count(name):
            yield f"📝 {counted(changes, 'open change')}"
        for target in self._config.projects[name].targets:
            if deployed := self._store.deploys.current(name, target):
                health = {"unhealthy": ", unhealthy", "unchecked": ", health not known"}.get(deployed.state, "")
                yield f"🚀 {target}: {short(deployed.commit)}, {span(self._now - deployed.at)} ago{health}"
            else:
                yield f"🚀 {target}: not deployed by onelane yet"
        if upcoming := next_run(name, self._config, self._store, self._now):
            yield upcoming

    def lock_lines(self, key: str, held: str) -> Iterator[str]:
        holder, *waiters = self.queues[key]
        yield f"🔒 {held} by {holder_of(holder, self._store, self._now)}"
        for number, waiter in enumerate(waiters[:_WAITERS_NAMED], 1):
            yield f"    {number}. {waiter.label}, waiting {span(self._now - waiter.since)}"
        yield from (f"    {line}" for line in and_more(len(waiters), _WAITERS_NAMED))

    def offers(self, name: str, *, usual: bool) -> Iterator[Offer]:
        if usual:
            verbs = ["deploy", "ship"] if self._config.projects[name].targets else []
            verbs += ["sync", "diff", "history", "unfreeze" if self._freezes[name] else "freeze"]
            yield from (Offer.to(verb, name) for verb in verbs)
        if name in self._changes:
            yield Offer.to("changes", name)
        yield from self.evictions(name)

    def evictions(self, key: str) -> Iterator[Offer]:
        places = self.queues.get(key, [])
        if places[1:] and places[0].job is None:
            yield Offer(f"Evict from {key}", Command("evict", name=key))

    def lock_data(self, key: str) -> dict[str, Any]:
        holder, *waiters = map(_place_data, self.queues[key])
        return {"key": key, "holder": holder, "waiters": waiters}

    def project_data(self, name: str) -> dict[str, Any]:
        targets = []
        for target in self._config.projects[name].targets:
            last = self._store.deploys.current(name, target)
            facts = {"commit": last and last.commit, "url": last and last.url, "deployed_at": last and iso(last.at)}
            targets.append({"name": target, **facts})
        freeze = self._freezes[name]
        frozen = freeze and {
            "by": freeze.by.id,
            "reason": freeze.reason,
            "since": iso(freeze.since),
            "until": iso(freeze.until),
        }
        return {"name": name, "freeze": frozen, "targets": targets}


def _place_data(place: Place) -> dict[str, Any]:
    return {"pid": place.pid, "label": place.label, "since": iso(place.since), "job": place.job}
