"""The bot's job runner: give each job whose turn has come to a supervisor, and keep a spare one ready."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf
from pathlib import Path

from onelane.jobs.errors import EXPECTED, LogOnce, StoreError, explained
from onelane.jobs.model import Job, State
from onelane.jobs.run.handover import SupervisorProcess
from onelane.jobs.run.host import ran_before
from onelane.jobs.run.queue import POLL_EVERY, JobQueue, Replan
from onelane.jobs.run.waiter import JoinElsewhere
from onelane.jobs.store import Store, retry_write
from onelane.jobs.waiting import Wakeup
from onelane.locking.ticket import Ticket

logger = logging.getLogger(__name__)

_MOST_THREADS = 1024  # the pool makes a thread only when it needs one, and `workers` may be edited at any time
_HEAD_START = 0.05  # a job has begun its first step by then, so the next spare's imports do not slow it


class Runner:
    """Runs every job but those of terminals. Supervisors that have a job go on when it stops."""

    def __init__(
        self,
        home: Path,
        store: Store,
        workers: Callable[[], int],
        replan: Replan | None = None,
        elsewhere: JoinElsewhere | None = None,
    ) -> None:
        self._workers = workers
        self._home = home
        self._store = store
        self._queue = JobQueue(home, store, mine=lambda job: job.run_by == "bot", replan=replan, elsewhere=elsewhere)
        self._pool = ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="worker")
        # A copy, since what the bot later takes from `.env` for itself would hide an edit of that file from jobs.
        self._env = dict(os.environ)
        self._spare: SupervisorProcess | None = None
        self._spare_due = 0.0
        self._wakeup = Wakeup()
        self._stopping = threading.Event()

    def run(self) -> None:
        """Tick until `stop`. Workers are left waiting on their supervisors, so end the process with `os._exit`."""
        with self._store.listening("jobs", self.wake, about=self._store.host):
            self._tick_until_stopped()
        self._queue.close()
        if self._spare:
            self._spare.dismiss()

    def _tick_until_stopped(self) -> None:
        log_once = LogOnce()
        while not self._stopping.is_set():
            self._wakeup.clear()
            try:
                self.tick(time.time())
                log_once.reset()
                self._queue.sleep(self._wakeup.fileno(), until=self._spare_due)
            except Exception as error:
                log_once.exception("No job can start for now.", error)
                self._stopping.wait(POLL_EVERY)

    def tick(self, now: float) -> None:
        """Move the queue on, give a worker to each job that may start, and replace the spare. It waits for no job."""
        for job, tickets in self._queue.tick(now, self._admits):
            self._pool.submit(self._work, job, tickets, self._spare)
            self._spare, self._spare_due = None, time.monotonic() + _HEAD_START
        if time.monotonic() >= self._spare_due:
            self._spare_due = inf
            with suppress(*EXPECTED):  # the next job starts its own supervisor, and reports the cause
                self._spare = self._start_supervisor()

    def wake(self) -> None:
        self._wakeup.set()

    def stop(self) -> None:
        self._stopping.set()
        self.wake()

    def _admits(self, job: Job, working: Sequence[Job]) -> bool:
        """Whether a worker is free for a job. Agents never take the last one."""
        # `working` comes from the store, so supervisors that outlived an earlier bot take up workers too.
        busy = [other.present_stage.agent for other in working if other.run_by == "bot"]
        agent = job.present_stage.agent
        workers = self._workers()
        if workers == 1:  # an agent would fill this pool, so it gets a thread beside it
            return agent not in busy
        return len(busy) < workers and (not agent or sum(busy) < workers - 1)

    def _start_supervisor(self) -> SupervisorProcess:
        self._store.check_in_place()  # a new process could not tell that the file has been replaced
        return SupervisorProcess(self._home, self._env)

    def _work(self, job: Job, tickets: list[Ticket], spare: SupervisorProcess | None) -> None:
        """See a job through one stage, on a worker thread."""
        try:
            cause = self._hand_over(job, tickets, spare).last_line()
        except EXPECTED as error:
            cause = explained(error)
        self._close_unclaimed(job, f"Its process ended before its first step. {cause}".strip())
        self.wake()

    def _hand_over(self, job: Job, tickets: list[Ticket], spare: SupervisorProcess | None) -> SupervisorProcess:
        """Give a job to the spare or, if there is none alive, to a new supervisor."""
        try:
            if spare:
                if spare.assign(job, tickets):
                    return spare
                spare.dismiss()
            supervisor = self._start_supervisor()
            supervisor.assign(job, tickets)
            return supervisor
        finally:
            for ticket in tickets:
                ticket.hand_over()

    def _close_unclaimed(self, job: Job, explanation: str) -> None:
        """End a job that its supervisor has left waiting. One that was claimed is looked after by recovery."""

        def close() -> None:
            if self._store.jobs[job.id].state is State.WAITING:  # so that a job that has run costs no write
                self._store.jobs.end(job, State.INTERRUPTED, ran_before(self._home, job) or explanation)

        with suppress(StoreError):
            retry_write(close, logger.error, self._stopping.is_set)
