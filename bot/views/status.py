"""`status` and the Home tab: each project's lock, queue, freeze, targets and next schedule."""

from collections.abc import Iterator
from typing import Any

from onelane.bot.config import StaleConfig
from onelane.bot.reply import Footnote, Heading, Part, Reply, Text, buttons
from onelane.bot.topics import Query
from onelane.bot.views import on_push, targets
from onelane.bot.views.format import iso
from onelane.bot.views.help import out_of_order
from onelane.bot.views.hosts import Hosts
from onelane.bot.views.lock_held import holder_of
from onelane.bot.views.schedules import next_run
from onelane.bot.views.timed import its_time
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Barrier, Closed, Command, Freeze, Offer, State
from onelane.jobs.run.barriers import barriers
from onelane.jobs.store import Store
from onelane.jobs.text import and_more, counted, listed, span
from onelane.locking.ticket import Place, shared_key

_WAITERS_NAMED = 5
_IN_FULL = 8
_IN_FULL_ON_HOME_TAB = 30


def status(
    query: Query, config: Config, store: Store, now: float, *, home_tab: bool = False, lags: targets.Lags | None = None
) -> Reply:
    """Show one project, or all: first those that need attention, and past a screenful only a line for each.

    Whoever draws it again and again keeps `lags`, to spare the remotes.
    """
    if home_tab and isinstance(config, StaleConfig):
        return out_of_order(config.fault)
    project, snapshot = query.command.project, _Snapshot(query, config, store, now)
    names = [project] if project else sorted(config.projects, key=lambda name: not snapshot.needs_attention(name))
    others = [] if project else sorted(snapshot.queues.keys() - {*config.projects, *map(shared_key, snapshot.queues)})
    in_full = _IN_FULL_ON_HOME_TAB if home_tab else _IN_FULL
    has_data = query.person.via != "slack"  # Slack shows none of it, and each further project takes git some time
    snapshot.survey(names if has_data else names[:in_full], {} if lags is None else lags)
    parts: list[Part] = []
    for name in names[:in_full]:
        parts += [
            Heading(snapshot.title(name)),
            *snapshot.parts(name),
            *buttons(*snapshot.offers(name, usual=home_tab)),
        ]
    if others:
        parts.append(Heading("Other locks"))
        parts += [Text(line) for key in others[:in_full] for line in snapshot.lock_lines(key, f"{key} is held")]
        parts += buttons(*(offer for key in others[:in_full] for offer in snapshot.evictions(key)))
        parts += map(Text, and_more(len(others), in_full))
    if not project and (upcoming := next_run(None, config, store, now)):
        parts += [Heading("Other schedules"), Text(upcoming)]
    if rest := names[in_full:]:
        parts += [
            Heading("Other projects"),
            *(Text(f"{snapshot.title(name)}: {snapshot.brief(name)}") for name in rest),
        ]
        parts.append(Footnote("`status NAME` shows one in full."))
    parts += () if project else snapshot.hosts.parts()
    keys = [key for key in (*names, *others) if key in snapshot.queues]
    data = None
    if has_data:
        data = {"locks": [*map(snapshot.lock_data, keys)], "projects": [*map(snapshot.project_data, names)]}
        data |= snapshot.hosts.data()
    return Reply(snapshot.headline(names, keys), tuple(parts), data=data)


