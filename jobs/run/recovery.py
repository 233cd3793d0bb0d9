"""End the jobs that nobody else will: those whose owner has died, and those whose question has expired."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from onelane.jobs.errors import StoreError
from onelane.jobs.model.job import QUESTION_LASTS, Job, State
from onelane.jobs.run import host
from onelane.jobs.store import Store
from onelane.locking.errors import LockError


def recover(home: Path, store: Store, jobs: Iterable[Job], now: float) -> list[threading.Thread]:
    """Continue stopped owners and close abandoned jobs. A terminal does this first, since there may be no bot."""
    host.continue_stopped_owners(home)
    return close_abandoned(home, store, jobs, now)


def close_abandoned(home: Path, store: Store, jobs: Iterable[Job], now: float) -> list[threading.Thread]:
    """End those of these jobs that are abandoned. Dead owners' steps are stopped on threads, which it returns."""
    threads = []
    for job in jobs:
        if job.state is State.ASKING and job.question and now > job.question.asked_at + QUESTION_LASTS:
            explanation = "Nobody answered its question within an hour."
            store.jobs.skip(job, "expired", explanation)
        elif _needs_owner(job):
            with host.take_over_job(home, job.id) as ownerless:
                pass
            if ownerless:
                threads.append(threading.Thread(target=_interrupt, args=(home, store, job.id), daemon=True))
                threads[-1].start()
    return threads


def _needs_owner(job: Job) -> bool:
    """Whether a job must have a live owner: its supervisor while it runs, or its terminal throughout."""
    return not job.finished and (job.state is State.RUNNING or job.runner == "terminal")


def _interrupt(home: Path, store: Store, number: int) -> None:
    """Stop what is left of an ownerless job, and end it. On an error it stays as it is, to be found again."""
    with suppress(StoreError, LockError, OSError), host.take_over_job(home, number) as ownerless:
        job = store.jobs[number]  # its owner may have recorded an outcome, and then left
        if ownerless and _needs_owner(job):
            host.stop_remains(home, job)
            owner = "terminal" if job.runner == "terminal" else "process"
            explanation = f"Its {owner} died, or the machine went down. It was not run again."
            store.jobs.end(job, State.INTERRUPTED, explanation)
    store.close()
