"""Carry out one stage of one job, under tickets that already hold its locks.

The bot starts this as a process of its own, before there is a job for it. Once it has one, it outlives the bot.
A terminal calls `supervise` itself.
"""

import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from importlib import import_module
from math import inf
from pathlib import Path
from pkgutil import walk_packages
from typing import TypeVar

import msgspec

import onelane.jobs.steps
from onelane.jobs.errors import EXPECTED, StoreError, explained
from onelane.jobs.git.folder import WouldOverwrite
from onelane.jobs.git.repository import LocalWorkError
from onelane.jobs.hosts.lookout import Lookout
from onelane.jobs.model import Job, State
from onelane.jobs.model.events import StepsLeft
from onelane.jobs.run import handover
from onelane.jobs.run.barriers import kept_out
from onelane.jobs.run.host import mark_turn, own_job, ran_before
from onelane.jobs.run.logs import Log
from onelane.jobs.secrets.known import KnownSecrets
from onelane.jobs.steps.barriers import heed_barriers
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.stopping import Deferred, JobStopped, NeedsAnswer, StepFailed, Turn, offers
from onelane.jobs.store import Store, retry_write, waiting_for_store
from onelane.jobs.waiting import catch_signals
from onelane.locking.syscalls import duplicate_high
from onelane.locking.ticket import Ticket

Result = TypeVar("Result")
Transition = Callable[[], bool]  # one of the store's, with its arguments
Echo = Callable[[str, Callable[[], object]], None]  # shows text, and may wait only until the job must stop

_STORE_TIMEOUT = 60
_KEEP_TRYING_TO_RECORD = 3600

# Every step's function registers itself. All are loaded before any runs, since a step may upgrade onelane.
for _module in walk_packages(onelane.jobs.steps.__path__, "onelane.jobs.steps."):
    import_module(_module.name)


def supervise(
    home: Path, store: Store, job: Job, tickets: Sequence[Ticket], signals: Sequence[int], echo: Echo | None = None
) -> None:
    """Claim a waiting job, run what is left of its stage, record where that leaves it, and release the tickets."""
    with ExitStack() as stack:
        for ticket in tickets:
            stack.callback(ticket.release)
        log = stack.enter_context(closing(Log(home, job.id)))
        turn = Turn(home, store, job, tickets, signals)

        def write(text: str) -> None:
            log.write(text)
            if echo:
                echo(text, turn.reason)

        def retry(change: Callable[[], Result], seconds: float) -> Result:
            """Wait for the store, since a job's turn and outcome exist nowhere else. A new signal ends the wait."""
            deadline, caught = time.monotonic() + seconds, len(signals)
            return retry_write(
                change, lambda line: write(f"{line}\n"), lambda: time.monotonic() > deadline or len(signals) > caught
            )

        if running := retry(lambda: _claim(home, store, job), job.ready_at + job.plan.wait - time.time()):
            turn.job = running
            turn.start_clock()
            context = Context(turn, write)
            if job.host:
                turn.lookout = stack.enter_context(closing(Lookout(store, running)))
            with waiting_for_store(context.log, turn.raise_if_stopped):
                transition = _run_stage(context)
            # A partition ends however long it lasts, and a store file that was removed never comes back.
            retry(lambda: _record(context, transition), inf if job.host else _KEEP_TRYING_TO_RECORD)


def _claim(home: Path, store: Store, job: Job) -> Job | None:
    """Start a job, or end it if it may no longer start."""
    with store.transaction():
        if job.unknown:  # onelane has been downgraded under the bot
            store.jobs.end(job, State.FAILED, job.unknown.explanation)
        elif again := ran_before(home, job):
            store.jobs.end(job, State.INTERRUPTED, again)
        elif store.hosts.forgotten():
            store.jobs.skip(job, "refused", f"Its host, {job.host}, has been declared gone.")
        elif fault := kept_out(store, job, time.time()):
            store.jobs.skip(job, "frozen", fault)
        elif busy := _folder_in_use(store, job):
            store.jobs.skip(job, "busy", busy)
        else:
            return store.jobs.start(job)
    return None