class _Snapshot:
    """The locks and the store as they are at one moment."""

    def __init__(self, query: Query, config: Config, store: Store, now: float) -> None:
        self.hosts = Hosts(query.command.project, query.person, config, store)
        self.queues = self.hosts.queues
        self._live: dict[str, dict[str, targets.Live]] = {}
        self._target, self._person = query.command.target, query.person
        self._config = config
        self._store = store
        self._now = now
        freezes = store.freezes.in_force()
        self._freezes = {name: [each for each in freezes if each.project == name] for name in config.projects}
        # These may be in no project's queue: a job that asks, or that works under other locks.
        statuses = store.jobs.statuses()
        self._active = [store.jobs[number] for number, status in statuses.items() if status.state != State.WAITING]
        self._active += store.jobs.deferred()
        self._changes = [change.project for change in store.changes.in_state("open")]

    def survey(self, names: list[str], lags: targets.Lags) -> None:
        """Find out what these projects' targets have, before any of them is shown."""
        wanted = {name: self._targets(name) for name in names}
        self._live = targets.survey(wanted, self._person, self._config, self._store, lags)

    def needs_attention(self, name: str) -> bool:
        busy = name in self.queues or any(job.project == name for job in self._active)
        return busy or bool(self._freezes[name] or self.hosts.absence(name))

    def title(self, name: str) -> str:
        return f"{name}, on {host}" if (host := self.hosts.of(name)) else name

    def brief(self, name: str) -> str:
        places = self.queues.get(name, [])
        facts = [f"held by {places[0].label}"] if places else []
        facts += ["on a host that is away"] if self.hosts.absence(name) else []
        facts += [f"{len(places) - 1} waiting"] if places[1:] else []
        frozen = [freeze.target or "" for freeze in self._freezes[name]]
        if "" in frozen:
            return ", ".join([*facts, "frozen"])
        return ", ".join(facts or ["free"]) + (f", with {listed(frozen)} frozen" if frozen else "")

    def headline(self, names: list[str], held: list[str]) -> str:
        away = self.hosts.away
        if len(names) == 1 and set(held) <= set(names) and set(away) <= {self.hosts.of(names[0])}:
            return f"{names[0]} is {self.brief(names[0])}."
        waiting = sum(len(self.queues[key]) - 1 for key in held)
        whole = [not freeze.target for name in names for freeze in self._freezes[name]]
        frozen = [
            counted(whole.count(flag), noun) for flag, noun in ((True, "project"), (False, "target")) if flag in whole
        ]
        facts = [f"{counted(len(held), 'lock')} held"] if held else [] if away else ["Every lock is free"]
        facts += [f"{waiting} waiting"] if waiting else []
        facts += [f"{listed(frozen)} frozen"] if frozen else []
        facts += [f"{listed(away)} {'are' if away[1:] else 'is'} away"] if away else []
        return ", ".join(facts) + "."

    def parts(self, name: str) -> Iterator[Part]:
        yield from map(Text, self._lines(name))
        for target in self._targets(name):
            yield from targets.parts(target, self._live[name].get(target), self._now)
            yield from on_push.parts(name, target, self._config, self._store)
            for barrier in self._barriers(name, target):
                yield Text(f"{'🧊' if isinstance(barrier, Freeze) else '🌙'} {barrier.describe(self._now)}")
        if any(live.lag and live.lag.commits is None for live in self._live[name].values()):
            yield Footnote("The remote did not answer, so the commits behind are not counted.")

    def _lines(self, name: str) -> Iterator[str]:
        if absence := self.hosts.absence(name):
            yield f"⚠️ {absence}"
            left = [job for job in self._store.jobs.unfinished() if job.project == name]
            left = [job for job in left if job.state in (State.RUNNING, State.WAITING)]
            yield from (f"    {job.label} ({job.requester.name}) is {job.state}" for job in left[:_WAITERS_NAMED])
        if name in self.queues:
            yield from self.lock_lines(name, "Held")
        if freeze := self._freeze(name):
            yield f"🧊 {freeze.describe(self._now)}"
        elif name not in self.queues and not absence:
            yield "🟢 Free"
        for job in [job for job in self._active if job.project == name][:_WAITERS_NAMED]:
            if job.state is State.ASKING:
                yield f"❓ {job.label} ({job.requester.name}) waits for an answer"
            elif job.postponed:
                yield f"🕒 {job.label} ({job.requester.name}) starts on {its_time(job, self._config, self._person)}"
        if changes := self._changes.count(name):
            yield f"📝 {counted(changes, 'open change')}"
        if upcoming := next_run(name, self._config, self._store, self._now):
            yield upcoming

    def lock_lines(self, key: str, held: str) -> Iterator[str]:
        holder, *waiters = self.queues[key]
        yield f"🔒 {held} by {holder_of(holder, self._store, self._now)}"
        for sharer in self.queues.get(shared_key(key), [])[:_WAITERS_NAMED]:
            yield f"    ↳ {sharer.label}{'' if sharer.holding else ', waiting'}"
        for number, waiter in enumerate(waiters[:_WAITERS_NAMED], 1):
            yield f"    {number}. {waiter.label}, waiting {span(self._now - waiter.since)}"
        yield from (f"    {line}" for line in and_more(len(waiters), _WAITERS_NAMED))

    def offers(self, name: str, *, usual: bool) -> Iterator[Offer]:
        if usual:
            verbs = ["deploy", "ship"] if self._config.projects[name].targets else []
            verbs += ["sync", "diff", "history", *([] if self._freeze(name) else ["freeze"])]
            yield from (Offer.to(verb, name) for verb in verbs)
            yield from (freeze.offer_to_lift() for freeze in self._freezes[name])
        yield from filter(None, (targets.promotion(name, it, self._config, self._store) for it in self._targets(name)))
        if target := self._target:
            if not (live := self._live[name].get(target)) or not live.lag or live.lag.commits != 0:
                yield targets.catch_up(name, target, self._config, self._store)
            yield from (Offer(verb.title(), Command(verb, name, target)) for verb in ("diff", "history"))
        if name in self._changes:
            yield Offer.to("changes", name)
        yield from self.evictions(name)

    def evictions(self, key: str) -> Iterator[Offer]:
        places = self.queues.get(key, [])
        if places[1:] and places[0].job is None:
            yield Offer(f"Evict from {key}", Command("evict", name=places[0].key))

    def lock_data(self, key: str) -> dict[str, Any]:
        holder, *waiters = map(_place_data, self.queues[key])
        return {"key": key, "holder": holder, "waiters": waiters}

    def project_data(self, name: str) -> dict[str, Any]:
        each = [self._target_data(name, target) for target in self._targets(name)]
        where = {"host": host} if (host := self.hosts.of(name)) else {}
        return {"name": name, **where, "freeze": _freeze_data(self._freeze(name)), "targets": each}

    def _freeze(self, name: str, target: str | None = None) -> Freeze | None:
        """The freeze on exactly this target or, without one, on the whole project."""
        return next((freeze for freeze in self._freezes[name] if freeze.target == target), None)

    def _barriers(self, name: str, target: str) -> list[Barrier]:
        """What keeps deploys off this target alone."""
        found = barriers(self._store, name, target, self._config.hours(name, target), at=self._now)
        return [barrier for barrier in found if barrier.scope != name]

    def _target_data(self, name: str, target: str) -> dict[str, Any]:
        closed = next((each for each in self._barriers(name, target) if isinstance(each, Closed)), None)
        facts = {"freeze": _freeze_data(self._freeze(name, target))}
        facts["on_push"] = on_push.data(name, target, self._config, self._store)
        return targets.data(target, self._live[name].get(target)) | facts | {"opens_at": closed and iso(closed.until)}

    def _targets(self, name: str) -> list[str]:
        return [self._target] if self._target else list(self._config.projects[name].targets)


def _freeze_data(freeze: Freeze | None) -> dict[str, Any] | None:
    if not freeze:
        return None
    return {"by": freeze.by.id, "reason": freeze.reason, "since": iso(freeze.since), "until": iso(freeze.until)}


def _place_data(place: Place) -> dict[str, Any]:
    return {"pid": place.pid, "label": place.label, "since": iso(place.since), "job": place.job}
