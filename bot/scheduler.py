"""All that `serve` does by the clock: schedules, timed jobs, housekeeping, and looking for edits of the configuration.

APScheduler says when to look, and the store says what is due. So each slot runs once, whatever the clock does.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path
from typing import Any

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger
from msgspec.structs import replace

from onelane.bot.config import LiveConfig
from onelane.bot.handlers import Request, freezes, handle, timed
from onelane.bot.on_push.poller import TICK, Poller
from onelane.bot.reply import Reply, buttons
from onelane.bot.reviews import ReviewWatch
from onelane.bot.topics import StaticReply, announce
from onelane.bot.views.schedules import when
from onelane.jobs.agents import fetched
from onelane.jobs.commands import plan
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import LogOnce
from onelane.jobs.hosts import parcels
from onelane.jobs.model import ONELANE, Address, Command, Offer, Person, ScheduleState
from onelane.jobs.run import logs
from onelane.jobs.store import Store

_RELOAD_EVERY = timedelta(seconds=1)  # it also wakes APScheduler soon after the machine has slept or the clock is set
_CHECK_EVERY = timedelta(seconds=10)  # for what has expired, and for slots that the store could not take
_REVIEWS_EVERY = timedelta(seconds=2)  # the store is asked so often, and a forge only as its project says
_CLEAR_OUT_EVERY = timedelta(days=1)
_ON_TIME = 59  # even with `wait = "0s"`, a slot runs if it is met within its own minute
_CORRECTION = 3 * 3600  # as for cron, a clock that goes back further than this was wrong, and the new time holds
_DAY = 86400


def start(live: LiveConfig, store: Store, wake_runner: Callable[[], None], *, reports: bool) -> AsyncIOScheduler:
    """Begin every chore, on the running event loop. Return the scheduler, for the caller to shut down."""
    clock = AsyncIOScheduler(timezone=UTC, jobstores={"default": _DueWhenSetBack()})
    slots = _Trigger(_CHECK_EVERY, live.config)

    pushes = Poller(store, wake_runner, reports=reports)

    def run_schedules() -> None:
        run_due(live.refresh(), store, time.time(), reports=reports)
        wake_runner()

    def start_timed() -> None:
        if timed.start_due(live.config, store, time.time()):
            wake_runner()

    def reload() -> None:
        if (config := live.refresh()) is not slots.config:
            slots.config = config
            with suppress(JobLookupError):  # the bot has begun to stop meanwhile
                clock.modify_job("Schedules", next_run_time=datetime.now(UTC))

    def expire() -> None:
        expire_changes(live.config, store, time.time(), reports=reports)
        expire_freezes(live.config, store, time.time(), reports=reports)

    reviews = ReviewWatch(store, reports=reports)
    _add(clock, "Pull requests", lambda: reviews.look(live.config, time.time()), _Trigger(_REVIEWS_EVERY))
    _add(clock, "Schedules", run_schedules, slots)
    _add(clock, "Timed jobs", start_timed, _Trigger(_RELOAD_EVERY))
    _add(clock, "Edits of the configuration", reload, _Trigger(_RELOAD_EVERY))
    _add(clock, "Deploy on push", lambda: pushes.tick(live.config), _Trigger(timedelta(seconds=TICK)))
    _add(clock, "Reminders and idle changes", expire, _Trigger(_CHECK_EVERY))
    _add(clock, "Clearing out old logs", lambda: clear_out(live.home, store, time.time()), _Trigger(_CLEAR_OUT_EVERY))
    clock.start()
    return clock


def _add(clock: AsyncIOScheduler, name: str, chore: Callable[[], None], trigger: BaseTrigger) -> None:
    """Run a chore now, and then by its trigger. It has a thread of its own, so a slow one holds up no other."""
    log_once = LogOnce()

    def attempt() -> None:
        try:
            chore()
            log_once.reset()
        except Exception as error:  # its work is still due the next time
            log_once.exception(f"{name} must wait.", error)

    clock.add_executor(ThreadPoolExecutor(1), name)
    # A second instance waits for the thread, so a slot that comes during the first is not passed over.
    options = {"misfire_grace_time": None, "coalesce": True, "max_instances": 2}
    clock.add_job(attempt, trigger, id=name, executor=name, next_run_time=datetime.now(UTC), **options)


@dataclass
class _Trigger(BaseTrigger):  # type: ignore[misc]
    """Fires an interval from now, or at the next slot of a configuration's schedules if that is sooner.

    APScheduler's own CronTrigger counts weekdays from Monday, and differs from crontab in other ways. Its
    IntervalTrigger would count every second of a clock's jump, even one of years.
    """

    interval: timedelta
    config: Config | None = None

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        times = [now + self.interval]
        if config := self.config:
            times += [next(config.slots_after(name, now.timestamp())) for name in config.schedules]
        return min(times)


class _DueWhenSetBack(MemoryJobStore):  # type: ignore[misc]
    """Makes every chore due when the clock goes back. APScheduler would sleep until it had caught up."""

    _last_look = datetime.min.replace(tzinfo=UTC)

    def get_due_jobs(self, now: datetime) -> Any:
        if now < self._last_look:
            for chore in self.get_all_jobs():
                chore.modify(next_run_time=now)
        self._last_look = now
        return super().get_due_jobs(now)


def run_due(config: Config, store: Store, now: float, *, reports: bool) -> None:
    """Run, skip or report every slot up to now that is still open. Calling it again changes nothing."""
    # A schedule that is put back makes up nothing. Its pause is kept, or a half-saved file could resume it.
    unknown = {stored.name for stored in store.schedules.all() if stored.timing} - config.schedules.keys()
    for name in unknown - store.hosts.elsewhere("schedules"):
        store.schedules.forget_timing(name)
    for name, schedule in config.schedules.items():
        timing = f"{schedule.cron} {config.timezone.key}"
        state = store.schedules.get(name)
        since = state.slot if state and state.timing == timing and state.slot < now + _CORRECTION else None
        if since and next(config.slots_after(name, since)).timestamp() > now:
            continue
        with store.transaction():
            if store.schedules.get(name) != state:  # paused or resumed just now
                continue
            paused = bool(state and state.paused)
            store.schedules.put(ScheduleState(name=name, timing=timing, paused=paused, slot=now))
            if since and not paused:
                _catch_up(name, since, config, store, now, reports)


def _catch_up(name: str, since: float, config: Config, store: Store, now: float, reports: bool) -> None:
    """Start one job for a schedule's slots after `since`, or tell its channel why none starts."""
    person = Person(f"schedule:{name}", f"schedule {name}", "schedule")
    command = config.scheduled[name]
    channel = config.channel_for(command.project) if reports else None
    earliest = max(since, now - max(plan(command, config, person).wait, _ON_TIME))
    fresh = list(takewhile(lambda slot: slot.timestamp() <= now, config.slots_after(name, earliest)))
    last = store.jobs.last_of_schedule(name)
    if not fresh:
        missed = next(config.slots_after(name, since))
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


