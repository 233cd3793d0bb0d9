"""Look after the jobs that nobody else will: those whose owner has died or is stopped, and expired questions."""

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
    """What a terminal does before each command, since there may be no bot to do it."""
    host.continue_stopped_owners(home)
    return close_abandoned(home, store, jobs, now)


def close_abandoned(home: Path, store: Store, jobs: Iterable[Job], now: float) -> list[threading.Thread]:
    """Look over unfinished jobs. It never blocks: it returns the threads on which dead owners' steps are stopped."""
    threads = []
    for job in jobs:
        if job.state is State.ASKING and job.question and now > job.question.asked_at + QUESTION_LASTS:
            explanation = "Nobody answered its question within an hour."
            store.jobs.skip(job, "expired", explanation)
        elif _claimed(job):
            with host.take_over_job(home, job.id) as ownerless:
                pass
            if ownerless:
                threads.append(threading.Thread(target=_interrupt, args=(home, store, job.id), daemon=True))
                threads[-1].start()
    return threads


def _claimed(job: Job) -> bool:
    return not job.finished and (job.state is State.RUNNING or job.runner == "terminal")


def _interrupt(home: Path, store: Store, number: int) -> None:
    # On any error the job stays as it is, and the next look finds it again.
    with suppress(StoreError, LockError, OSError), host.take_over_job(home, number) as ownerless:
        job = store.jobs[number]  # its owner may have recorded an outcome, and then left
        if ownerless and _claimed(job):
            host.stop_remains(home, job)
            owner = "terminal" if job.runner == "terminal" else "process"
            explanation = f"Its {owner} died, or the machine went down. It was not run again."
            store.jobs.end(job, State.INTERRUPTED, explanation)
    store.close()
