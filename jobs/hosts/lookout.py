"""A running job's link to a database on another machine.

A call that meets a partition takes seconds to fail. So none is made on the thread that drains a step's output and
keeps its time limit.
"""

import threading
from contextlib import suppress

import msgspec

from onelane.jobs.errors import StoreError
from onelane.jobs.model import Job, Progress
from onelane.jobs.store import Store

_LOOK_EVERY = 0.1
_THIS_JOB = "id = ? AND created_at = ?"  # a database that was restored gives numbers out again


class Lookout:
    """Saves a job's progress, and learns whether it must stop, on a thread of its own until `close`."""

    def __init__(self, store: Store, job: Job) -> None:
        self.cancelled_by: str | None = None
        self.ended = False  # by a person who has declared this host gone
        self._database = store.database
        self._job = job
        self._progress = self._saved = ""
        self._woken = threading.Event()
        self._closed = False
        threading.Thread(target=self._run, name="lookout", daemon=True).start()

    def save(self, progress: Progress) -> None:
        self._progress = msgspec.json.encode(progress).decode()
        self._woken.set()

    def close(self) -> None:
        self._closed = True
        self._woken.set()

    def _run(self) -> None:
        while not self._closed:
            self._woken.clear()
            with suppress(StoreError):
                self._look()
            self._woken.wait(_LOOK_EVERY)
        self._database.close()

    def _look(self) -> None:
        job, query = self._job, self._database.query
        if (progress := self._progress) != self._saved:
            # Only this process writes it during the turn, so it needs no write lock. One that comes late does nothing.
            in_turn = f"{_THIS_JOB} AND turn = ? AND state = 'running'"
            query(f"UPDATE jobs SET progress = ? WHERE {in_turn}", [progress, job.id, job.created_at, job.turn])
            self._saved = progress
        sql = f"SELECT cancelled_by, ended_at IS NOT NULL FROM jobs WHERE {_THIS_JOB}"
        for row in query(sql, [job.id, job.created_at]):
            self.cancelled_by, self.ended = row
