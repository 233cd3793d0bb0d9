"""A job that waits with no lock: out of the queue's sight, back when it is due or resumed, and open to `cancel`."""

import time

import pytest

from onelane.jobs.model import Address, Deferral, Job, Person, Plan, Script, Shell, Stage, State
from onelane.jobs.run import host
from onelane.jobs.run.queue import JobQueue


@pytest.fixture
def queue(world):
    queue = JobQueue(world.home, world.store, mine=lambda job: job.run_by == "bot")
    yield queue
    queue.close()


def deferred(store, until, run_by="bot"):
    """A job with a settled card, whose second step has deferred it."""
    plan = Plan(stages=(Stage(("site",), (Shell("a", "/", Script(("true",))),) * 2),), wait=5, time_limit=5)
    names = {"command": "run a", "title": "run a", "verb": "run", "project": "site", "lane": "site"}
    unset = dict.fromkeys(("target", "change", "schedule"))
    rest = {"requester": Person("U0ANN", "Ann", "slack"), "plan": plan, "created_at": 0, "ready_at": 0}
    job = store.jobs.start(store.jobs.add(Job(id=0, state=State.WAITING, run_by=run_by, **names, **unset, **rest)))
    store.jobs.defer(job, 1, Deferral(until=until))
    store.messages.add(f"card {job.id}", "{}", Address(channel="C0"), job=job.id, settled=True)
    return store.jobs[job.id]


def test_it_has_no_ticket_and_uses_none_of_its_wait_until_it_is_due(world, queue):
    now = time.time()
    job = deferred(world.store, now + 1)

    assert queue.tick(now) == []
    assert (queue.jobs, host.lock_queues(world.home), world.store.messages.pending()) == ({}, {}, {})
    assert (world.store.jobs.count_waiting("site"), world.store.jobs.last_waiting("site")) == ((0, 0), None)

    ((started, (ticket,)),) = queue.tick(now + 1)
    ticket.release()
    assert (started.id, started.step, started.deferral) == (job.id, 1, job.deferral)
    assert len(world.store.messages.pending()) == 1


def test_it_is_resumed_once_and_not_after_it_was_cancelled(world):
    jobs = world.store.jobs
    resumed, cancelled = (deferred(world.store, time.time() + 3600) for _ in range(2))

    jobs.cancel(cancelled, "Bob")

    assert [jobs.resume(job) for job in (resumed, resumed, cancelled)] == [True, False, False]
    assert [jobs[job.id].state for job in (resumed, cancelled)] == ["waiting", "cancelled"]
    assert len(world.store.messages.pending()) == 2


def test_it_is_interrupted_if_its_terminal_has_died(world, queue):
    job = deferred(world.store, time.time() + 3600, run_by="terminal")

    queue.tick(time.time())

    assert world.wait_for_job(job.id).state == "interrupted"
