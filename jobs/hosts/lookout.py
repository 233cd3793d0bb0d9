"""A running job's link to a database on another machine.

A call that meets a partition takes seconds to fail. So none is made on the thread that drains a step's output and
keeps its time limit.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import msgspec

from onelane.jobs.errors import StoreError
from onelane.jobs.model import Job, Progress
from onelane.jobs.store import Store, waiting_for_store

_LOOK_EVERY = 0.1
_WRITES_WITHIN = 2  # unless the database is out of reach
_THIS_JOB = "id = ? AND created_at = ?"  # a database that was restored gives numbers out again


class Lookout:
    """Saves a job's progress and records, and learns whether it must stop, on a thread of its own until `close`."""

    def __init__(self, store: Store, job: Job) -> None:
        self.cancelled_by: str | None = None
        self.ended = False  # by a person who has declared this host gone
        self._database = store.database
        self._job = job
        self._progress = self._saved = ""
        self._unwritten: deque[tuple[Callable[[], object], threading.Event]] = deque()
        self._fault: Exception | None = None
        self._woken = threading.Event()
        self._closed = False
        threading.Thread(target=self._run, name="lookout", daemon=True).start()

    def save(self, progress: Progress) -> None:
        self._progress = msgspec.json.encode(progress).decode()
        self._woken.set()

    def write(self, write: Callable[[], object]) -> None:
        """Have a write made once, after those before it. Wait a moment for that, unless they are stuck."""
        stuck, made = bool(self._unwritten), threading.Event()
        self._unwritten.append((write, made))
        self._woken.set()
        made.wait(0 if stuck else _WRITES_WITHIN)

    def require_written(self) -> None:
        if self._unwritten:
            raise StoreError("The database has yet to take this job's records.")
        fault, self._fault = self._fault, None
        if fault:
            raise fault

    def close(self) -> None:
        self._closed = True
        self._woken.set()

    def _run(self) -> None:
        while not self._closed:
            self._woken.clear()
            with suppress(StoreError):
                self._look()
                self._write_all()
            self._woken.wait(_LOOK_EVERY)
        self._database.close()

    def _write_all(self) -> None:
        while self._unwritten:
            write, made = self._unwritten[0]
            try:
                with waiting_for_store(lambda _: None, lambda: self._closed):  # so that no commit stays unheard
                    if not self.ended:  # or another host may have deployed since
                        write()
            except StoreError:
                raise
            except Exception as error:  # it would come again, and keep the job's locks for ever
                self._fault = error
            self._unwritten.popleft()
            made.set()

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
