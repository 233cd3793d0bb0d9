"""Look after the jobs that nobody else will: interrupt those whose owner has died, and expire old questions."""

import signal
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from onelane.jobs import paths
from onelane.jobs.errors import EXPECTED
from onelane.jobs.model import QUESTION_LASTS, Job, State
from onelane.jobs.process import kill, tags
from onelane.jobs.run.host import bot_pid, lock_queues, session_of, take_over_job
from onelane.jobs.store import Store
from onelane.locking.directory import remove


def recover(home: Path, store: Store, jobs: Iterable[Job]) -> None:
    """Continue stopped owners and close abandoned jobs. A terminal does this first, since there may be no bot."""
    continue_stopped_owners(home)
    for thread in close_abandoned(home, store, jobs, time.time()):
        thread.join()


def continue_stopped_owners(home: Path) -> None:
    """Send SIGCONT to each job's owner that is stopped. It would keep its locks past a cancellation or a time limit."""
    with suppress(*EXPECTED, psutil.Error):
        places = [place for places in lock_queues(home).values() for place in places if place.job]
        owners = {place.program or place.pid: place for place in places}
        owners.pop(bot_pid(home) or 0, None)  # it only keeps the places of waiting jobs
        for pid, place in owners.items():
            if (owner := kill.process_of(place, pid)) and owner.status() == psutil.STATUS_STOPPED:
                kill.send(owner, signal.SIGCONT)


def close_abandoned(home: Path, store: Store, jobs: Iterable[Job], now: float) -> list[threading.Thread]:
    """End those of these jobs that are abandoned. Dead owners' steps are stopped on threads, which it returns."""
    threads = []
    for job in jobs:
        if job.state is State.ASKING and job.question and now > job.question.asked_at + QUESTION_LASTS:
            store.jobs.skip(job, "expired", "Nobody answered its question within an hour.")
        elif job.host == store.host and _needs_owner(job):  # another host's flock cannot be seen from here
            with take_over_job(home, job.id) as ownerless:
                pass
            if ownerless:
                threads.append(threading.Thread(target=_interrupt, args=(home, store, job.id), daemon=True))
                threads[-1].start()
    return threads


def _needs_owner(job: Job) -> bool:
    """Whether a job must have a live owner: its supervisor while it runs, or its terminal throughout."""
    return not job.finished and (job.state is State.RUNNING or job.run_by == "terminal")


def _interrupt(home: Path, store: Store, number: int) -> None:
    """Stop what is left of an ownerless job, and end it. On an error it stays as it is, to be found again."""
    with suppress(*EXPECTED), take_over_job(home, number) as ownerless:
        job = store.jobs[number]  # its owner may have recorded an outcome, and then left
        if ownerless and _needs_owner(job):
            _stop_remains(home, job)
            owner = "terminal" if job.run_by == "terminal" else "process"
            explanation = f"Its {owner} died, or the machine went down. It was not run again."
            store.jobs.end(job, State.INTERRUPTED, explanation)
    store.close()


def _stop_remains(home: Path, job: Job) -> None:
    """Stop the step of a job whose owner has died, in case its guard was killed too, and free the job's locks."""
    if session := session_of(home, job):
        kill.stop_session(session.id if kill.belongs_to(session, job.id) else None, session.tag)
        tags.in_home(home, session.tag).remove()
    # What was left running still has the tickets if they could not be taken back, as on a full disk.
    for places in lock_queues(home).values():
        for place in places:
            if place.job == job.id:
                remove(paths.locks(home), place)