def expire_freezes(config: Config, store: Store, now: float, *, reports: bool) -> None:
    """Lift the freezes that have run out, and remind their channels of the others once a day."""
    freezes.follow_renames(config, store)
    for freeze in store.freezes.all():
        over = freeze.until is not None and freeze.until <= now
        if not (over or now >= freeze.reminded_at + _DAY) or freeze.project in store.hosts.elsewhere("projects"):
            continue
        owner = freeze.by.slack_ids
        channel = (config.channel_for(freeze.project) or next(iter(owner), None)) if reports else None
        with store.transaction():
            if freeze not in store.freezes.all():  # lifted or replaced just now
                continue
            if over or freeze.project not in config.projects:
                store.freezes.lift(freeze)
                reply = Reply(f"{freeze.by.name}'s freeze on {freeze.scope} has ended.")
            else:
                store.freezes.put(replace(freeze, reminded_at=now))
                reply = Reply(f"🧊 Reminder: {freeze.describe(now)}", buttons(freeze.offer_to_lift()), mention=owner)
            announce(store, f"freeze:{freeze.scope}:{now}", reply, channel)


def expire_changes(config: Config, store: Store, now: float, *, reports: bool) -> None:
    """Discard idle changes, and remove old discarded work. Each is a job, so it takes its turn at the project."""

    def is_over(number: int) -> bool:
        change = store.changes.get(number)
        return (not change or change.ended) and all(job.finished for job in store.jobs.of_change(number))

    fetched.remove(config.home, is_over)
    for change in store.changes.in_state("empty", "open", "discarded"):
        if not change.due(now) or change.project not in config.projects:
            continue
        with store.transaction():
            jobs = store.jobs.of_change(change.id)
            if all(job.finished and job.created_at < now - _DAY for job in jobs):  # one that failed is tried daily
                notice = reports and change.state == "open"
                card = store.messages.card(change.id) if notice else None
                address = Address(channel=card.address.channel, user=card.address.user) if card else None
                discard, key = Command("discard", job=change.id), f"idle:{jobs[-1].id}"
                request = Request(command=discard, person=ONELANE, key=key, address=address, reports=notice)
                handle(request, config, store)


def clear_out(home: Path, store: Store, now: float) -> None:
    """Delete the logs and the sent answers that are past their time."""
    logs.remove_old(home, now, [job.id for job in store.jobs.unfinished(store.host)])
    store.messages.remove_old(now - logs.KEPT_FOR)
    if store.host:
        parcels.remove_uncollected(store)
        if not any(host.slack for host in store.hosts.all()):  # or the first with tokens would post months of news
            store.messages.drop_news(now - _DAY)
