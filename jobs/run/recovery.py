"""Look after the jobs that nobody else will: those whose owner has died or is stopped, and expired questions."""

import signal
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from onelane.jobs.errors import StoreError
from onelane.jobs.model.job import QUESTION_LASTS, Job, State
from onelane.jobs.process import kill, tags
from onelane.jobs.run.host import SERVE, serve_directory, take_over
from onelane.jobs.store import Store
from onelane.locking.errors import LockError
from onelane.locking.ticket import queue, queues, remove


def recover(store: Store, jobs: Iterable[Job], now: float) -> list[threading.Thread]:
    """What a terminal does before each command, since there may be no bot to do it."""
    continue_stopped(store.home)
    return close_abandoned(store, jobs, now)


def continue_stopped(home: Path) -> None:
    """Send SIGCONT to each job's owner that is stopped. It would keep its locks past a cancellation or a time limit."""
    with suppress(LockError, OSError, psutil.Error):
        owners = {
            place.program or place.pid: place
            for places in queues(home / "locks").values()
            for place in places
            if place.job
        }
        for bot in queue(serve_directory(home), SERVE):  # it only keeps the places of waiting jobs
            owners.pop(bot.pid, None)
        for pid, place in owners.items():
            if (owner := kill.process_of(place, pid)) and owner.status() == psutil.STATUS_STOPPED:
                kill.send(owner, signal.SIGCONT)


def close_abandoned(store: Store, jobs: Iterable[Job], now: float) -> list[threading.Thread]:
    """Look over unfinished jobs. It never blocks: it returns the threads on which dead owners' steps are stopped."""
    threads = []
    for job in jobs:
        if job.state is State.ASKING and job.question and now > job.question.asked_at + QUESTION_LASTS:
            explanation = "Nobody answered its question within an hour."
            store.jobs.skip(job, "expired", explanation)
        elif _claimed(job):
            with take_over(store.home, job.id) as ownerless:
                pass
            if ownerless:
                threads.append(threading.Thread(target=_interrupt, args=(store, job.id), daemon=True))
                threads[-1].start()
    return threads


def _claimed(job: Job) -> bool:
    return not job.finished and (job.state is State.RUNNING or job.runner == "terminal")


def _interrupt(store: Store, number: int) -> None:
    # On any error the job stays as it is, and the next look finds it again.
    with suppress(StoreError, LockError, OSError), take_over(store.home, number) as ownerless:
        job = store.jobs[number]  # its owner may have recorded an outcome, and then left
        if ownerless and _claimed(job):
            if session := job.session:  # its guard may have been killed too
                kill.stop_session(session.id if kill.belongs_to(session, job.id) else None, session.tag)
                tags.in_home(store.home, session.tag).remove()
            # What was left running still has the tickets if they could not be taken back, as on a full disk.
            for key in job.locks:
                for place in queue(store.home / "locks", key):
                    if place.job == job.id:
                        remove(store.home / "locks", place)
            owner = "terminal" if job.runner == "terminal" else "process"
            explanation = f"Its {owner} died, or the machine went down. It was not run again."
            store.jobs.end(job, State.INTERRUPTED, explanation)
    store.close()
