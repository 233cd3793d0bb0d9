"""Decide what starts when, and give each job whose turn has come to a worker thread."""

import logging
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from onelane.jobs.errors import LogOnce, StoreError
from onelane.jobs.model.job import Job, State
from onelane.jobs.run.queue import LOOK_EVERY, JobQueue
from onelane.jobs.store import Store, retry_write
from onelane.locking.ticket import Ticket

logger = logging.getLogger(__name__)

_MOST_THREADS = 1024  # the pool makes a thread only when it needs one, and `workers` may be edited at any time


class Runner:
    """Runs every job but those of terminals. Supervisors that it has started go on when it stops."""

    def __init__(self, store: Store, workers: int) -> None:
        self.workers = workers
        self._store = store
        self._lineup = JobQueue(store, mine=lambda job: job.runner == "bot")
        self._pool = ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="worker")
        self._woken, self._waker = os.pipe()
        self._stopped, self._stopper = os.pipe()
        os.set_blocking(self._waker, False)
        os.set_blocking(self._woken, False)
        self._stopping = threading.Event()

    def run(self) -> None:
        """Tick until `stop`."""
        log_once = LogOnce()
        while not self._stopping.is_set():
            with suppress(BlockingIOError):
                os.read(self._woken, 1 << 16)
            try:
                self.tick(time.time())
                log_once.reset()
                self._lineup.sleep(self._woken)
            except Exception as error:
                log_once.exception("No job can start for now.", error)
                self._stopping.wait(LOOK_EVERY)
        self._lineup.close()
        self._pool.shutdown()

    def tick(self, now: float) -> None:
        """Reap, expire, queue and start, without waiting for any job."""
        for job, tickets in self._lineup.tick(now, self._admits):
            self._pool.submit(self._work, job, tickets)

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b".")

    def stop(self) -> None:
        self._stopping.set()
        os.write(self._stopper, b".")
        self.wake()

    def _admits(self, job: Job, working: Sequence[Job]) -> bool:
        # `working` comes from the store, so supervisors that outlived an earlier bot take up workers too.
        busy = [other.plan.stages[other.stage].agent for other in working if other.runner == "bot"]
        agent = job.plan.stages[job.stage].agent
        if self.workers == 1:  # an agent would fill this pool, so it gets a thread beside it
            return agent not in busy
        return len(busy) < self.workers and (not agent or sum(busy) < self.workers - 1)

    def _work(self, job: Job, tickets: list[Ticket]) -> None:
        try:
            last_words = self._supervise(job, tickets)
        except OSError as error:
            last_words = str(error)
        if last_words is not None:
            self._close_unclaimed(job, last_words)
        self.wake()

    def _close_unclaimed(self, job: Job, last_words: str) -> None:
        """A supervisor that has claimed its job is past this state, and is looked after by recovery."""
        explanation = f"Its process ended before its first step. {last_words}".strip()

        def close() -> None:
            if self._store.jobs[job.id].state is State.WAITING:  # so that a job that has run costs no write
                self._store.jobs.end(job, State.INTERRUPTED, explanation)

        with suppress(StoreError):
            retry_write(close, logger.error, self._stopping.is_set)

    def _supervise(self, job: Job, tickets: list[Ticket]) -> str | None:
        """Start a supervisor, and return the last line that it printed, or None if the bot stops first."""
        # -P: the supervisor must never import a module from the folder that the bot was started in.
        program = [sys.executable, "-P", "-m", "onelane.jobs.supervisor"]
        try:
            supervisor = subprocess.Popen(
                [*program, str(self._store.home), str(job.id), str(job.turn), *(ticket.pack() for ticket in tickets)],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[descriptor for ticket in tickets for descriptor in ticket.descriptors()],
                start_new_session=True,
            )
            for ticket in tickets:
                ticket.note_program(supervisor.pid)
        finally:
            for ticket in tickets:
                ticket.hand_over()
        assert supervisor.stdout
        # A thread inside `Popen.wait` would keep the bot from exiting, so the pipe's end stands in for the process's.
        poller = select.poll()
        poller.register(supervisor.stdout, select.POLLIN)
        poller.register(self._stopped, select.POLLIN)
        printed = b""
        with supervisor.stdout as pipe:
            while self._stopped not in dict(poller.poll()):
                if not (data := os.read(pipe.fileno(), 4096)):
                    supervisor.wait()
                    return printed.decode(errors="replace").strip().rpartition("\n")[2]
                printed = (printed + data)[-4096:]
        return None
