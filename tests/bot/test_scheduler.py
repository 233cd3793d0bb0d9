"""Schedules. `run_due` takes its clock as an argument, so only one test waits for a real minute to turn."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from onelane.bot import scheduler
from onelane.bot.config import LiveConfig, examine, load
from onelane.bot.topics import decode
from onelane.jobs.model import Freeze, Person, State
from tests.support.processes import wait_for

NOON = datetime.fromisoformat("2027-01-06T12:00:00+00:00").timestamp()
HOUR = 3600


class Clock:
    """Runs the schedules at the times that it is told, on a real store."""

    def __init__(self, world):
        self.world = world

    def set_up(self, cron="0 * * * *", wait="10m", timezone="UTC"):
        self.world.configure(f"""
            timezone = "{timezone}"
            tasks.tidy = {{ steps = "true", wait = "{wait}" }}
            schedules.tidy = {{ cron = "{cron}", command = "run tidy" }}
        """)

    def at(self, now, finish=True, reports=True):
        """Return how many jobs there have been."""
        store = self.world.store
        scheduler.run_due(load(self.world.home), store, now, reports=reports)
        for job in store.jobs.unfinished() if finish else ():
            store.jobs.end(job, State.SUCCEEDED)
        return len(store.jobs.history(None, 1000))

    def notices(self):
        messages = map(self.world.store.messages.get, self.world.store.messages.pending())
        return [decode(message.topic).reply.headline for message in messages if not message.job]


@pytest.fixture
def clock(world):
    return Clock(world)


def test_one_slot_runs_once_however_often_it_is_looked_at_and_when_the_clock_goes_back(clock):
    clock.set_up()

    times = [NOON - 1, NOON, NOON, NOON + 30, NOON - 600, NOON + 1, NOON + HOUR - 1, NOON + HOUR]
    assert [clock.at(now) for now in times] == [0, 1, 1, 1, 1, 1, 1, 2]


@pytest.mark.parametrize("with_slack", [True, False])
def test_a_clock_that_was_far_ahead_neither_stops_the_schedule_nor_repeats_a_slot(clock, with_slack):
    clock.set_up()

    times = [NOON - 1, NOON, NOON + 1000 * HOUR + 1800, NOON - 1, NOON, NOON + HOUR]
    assert [clock.at(now, reports=with_slack) for now in times] == [0, 1, 1, 1, 1, 2]


def test_a_fixed_time_runs_once_in_the_repeated_autumn_hour(clock):
    clock.set_up(cron="30 2 * * *", timezone="Europe/Berlin")
    midnight = datetime.fromisoformat("2027-10-31T00:00:00+02:00").timestamp()

    assert [clock.at(midnight + half * 1800) for half in range(10)] == [0] * 5 + [1] * 5


def test_missed_runs_are_made_up_once_within_their_wait(clock):
    clock.set_up(cron="* * * * *")
    clock.at(NOON)

    assert (clock.at(NOON + 5 * HOUR), clock.at(NOON + 5 * HOUR + 1), clock.notices()) == (1, 1, [])


def test_a_run_missed_for_longer_than_its_wait_is_reported_once_and_not_run(clock):
    clock.set_up()
    clock.at(NOON - 1)

    assert (clock.at(NOON + 601), clock.at(NOON + 700)) == (0, 0)
    (notice,) = clock.notices()
    assert "tidy missed its run of Wed 6 Jan 12:00" in notice
    assert "down or asleep, or could not write to its store" in notice


def test_slots_are_skipped_while_the_last_job_is_unfinished_and_the_channel_is_told_once(clock):
    clock.set_up()

    assert [clock.at(NOON + hours * HOUR, finish=False) for hours in range(-1, 4)] == [0, 1, 1, 1, 1]
    (notice,) = clock.notices()
    assert "tidy is skipped until #1" in notice


def test_an_edited_schedule_does_not_make_up_slots_from_before_the_edit(clock):
    clock.set_up(cron="0 0 1 1 *")
    clock.at(NOON - 60)
    clock.set_up(cron="0 * * * *")

    assert (clock.at(NOON + 60), clock.at(NOON + HOUR)) == (0, 1)


@pytest.mark.parametrize("paused", [False, True])
def test_a_schedule_that_is_taken_out_and_put_back_makes_up_nothing_and_keeps_its_pause(world, clock, paused):
    clock.set_up()
    clock.at(NOON - 60)
    world.store.schedules.put(replace(world.store.schedules.get("tidy"), paused=paused))
    world.configure("")
    clock.at(NOON - 30)
    clock.set_up()

    assert (clock.at(NOON + 60), clock.at(NOON + HOUR), clock.notices()) == (0, 0 if paused else 1, [])


def test_a_pause_is_stored_and_resuming_does_not_make_up_what_it_skipped(world, clock):
    clock.set_up(cron="* * * * *")
    now = time.time()
    clock.at(now - 600)

    assert world.onelane("pause tidy").returncode == 0
    assert world.json("schedules")[0]["paused"] is True
    assert clock.at(now + 120) == 0
    assert world.onelane("resume tidy").returncode == 0
    assert (clock.at(now + 120), clock.at(now + 180)) == (0, 1)


def test_schedules_are_listed_in_english_with_their_next_runs_and_last_result(world, clock):
    clock.set_up(cron="0 9 * * 1-5", timezone="Europe/Berlin")
    clock.at(NOON - 5 * HOUR), clock.at(NOON - 4 * HOUR)

    upcoming = [f"2027-01-{day}T09:00:00+01:00" for day in (11, 12, 13)]
    assert world.json("schedules --from 2027-01-08T12:00:00Z") == [
        {"name": "tidy", "cron": "0 9 * * 1-5", "command": "run tidy", "paused": False, "next": upcoming}
    ]
    listing = world.onelane("schedules").stdout
    assert "At 09:00 on Monday through Friday" in listing and "Last: ✅ #1" in listing
    assert "tidy runs" in world.onelane("status").stdout


def test_the_real_clock_starts_a_job_without_any_slack_token(world):
    world.configure(
        f'tasks.a.steps = "touch {world.root}/ran"\nschedules.a = {{ cron = "* * * * *", command = "run a" }}'
    )

    world.start("serve")

    wait_for((world.root / "ran").exists, timeout=120)
    assert world.wait_for_job(1).requester.id == "schedule:a"
    assert world.store.messages.pending() == {}


@pytest.mark.parametrize("days", [-1, 20_000])
def test_the_scheduler_goes_on_when_the_clock_is_set(world, monkeypatch, days):
    class SetClock(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days=days)

    def takes_up(name):
        world.configure(f'tasks.a.steps = "true"\nschedules.{name} = {{ cron = "@yearly", command = "run a" }}')
        wait_for(lambda: world.store.schedules.get(name))

    async def run():
        running = scheduler.start(LiveConfig(world.home, print), world.store, lambda: None, reports=False)
        await asyncio.to_thread(takes_up, "before")
        for module in ("apscheduler.schedulers.base", "onelane.bot.scheduler"):
            monkeypatch.setattr(f"{module}.datetime", SetClock)
        await asyncio.to_thread(takes_up, "after")
        running.shutdown(wait=False)

    world.configure("")
    asyncio.run(run())


def test_a_slow_chore_does_not_hold_up_a_schedule(world, clock, monkeypatch):
    slow_disk = threading.Event()
    monkeypatch.setattr(scheduler.logs, "remove_old", lambda *_: slow_disk.wait())
    clock.set_up(cron="* * * * *")
    clock.at(time.time() - 120)

    async def run():
        running = scheduler.start(LiveConfig(world.home, print), world.store, lambda: None, reports=False)
        try:
            await asyncio.to_thread(wait_for, lambda: world.store.jobs.last_of_schedule("tidy"))
        finally:
            slow_disk.set()
            running.shutdown(wait=False)

    asyncio.run(run())


def test_a_schedule_that_is_resumed_as_its_slot_comes_is_not_reported_as_missed(world, clock, monkeypatch):
    clock.set_up()
    clock.at(NOON - 1)
    store, transaction = world.store, world.store.transaction

    def after_a_resume():
        store.schedules.put(replace(store.schedules.get("tidy"), slot=NOON + 1))
        return transaction()

    monkeypatch.setattr(store, "transaction", after_a_resume)

    assert (clock.at(NOON), clock.notices()) == (0, [])


class Scheduled:
    """The real bot, and a schedule whose slots come when the test says. The bot's own scheduler does not know it."""

    def __init__(self, world, command):
        self.site = world.project()
        world.configure(f"""
            projects.site.path = "{self.site}"
            tasks.check.steps = "test ! -e {world.root}/broken"
            tasks.slow = {{ project = "site", steps = "{world.gate("slow")}" }}
        """)
        self.slack = world.serve()
        self._world = world
        often = f'schedules.often = {{ cron = "* * * * *", command = "{command}" }}\n'
        self._config = examine(world.home, often + (world.home / "onelane.toml").read_text()).whole()
        self._now = NOON

    def fire(self):
        self._now += 60
        with self._world.store.transaction():  # between two calls, the bot could take the schedule for removed
            for now in (self._now - 1, self._now):
                scheduler.run_due(self._config, self._world.store, now, reports=True)

    def run(self):
        """Fire, and wait until the job has ended and every pending message has been sent."""
        self.fire()
        job = self._world.wait_for_job(self._world.store.jobs.last_of_schedule("often").id)
        wait_for(lambda: not self._world.store.messages.pending())
        return job