def _folder_in_use(store: Store, job: Job) -> str | None:
    """Say which running job works in one of this job's folders. A renamed project's new lock does not keep it out."""
    ours = {folder: name for name, folder in job.folders.items()}
    for other in store.jobs.running(job.host) if ours else ():
        for name, folder in other.folders.items():
            if ours.get(folder, name) != name:
                return f"{other.label} is still working in {folder}, under the name {name}. Try again when it ends."
    return None


def _run_stage(context: Context) -> Transition:
    """Run the steps that are left in the job's stage, and return the transition that follows from them."""
    job, jobs = context.job, context.store.jobs
    steps = job.present_stage.steps
    for index in range(job.step, len(steps)):
        try:
            _prepare(context, index)
            if index == job.step and job.host:
                mark_turn(context.home, job)
            if index == job.step and job.plan.despite_freeze:
                heed_barriers(context)
            perform(steps[index], context)
        except NeedsAnswer as asking:
            return partial(jobs.await_answer, job, index, asking.question)
        except Deferred as deferred:
            return partial(jobs.defer, job, index, deferred.deferral)
        except Exception as error:
            stop = _as_stop(error, context)
            context.progress.offers += stop.offers
            return partial(jobs.end, job, stop.state, context.mask(str(stop)), stop.reason)
    if job.stage + 1 < len(job.plan.stages):
        return partial(jobs.next_stage, job)
    return partial(jobs.end, job, State.SUCCEEDED)


def _prepare(context: Context, index: int) -> None:
    """Before a step: note how far the job has come, learn today's secrets, and raise if the job must stop."""
    job = context.job
    context.plan_step = job.position + index - job.step
    context.progress.shortfall = StepsLeft(context.plan_step)
    context.learn_secrets()
    if clone := getattr(job.plan.steps[context.plan_step], "clone", None):
        context.known.learn_later(Path(clone.path))
    context.turn.raise_if_stopped()


def _as_stop(error: Exception, context: Context) -> JobStopped:
    """The outcome that a step's error means. A fault of onelane's own has its traceback logged."""
    if isinstance(error, JobStopped):
        return error
    if isinstance(error, LocalWorkError):
        ways_out = ("sync", "shelve") if isinstance(error, WouldOverwrite) else ("shelve",)
        return StepFailed(str(error), *offers(error.project, *ways_out))
    if isinstance(error, EXPECTED):
        return StepFailed(explained(error))
    context.log(traceback.format_exc())
    return StepFailed(f"{explained(error)} The log has the details.")


def _record(context: Context, transition: Transition) -> None:
    """Store where a stage has left its job. One that was cancelled at the last moment does not go on."""
    jobs, number = context.store.jobs, context.job.id
    context.require_stored()
    progress = context.progress.masked(context.mask)
    with context.store.transaction():
        if transition():
            jobs.set_progress(number, progress)
            if (name := jobs.cancelled_by(number)) and not (job := jobs[number]).finished:
                jobs.cancel(job, name)


def _warm_up(home: Path, store: Store) -> None:
    """Do now what is slow only the first time, so that a job does not wait for it."""
    msgspec.json.Decoder(Job)
    KnownSecrets(home, ()).learn(())  # compiles the patterns that find them
    # Linux pauses a process that has threads for about 10 ms when its table of descriptors must grow.
    os.close(duplicate_high(sys.stdin.fileno()))
    with suppress(StoreError):  # PostgreSQL loads a table's definition when a connection first reads it
        store.jobs.running(store.host)
        store.hosts.forgotten()


def main(home: Path) -> None:
    """Get ready, wait for the bot to send a job, and carry it out."""
    store = Store(home, timeout=_STORE_TIMEOUT)
    _warm_up(home, store)
    if not (received := handover.receive()):
        return
    signals = catch_signals()
    assignment, tickets = received
    store.check_in_place()
    with own_job(home, assignment.job):
        job = assignment.planned or store.jobs[assignment.job]
        if (job.state, job.turn) == (State.WAITING, assignment.turn):
            supervise(home, store, job, tickets, signals)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except EXPECTED as error:
        with suppress(OSError):  # the worker that would read this may be gone
            print(explained(error), file=sys.stderr)
        sys.exit(1)
    os._exit(0)  # all is stored, and unloading every module would take the processor from the next job's start
