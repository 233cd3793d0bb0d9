"""Carry out one stage of one job, under tickets that already hold its locks.

The bot starts this as a process of its own, which outlives it. A terminal calls `supervise` itself.
"""

import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import onelane.jobs.steps
from onelane.jobs.errors import ConfigError, StoreError, explained
from onelane.jobs.model.job import Job, State
from onelane.jobs.run.host import own
from onelane.jobs.run.logs import Log
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.errors import JobStopped, NeedsAnswer, StepFailed
from onelane.jobs.steps.monitor import StopMonitor
from onelane.jobs.store import Store
from onelane.locking.errors import LockError
from onelane.locking.ticket import Ticket

Echo = Callable[[str, Callable[[], object]], None]  # shows text, and may wait only until the job must stop

_STORE_PATIENCE = 60
_KEEP_TRYING_TO_RECORD = 3600

# Every step's function registers itself. All are loaded before any runs, since a step may upgrade onelane.
for _module in walk_packages(onelane.jobs.steps.__path__, "onelane.jobs.steps."):
    import_module(_module.name)


def catch_signals() -> list[int]:
    """Collect the signals that ask this process to stop, so that it can stop its step and record why first."""
    caught: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda number, _: caught.append(number))
    return caught


def supervise(
    store: Store, job: Job, tickets: Sequence[Ticket], signals: Sequence[int], echo: Echo | None = None
) -> None:
    """Claim a waiting job, run what is left of its stage, record where that leaves it, and release the tickets."""
    with ExitStack() as stack:
        for ticket in tickets:
            stack.callback(ticket.release)
        steps = job.plan.stages[job.stage].steps
        log = stack.enter_context(closing(Log(store.home, job.id)))
        watch = StopMonitor(store, job, tickets, signals)

        def write(text: str) -> None:
            log.write(text)
            if echo:
                echo(text, watch.halt)

        def insist(change: Callable[[], bool], seconds: float) -> bool:
            return _insist(change, seconds, signals, write)

        def record(state: State, **changes: object) -> None:
            insist(lambda: _record(context, state, changes), _KEEP_TRYING_TO_RECORD)

        if not insist(lambda: _claim(store, job), job.ready_at + job.plan.wait - time.time()):
            return
        watch.start_clock()
        context = Context(store, job, tickets, write, watch)
        index = job.step
        try:
            for index in range(job.step, len(steps)):
                _prepare(context, index)
                perform(steps[index], context)
        except NeedsAnswer as asking:
            record(State.ASKING, step=index, question=asking.question)
        except Exception as error:
            halt = _as_halt(error, context)
            context.progress.offers += halt.offers
            explanation = context.masker.mask(str(halt).encode(errors="replace").decode())
            record(halt.state, reason=halt.reason, explanation=explanation)
        else:
            if job.stage + 1 < len(job.plan.stages):
                record(State.WAITING, stage=job.stage + 1, step=0)
            else:
                record(State.SUCCEEDED)


def _claim(store: Store, job: Job) -> bool:
    with store.transaction():
        if not job.plan.passes_freeze and (freeze := store.freezes.binding(job.plan.projects, job.requester)):
            explanation = freeze.describe(time.time())
            store.jobs.move(job, [State.WAITING], State.SKIPPED, reason="frozen", explanation=explanation)
            return False
        if busy := _folder_in_use(store, job):
            store.jobs.move(job, [State.WAITING], State.SKIPPED, reason="busy", explanation=busy)
            return False
        return store.jobs.move(job, [State.WAITING], State.RUNNING, started_at=job.started_at or time.time())


def _folder_in_use(store: Store, job: Job) -> str | None:
    """A project that is renamed gets another lock, which does not keep out a job that runs under the old name."""
    ours = {folder: name for name, folder in job.folders.items()}
    for other in store.jobs.running() if ours else ():
        for name, folder in other.folders.items():
            if ours.get(folder, name) != name:
                return f"{other.label} is still working in {folder}, under the name {name}. Try again when it ends."
    return None


def _prepare(context: Context, index: int) -> None:
    job = context.job
    left = [step for stage in job.plan.stages[job.stage :] for step in stage.steps][index:]
    aims = dict.fromkeys(filter(None, map(job.plan.aim_of, left)))
    context.progress.missing = f"not {' or '.join(aims)}" if aims else ""
    context.learn_secrets()
    if checkout := getattr(left[0], "checkout", None):
        context.known.learn_later(Path(checkout.path))
    context.check()


def _as_halt(error: Exception, context: Context) -> JobStopped:
    if isinstance(error, JobStopped):
        return error
    if isinstance(error, StoreError | ConfigError | LockError | OSError):
        return StepFailed(explained(error))
    context.log(traceback.format_exc())
    return StepFailed(f"This is a fault in onelane ({type(error).__name__}). The log has the details.")


def _record(context: Context, state: State, changes: dict[str, object]) -> bool:
    store, job = context.store, context.job
    changes = changes | {"progress": context.masked_progress(), "session": None}
    with store.transaction():
        if state in (State.WAITING, State.ASKING) and (name := store.jobs.cancelled_by(job.id)):
            state, changes["explanation"] = State.CANCELLED, f"{name} cancelled it."
        return store.jobs.move(job, [State.RUNNING], state, **changes)


def _insist(change: Callable[[], bool], seconds: float, signals: Sequence[int], write: Callable[[str], None]) -> bool:
    """Wait out a full disk or a locked store, since a job's turn and its outcome exist nowhere else."""
    deadline, caught, told = time.monotonic() + seconds, len(signals), False
    while True:
        try:
            return change()
        except StoreError as error:
            if time.monotonic() > deadline or len(signals) > caught:
                raise
            if not told:
                write(f"Waiting for the store. {error}\n")
                told = True
            time.sleep(0.5)


def main(home: str, number: str, turn: str, *packed: str) -> None:
    signals = catch_signals()
    store = Store(Path(home), patience=_STORE_PATIENCE)
    with own(store.home, int(number)):
        job = store.jobs[int(number)]
        if job.unknown:  # onelane has been downgraded under the bot
            store.jobs.move(job, [State.WAITING], State.FAILED, explanation=job.unknown.explanation)
        elif job.turn == int(turn):
            tickets = [Ticket.adopt(ticket, label=job.label, job=job.id) for ticket in packed]
            supervise(store, job, tickets, signals)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (StoreError, LockError, OSError) as error:
        with suppress(OSError):  # the worker that would read this may be gone
            print(error, file=sys.stderr)
        sys.exit(1)