def test_a_run_that_changes_nothing_is_silent_and_one_that_pushes_is_not(world):
    scheduled = Scheduled(world, "sync site")

    assert (scheduled.run().state, scheduled.slack.messages()) == ("succeeded", [])
    scheduled.site.write("index.html", "second\n")
    scheduled.run()

    (card,) = scheduled.slack.messages("C0DEPLOYS")
    assert scheduled.site.remote.head[:7] in card.text


def test_a_run_that_meets_a_busy_lock_posts_the_warning(world):
    scheduled = Scheduled(world, "sync site")
    scheduled.slack.command("run slow")
    world.wait_at("slow")

    scheduled.fire()

    card = scheduled.slack.message_with("site is held by #1", "#2 sync site (schedule often) is next")
    world.open("slow")
    assert scheduled.slack.message_with("✅ #2 sync site") is card


def test_failures_add_to_one_thread_and_the_recovery_is_announced(world):
    scheduled = Scheduled(world, "run check")
    (world.root / "broken").touch()
    for _ in range(3):
        scheduled.run()
    (world.root / "broken").unlink()
    scheduled.run(), scheduled.run()

    first, *repeats, recovery = scheduled.slack.messages()
    assert [message.text[:4] for message in (first, *repeats, recovery)] == ["❌ #1", "❌ #2", "❌ #3", "✅ #4"]
    assert [(message.thread_ts, message.broadcast) for message in repeats] == [(first.ts, False)] * 2
    assert (first.thread_ts, recovery.thread_ts) == (None, None)
    assert "working again" in recovery.text


