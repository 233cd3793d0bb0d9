"""What a long queue and many old logs cost, counted in system calls and queries."""

import os
import shutil
import time
from collections import Counter
from contextlib import closing

import pytest
from msgspec.structs import replace

from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.bot.views.card import card
from onelane.jobs import paths
from onelane.jobs.model import Blocker
from onelane.jobs.run import host
from onelane.jobs.run.queue import JobQueue
from onelane.jobs.store import Store
from onelane.jobs.store.jobs import Jobs
from onelane.locking.ticket import Ticket, shared_key
from tests.support.harm import ANN
from tests.support.processes import wait_for

JOBS = 60


def send(world, text, person=ANN):
    return handle(Request(text=text, person=person, key="", reports=False), load(world.home), world.store)


def join(world, label):
    return Ticket.join(paths.locks(world.home), "work", label=label)


def in_line(world):
    return [place.job or place.label for place in host.lock_queue(world.home, "work")]


def start_next(queue):
    """Wait for the next job's turn, give up its lock, and return its number."""
    ((job, (ticket,)),) = wait_for(lambda: queue.tick(time.time()) or queue.sleep())
    ticket.release()
    return job.id


@pytest.fixture
def holder(world):
    world.configure('tasks.work = { steps = "true", wait = "1h" }')
    ticket = join(world, "holder")
    yield ticket
    ticket.release()


@pytest.fixture
def queue(world, holder):
    for _ in range(JOBS):
        send(world, "run work")
    with closing(JobQueue(world.home, world.store, mine=lambda job: True)) as queue:
        for _ in range(2):  # the second reads what the first has stored
            assert queue.tick(time.time()) == []
        yield queue


@pytest.fixture
def count_calls(monkeypatch):
    calls = Counter()

    def count(owner, name):
        def counted(*arguments, **options):
            calls[name] += 1
            return real(*arguments, **options)

        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    def begin():
        for owner, name in ((os, "open"), (os, "listdir"), (os, "scandir")):
            count(owner, name)
        return calls

    return begin


def test_while_nothing_moves_only_the_first_job_probes(queue, count_calls, monkeypatch):
    later = time.monotonic() + 60  # every probe is due
    monkeypatch.setattr(time, "monotonic", lambda: later)
    calls = count_calls()

    queue.tick(time.time())

    assert calls["open"] <= 2  # the holder's ticket, by the first job and by the sweep


@pytest.mark.both_engines
def test_a_long_queues_statuses_are_read_again_only_when_one_has_changed(world, monkeypatch):
    world.configure('tasks.work.steps = "true"')
    jobs, blocker, rows = world.store.jobs, Blocker("work", "holder", 0), []
    first = jobs[send(world, "run work").job]
    with world.store.transaction():
        for _ in range(JOBS):
            jobs.set_queued(jobs.add(replace(first, id=0)), blocker)

    def cancel_one_as_another_comes():
        jobs.cancel(jobs[2], "Ann")
        jobs.set_queued(jobs.add(replace(first, id=0)), blocker)

    def go_round_to_the_back():
        jobs.next_stage(jobs.start(jobs[3]))
        jobs.set_queued(jobs[3], blocker)

    def query(*arguments, real=world.store.database.query):
        rows.extend(found := real(*arguments))
        return found

    monkeypatch.setattr(world.store.database, "query", query)
    for change in (
        lambda: jobs.set_queued(first, None),
        lambda: jobs.set_queued(first, blocker),
        lambda: jobs.start(first),
        lambda: jobs.cancel(jobs[4], "Ann"),
        cancel_one_as_another_comes,
        go_round_to_the_back,
    ):
        jobs.statuses()
        before = jobs.statuses()
        rows.clear()
        assert jobs.statuses() is before and len(rows) <= 2
        change()
        assert before != jobs.statuses() == Jobs(world.store.database).statuses()


def test_a_new_job_lists_the_directory_once_and_its_card_not_at_all(world, queue, count_calls, monkeypatch):
    job, config = world.store.jobs[send(world, "run work").job], load(world.home)
    monkeypatch.setattr(queue, "_sweep", lambda now: None)
    calls = count_calls()

    queue.tick(time.time())
    reply = card(job, config, world.store, time.time())

    assert "61st in line" in reply.parts[0].text
    assert calls["listdir"] == 1
    assert calls["open"] < 10


def test_parked_jobs_keep_their_turns_around_a_program_and_a_cancelled_job(world, holder, queue):
    program = join(world, "program")
    last = send(world, "run work").job
    send(world, "cancel 2")
    queue.tick(time.time())
    assert f"{JOBS + 1}st in line" in card(world.store.jobs[last], load(world.home), world.store, 0).parts[0].text

    holder.release()

    assert [start_next(queue) for _ in range(JOBS - 1)] == [1, *range(3, JOBS + 1)]
    assert program.holds() and queue.tick(time.time()) == []
    program.release()
    assert start_next(queue) == last


def test_a_job_is_not_left_parked_behind_one_that_has_gone_to_share_a_holding(world, holder, monkeypatch):
    agents = send(world, "run work", replace(ANN, via="agent")).job
    behind = send(world, "run work").job
    sharer = Ticket.join(paths.locks(world.home), shared_key("work"), label="sharer")
    with closing(JobQueue(world.home, world.store, mine=lambda job: True)) as queue:
        monkeypatch.setattr(queue, "_sweep", lambda now: None)  # beside a long queue, the next is 20 s away
        for _ in range(2):
            queue.tick(time.time())
        awaiting = Ticket.join(paths.run(world.home), holder.id, label="agent", job=agents)
        queue.tick(time.time())
        assert in_line(world) == ["holder", behind]

        for ticket in (awaiting, holder, sharer):
            ticket.release()

        assert start_next(queue) == behind


def test_a_parked_job_gives_up_when_its_own_wait_has_run_out(world, queue):
    world.configure('tasks.work = { steps = "true", wait = "1m" }')
    hasty = world.store.jobs[send(world, "run work").job]
    for _ in range(2):
        queue.tick(time.time())

    queue.tick(hasty.ready_at + 60)

    assert world.store.jobs[hasty.id].reason == "busy"
    assert in_line(world) == ["holder", *range(1, JOBS + 1)]


def test_parked_jobs_whose_tickets_were_removed_join_again_in_order(world, queue):
    shutil.rmtree(paths.locks(world.home))
    other = join(world, "other")

    wait_for(lambda: queue.tick(time.time()) or len(in_line(world)) > JOBS)

    assert in_line(world) == ["other", *range(1, JOBS + 1)]
    other.release()


def test_opening_a_store_looks_at_no_log(world, count_calls):
    world.configure('tasks.work.steps = "true"')
    world.succeeds("run work")
    calls = count_calls()

    Store(world.home).close()

    assert calls["listdir"] + calls["scandir"] == 0
