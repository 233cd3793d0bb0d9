"""Stop a lock's holder that is not a job. The lock is never taken: it passes on when the holder's work has stopped."""

import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from onelane.jobs import paths
from onelane.jobs.model import Command, Evict, Gate, Offer, events
from onelane.jobs.process import kill
from onelane.jobs.run import host
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.evict_elsewhere import evict_elsewhere
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.text import span
from onelane.locking.ticket import Place, shared_key


@perform.register
def evict(step: Evict, context: Context) -> None:
    holder = next(iter(host.lock_queue(context.home, step.key)), None)
    if holder and holder.since > context.job.created_at and not step.gate:  # `--yes` meant whoever held it then
        step = replace(step, gate=Gate(f"evict {step.key}", takes_yes=False))
    if context.store.host and evict_elsewhere(step, holder, context):
        return
    if not holder:
        context.record(events.Evicted(step.key, None))
        return
    owner = kill.process_of(holder, holder.pid)
    work = _work(holder, owner, context.home).find()
    # An agent's job shares its holding, but does not descend from the process that holds it.
    sharers = [
        it for it in host.lock_queue(context.home, shared_key(step.key)) if kill.process_of(it, it.pid) not in work
    ]
    if job := next((place for place in (holder, *sharers) if place.job is not None), None):
        cancel = Offer(f"Cancel #{job.job}", Command("cancel", job=job.job))
        raise StepFailed(f"{step.key} is held by a job, {job.label}.", cancel)
    if psutil.Process() in work:
        raise StepFailed(f"{holder} started this very command, so stopping it would stop this too.")
    held_for = span(time.time() - holder.since)
    question = f"Stop {holder}, which has held {step.key} for {held_for}? Its work is cut short."
    context.confirm(step.gate, holder.id, question)

    with context.activity(f"stop {holder.label}"):
        _stop(holder, owner, context)
        if any(place.id == holder.id for place in host.lock_queue(context.home, step.key)):
            remedy = f"`lsof +D {paths.locks(context.home)}` shows it."
            raise StepFailed(f"A process that cannot be traced to {holder} still holds {step.key}. {remedy}")
    context.record(events.Evicted(step.key, str(holder)))


def _stop(holder: Place, owner: psutil.Process | None, context: Context) -> None:
    owners = [owner] if owner else []
    for process in filter(kill.running, (*owners, *_work(holder, owner, context.home).find())):
        if not kill.send(process, 0):
            raise StepFailed(f"Nothing was stopped: process {process.pid} is another user's, so only they can stop it.")
    # An earlier cancellation would let the owner release beside work that ignores SIGTERM.
    cancellable_at = time.monotonic() + kill.GRACE + 1

    def pause(seconds: float) -> None:
        time.sleep(seconds)
        if time.monotonic() > cancellable_at:
            context.turn.raise_if_stopped()

    try:
        # Paused, the owner cannot release the lock while something that it started is still working.
        if owner:
            kill.send(owner, signal.SIGSTOP)
        work = _work(holder, owner, context.home)
        kill.stop(work.find(), work.find, pause, context.log)
        cancellable_at = 0  # the work has stopped
        kill.stop(owners, pause=pause, report=context.log)
    finally:
        if owner:
            kill.send(owner, signal.SIGCONT)


def _work(holder: Place, owner: psutil.Process | None, home: Path) -> kill.Family:
    """All that the holder has started. A killed `onelane lock` leaves its program holding the lock."""
    started = [kill.process_of(holder, holder.program)]
    for sharer in host.lock_queue(home, shared_key(holder.key))[:1]:  # a program in an agent's shell
        if sharer.job is None and sharer.pid != holder.pid:
            started += [kill.process_of(sharer, pid) for pid in (sharer.pid, sharer.program)]
    with suppress(psutil.Error):
        started += owner.children() if owner else []
    return kill.Family(holder.id, members=filter(None, started))