def test_a_slot_that_passed_while_the_bot_was_down_runs_at_its_start_and_not_again_at_the_next(world, clock):
    missed = datetime.fromtimestamp(time.time() - 120, UTC)
    clock.set_up(cron=f"{missed.minute} {missed.hour} * * *")
    clock.at(time.time() - HOUR)

    for _ in range(2):
        world.serve()
        world.wait_for_job(1)
        world.stop_bot(kill=True)

    assert clock.at(time.time()) == 1


def test_a_freeze_is_recalled_daily_and_its_end_is_announced(world, clock):
    world.configure(f'projects.site.path = "{world.project()}"')
    world.onelane("freeze site for 2 days: audit")
    now = time.time()

    for hours in (1, 25, 26, 49, 80):
        scheduler.expire_freezes(load(world.home), world.store, now + hours * HOUR, reports=True)

    reminder, end = clock.notices()
    assert "Reminder: site is frozen" in reminder and "audit" in reminder
    assert "has ended" in end


def test_the_owner_of_a_freeze_that_a_jobs_program_has_set_is_reminded_of_it(world, site):
    site.configure(site.target(), "[slack]")
    by = Person("U0ANN", "Ann", "slack").lent_to(7)
    for scope in ("site production", "sold"):
        world.store.freezes.put(Freeze(scope=scope, reason="", by=by, since=0, reminded_at=0))

    scheduler.expire_freezes(load(world.home), world.store, time.time(), reports=True)

    reminder, end = world.store.messages.all()
    assert (reminder.address.channel, decode(reminder.topic).reply.mention) == ("U0ANN", ("U0ANN",))
    assert "freeze on sold has ended" in end.topic
    assert [freeze.scope for freeze in world.store.freezes.all()] == ["site production"]


def test_an_edit_that_is_read_while_the_bot_stops_is_no_fault(world, site, caplog):
    live, stopped = LiveConfig(world.home, print), threading.Event()
    readers = []

    def read_slowly():
        readers.append(threading.current_thread())
        stopped.wait(30)
        return load(world.home)

    async def stop_meanwhile():
        running = scheduler.start(live, world.store, lambda: None, reports=False)
        await asyncio.to_thread(wait_for, lambda: len(readers) == 2)  # for schedules, and for edits
        running.shutdown(wait=False)
        await asyncio.to_thread(wait_for, lambda: not running.running)

    live.refresh = read_slowly
    asyncio.run(stop_meanwhile())
    stopped.set()
    for reader in readers:
        reader.join()

    assert "fault" not in caplog.text
