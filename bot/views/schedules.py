"""`schedules`: the timed jobs, and each schedule in English, with its next runs and its last result."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from onelane.bot.reply import Heading, Part, Reply, Text, buttons
from onelane.bot.topics import Query
from onelane.bot.views import timed
from onelane.bot.views.format import ICONS, age_and_outcome
from onelane.jobs.config import cron
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Command, Job, Offer
from onelane.jobs.store import Store
from onelane.jobs.text import counted, shorten, span

_WITH_BUTTONS = 15


def schedules(query: Query, config: Config, store: Store, now: float) -> Reply:
    start = query.command.start
    after = datetime.fromisoformat(start).timestamp() if start else now
    parts: list[Part] = []
    data, away = [], [host.name for host in store.hosts.all() if host.away]
    for name, schedule in config.schedules.items():
        paused = _paused(name, store)
        times = list(islice(config.slots_after(name, after), 3))
        parts += [
            Heading(f"{name} (paused)" if paused else name),
            Text(f"`{shorten(schedule.command, 100)}` · {cron.explain(schedule.cron)}"),
            Text(f"{'Would run' if paused else 'Next'}: {', '.join(map(when, times))}{_zone(name, config)}"),
        ]
        if host := config.owner("schedules", name):
            parts.append(Text(f"⚠️ Its host, {host}, is away." if host in away else f"On {host}"))
        if last := store.jobs.last_of_schedule(name):
            parts.append(Text(f"Last: {ICONS[last.state]} #{last.id}, {age_and_outcome(last, now)}"))
        if len(config.schedules) <= _WITH_BUTTONS:
            parts += buttons(Offer.to("resume", name=name) if paused else Offer.to("pause", name=name))
        facts = {"name": name, "cron": schedule.cron, "command": schedule.command, "paused": paused}
        data.append(facts | {"next": [time.isoformat() for time in times]})
    counts = [f"{counted(len(data), 'schedule')}, in {config.timezone.key} time"] if data else []
    if jobs := [job for job in store.jobs.timed() if config.obeys(query.person, job.host)]:
        counts.insert(0, counted(len(jobs), "timed job"))
        parts = [*_timed_jobs(jobs, query, config, store), *parts]
        data += map(timed.schedule_data, jobs)
    if not data:
        return Reply("There are no schedules. Add a [schedules.NAME] table to onelane.toml.", data=data)
    return Reply(f"{' and '.join(counts)}.", tuple(parts), data=data)


def _timed_jobs(jobs: Sequence[Job], query: Query, config: Config, store: Store) -> Iterator[Part]:
    for host in dict.fromkeys(job.host for job in jobs):
        yield from timed.no_bot(host, config, store)
    for job in jobs:
        yield Heading(job.label)
        yield Text(f"Once, on {timed.its_time(job, config, query.person)} · {job.requester.name}")
        if all(map(query.person.is_on, job.plan.users)):
            yield from timed.commits(job)
        if len(jobs) <= _WITH_BUTTONS:
            yield from buttons(Offer(f"Cancel #{job.id}", Command("cancel", job=job.id)))


def next_run(project: str | None, config: Config, store: Store, now: float) -> str | None:
    """Which schedule runs next, and when: of a project's, or of those that have none."""
    names = [name for name, command in config.scheduled.items() if command.project == project]
    runs = [(next(config.slots_after(name, now)), name) for name in names if not _paused(name, store)]
    if not runs:
        return None
    time, name = min(runs)
    return f"🕒 {name} runs {when(time)}{_zone(name, config)}, in {span(time.timestamp() - now)}"


def when(time: datetime) -> str:
    return f"{time:%a} {time.day} {time:%b %H:%M}"


def _zone(name: str, config: Config) -> str:
    """The zone of a schedule's times, if its host has another than this one."""
    zone = config.of_host(config.owner("schedules", name)).timezone
    return "" if str(zone) == str(config.timezone) else f" ({zone} time)"


def _paused(name: str, store: Store) -> bool:
    state = store.schedules.get(name)
    return bool(state and state.paused)
