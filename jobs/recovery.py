"""Close the jobs that nobody else will: those whose owner has died, and questions that have run out."""

import threading
from collections.abc import Iterable
from contextlib import suppress

from onelane.jobs import sessions
from onelane.jobs.model.job import QUESTION_LASTS, UNFINISHED, Job, State
from onelane.jobs.ownership import take_over
from onelane.jobs.store import Store, StoreError
from onelane.locking.errors import LockError
from onelane.locking.ticket import queue, remove


def recover(store: Store, jobs: Iterable[Job], now: float) -> list[threading.Thread]:
    """Look over unfinished jobs. It never blocks: it returns the threads on which dead owners' steps are stopped."""
    threads = []
    for job in jobs:
        if job.state is State.ASKING and job.question and now > job.question.asked_at + QUESTION_LASTS:
            explanation = "Nobody answered its question within an hour."
            store.jobs.move(job, [State.ASKING], State.SKIPPED, reason="expired", explanation=explanation)
        elif _claimed(job):
            with take_over(store.home, job.id) as ownerless:
                pass
            if ownerless:
                threads.append(threading.Thread(target=_interrupt, args=(store, job.id), daemon=True))
                threads[-1].start()
    return threads


def _claimed(job: Job) -> bool:
    return not job.finished and (job.state is State.RUNNING or job.requester.via == "terminal")


def _interrupt(store: Store, number: int) -> None:
    # On any error the job stays as it is, and the next look finds it again.
    with suppress(StoreError, LockError, OSError), take_over(store.home, number) as ownerless:
        job = store.jobs[number]  # its owner may have recorded an outcome, and then left
        if ownerless and _claimed(job):
            if job.session and sessions.belongs_to(job.session, job.id):  # its guard was killed too
                sessions.stop(job.session.id)
            # A server that an earlier step left running has inherited the tickets, and would keep them alive.
            for key in job.locks:
                for place in queue(store.home / "locks", key):
                    if place.job == job.id:
                        remove(store.home / "locks", place)
            owner = "terminal" if job.requester.via == "terminal" else "process"
            explanation = f"Its {owner} died, or the machine went down. It was not run again."
            store.jobs.move(job, UNFINISHED, State.INTERRUPTED, explanation=explanation)
    store.close()
