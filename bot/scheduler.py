"""Schedules. APScheduler is the clock, and the store decides, so that each slot runs once whatever the clock does."""

from collections.abc import Callable
from datetime import datetime
from itertools import takewhile
from zoneinfo import ZoneInfo

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger
from msgspec.structs import replace

from onelane.bot.handlers import Request, handle
from onelane.bot.reply import Reply, buttons
from onelane.bot.topics import StaticReply, announce
from onelane.bot.views.schedules import when
from onelane.jobs.commands import parse, plan
from onelane.jobs.config import cron
from onelane.jobs.config.schema import Config
from onelane.jobs.model.access import Person
from onelane.jobs.model.command import Offer
from onelane.jobs.model.records import ScheduleState
from onelane.jobs.store import Store

_ON_TIME = 59  # even with `wait = "0s"`, a slot runs if it is met within its own minute
_CORRECTION = 3 * 3600  # as for cron, a clock that goes back further than this was wrong, and the new time holds


class CrontabTrigger(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own CronTrigger counts weekdays from Monday, and differs from crontab in other ways too."""

    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        self._expression = expression
        self._zone = zone

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return next(cron.times_after(self._expression, now.astimezone(self._zone)))


def wind(clock: AsyncIOScheduler, config: Config, ring: Callable[[], object]) -> None:
    """Have the clock ring at every slot of this configuration."""
    clock.remove_all_jobs()
    for schedule in config.schedules.values():
        clock.add_job(ring, CrontabTrigger(schedule.cron, config.timezone), misfire_grace_time=None, coalesce=True)


def run_due(config: Config, store: Store, now: float, *, reports: bool) -> None:
    """Deal with every slot up to now that has not been dealt with. Calling it again changes nothing."""
    # A schedule that is put back makes up nothing. Its pause is kept, or a half-saved file could resume it.
    for stored in store.schedules.all():
        if stored.timing and stored.name not in config.schedules:
            store.schedules.forget_timing(stored.name)
    for name, schedule in config.schedules.items():
        timing = f"{schedule.cron} {config.timezone.key}"
        state = store.schedules.get(name)
        if state and state.timing == timing and state.slot < now + _CORRECTION:
            if next(cron.times_after(schedule.cron, _at(state.slot, config))).timestamp() <= now:
                with store.transaction():
                    _catch_up(name, config, store, now, reports)
        else:
            with store.transaction():
                paused = (known := store.schedules.get(name)) is not None and known.paused
                store.schedules.put(ScheduleState(name=name, timing=timing, paused=paused, slot=now))


def _catch_up(name: str, config: Config, store: Store, now: float, reports: bool) -> None:
    state, schedule = store.schedules.get(name), config.schedules[name]
    assert state
    store.schedules.put(replace(state, slot=now))
    if state.paused:
        return
    person = Person(f"schedule:{name}", f"schedule {name}", "schedule")
    command = parse(schedule.command, config)
    channel = config.channel_for(command.project) if reports else None
    earliest = max(state.slot, now - max(plan(command, config, person).wait, _ON_TIME))
    fresh = list(takewhile(lambda t: t.timestamp() <= now, cron.times_after(schedule.cron, _at(earliest, config))))
    last = store.jobs.last_of_schedule(name)
    if not fresh:
        missed = next(cron.times_after(schedule.cron, _at(state.slot, config)))
        headline = (
            f"⏭️ The schedule {name} missed its run of {when(missed)}, and it is now too late. "
            "onelane was down or asleep, or could not write to its store."
        )
        reply = Reply(headline, buttons(Offer("Run it now", command)))
        announce(store, f"schedule:{name}:missed:{missed.timestamp()}", reply, channel)
    elif last and not last.finished:
        headline = f"⏭️ The schedule {name} is skipped until {last.label}, which is {last.state}, has ended."
        announce(store, f"schedule:{name}:behind:{last.id}", Reply(headline), channel)
    else:
        key = f"schedule:{name}:{fresh[-1].timestamp()}"
        request = Request(command=command, person=person, key=key, reports=reports, schedule=name)
        if isinstance(answer := handle(request, config, store), StaticReply):
            headline = f"⏭️ The schedule {name} could not start. {answer.reply.headline}"
            announce(store, f"schedule:{name}:refused:{last and last.id}", Reply(headline), channel)


def _at(moment: float, config: Config) -> datetime:
    return datetime.fromtimestamp(moment, config.timezone)
