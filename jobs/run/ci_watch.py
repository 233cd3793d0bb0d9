"""Read CI for the jobs that wait for it, and send each back to the queue once waiting is over.

The process that queues a job does this, so a look takes no lock and starts no supervisor. It decides nothing: the
job's step reads CI again, under its locks.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from onelane.jobs.errors import StoreError
from onelane.jobs.forges.verdict import is_awaited, next_look, read
from onelane.jobs.model import Job, Verdict
from onelane.jobs.secrets.known import KnownSecrets
from onelane.jobs.store import Store

_LATE = 120  # seconds past a job's deadline. Only a process that was down or asleep looks later than this.
_MOST_AT_ONCE = 16


class CiWatch:
    """Looks on threads, since the queue must not wait for a forge. The store says when a job's next look is due."""

    def __init__(self, home: Path, store: Store) -> None:
        self._home = home
        self._store = store
        self._looking: set[int] = set()

    def begin_look(self, job: Job) -> None:
        """Read a job's CI on a thread, if one is free. Otherwise the job stays due, and comes here again."""
        if job.id not in self._looking and len(self._looking) < _MOST_AT_ONCE:
            self._looking.add(job.id)
            threading.Thread(target=self._look_on_thread, args=(job,), daemon=True).start()

    def look(self, job: Job, now: float) -> None:
        jobs, query, deadline = self._store.jobs, job.progress.ci_query, job.deferral and job.deferral.deadline
        assert job.deferral and deadline
        if now > deadline + _LATE:
            jobs.skip(job, "expired", "Its wait for CI ran out while onelane was down or asleep.")
            return
        if earlier := job.deferral.behind:
            if jobs[earlier].is_merging and now < deadline:
                jobs.defer_further(job, now + 1)
            else:
                jobs.resume(job)
            return
        assert query
        verdict = read(query, self._home, now)
        if is_awaited(verdict) and now < deadline:
            self._show(job, verdict)
            jobs.defer_further(job, min(next_look(verdict, query, now), deadline))
        else:
            jobs.resume(job)

    def _look_on_thread(self, job: Job) -> None:
        try:
            self.look(job, time.time())
        except Exception:  # the step will meet the same fault, and tell of it
            with suppress(StoreError):
                self._store.jobs.resume(job)
        finally:
            self._store.close()
            self._looking.discard(job.id)

    def _show(self, job: Job, verdict: Verdict) -> None:
        """Have the card show a verdict, if that is news."""
        if job.progress.ci and replace(job.progress.ci, retry_at=verdict.retry_at) == verdict:
            return
        known = KnownSecrets(self._home, job.plan.withheld)
        known.learn(map(Path, job.plan.folders.values()))
        progress = replace(job.progress, ci=verdict.masked(known.masker.mask))
        with self._store.transaction():
            if self._store.jobs[job.id].turn == job.turn:
                self._store.jobs.set_progress(job.id, progress)
                self._store.jobs.redraw(job)
