"""What a step works through: programs that are masked, logged and can be cancelled, and the job's progress."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import singledispatch
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

from onelane.jobs import paths
from onelane.jobs.errors import StoreError
from onelane.jobs.model.job import Activity, Job, Progress, Question
from onelane.jobs.model.steps import Gate, Step
from onelane.jobs.process import tags
from onelane.jobs.process.program import Listener, Program
from onelane.jobs.run.host import own_job
from onelane.jobs.secrets.known import KnownSecrets
from onelane.jobs.secrets.mask import Masker
from onelane.jobs.steps import environment
from onelane.jobs.steps.errors import NeedsAnswer, StepFailed
from onelane.jobs.steps.monitor import LOOK_EVERY, StopMonitor
from onelane.jobs.steps.relay import Relay
from onelane.jobs.store import Store, retry_write
from onelane.jobs.text import span
from onelane.locking.ticket import Ticket

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_UNDO_LIMIT = 120
_TAIL = 1 << 16


class Finished(NamedTuple):
    """How a program ended, with the end of its masked output."""

    code: int
    stdout: str
    stderr: str


class Captured(NamedTuple):
    """How a program ended, with all of its output. `stdout` is not masked."""

    code: int
    stdout: bytes
    stderr: str


class Context:
    def __init__(
        self, store: Store, job: Job, tickets: Sequence[Ticket], log: Callable[[str], None], watch: StopMonitor
    ) -> None:
        self.store = store
        self.job = job
        self.progress = job.progress
        self.step = 0  # which of the plan's steps is running
        self.known = KnownSecrets(store.home, job.plan.withheld)
        self._tickets = tickets
        self._log = log
        self._watch = watch
        self._undo_deadline: float | None = None

    @property
    def masker(self) -> Masker:
        self.known.learn_pending()
        return self.known.masker

    def learn_secrets(self, *folders: str) -> None:
        """Mask from now on what is secret in onelane's `.env`, the environment and these folders' `.env*` files."""
        self.known.learn(map(Path, folders))

    def secrets(self, names: Sequence[str], *, required: bool = True) -> dict[str, str]:
        """The values of listed secrets. The real environment wins over `.env`."""
        found = {name: value for name in names if (value := os.environ.get(name) or self.known.stored.get(name))}
        if required and (missing := [name for name in names if name not in found]):
            remedy = self.known.env_error or f"Add it to {paths.env(self.store.home)}."
            raise StepFailed(f"The secret {', '.join(missing)} is not set. {remedy}")
        return found

    def inherited(self) -> dict[str, str]:
        """The variables that every program gets."""
        return environment.for_steps(self.job, os.environ, self.known.stored)

    def log(self, line: str) -> None:
        self._log(self.masker.mask(line) + "\n")

    @contextmanager
    def activity(self, name: str) -> Iterator[Activity]:
        """Show a piece of work on the card. It is ticked off unless the block raises."""
        activity = Activity(name, time.time())
        self.progress.activities.append(activity)
        self.log(f"▸ {name}")
        self.save()
        try:
            yield activity
        except NeedsAnswer:  # the step starts again after the answer
            self.progress.activities.pop()
            raise
        activity.ended_at = time.time()

    def save(self) -> None:
        """Let the card catch up. A store that cannot be written is no reason to stop a deploy halfway."""
        with suppress(StoreError):
            self.store.jobs.set_progress(self.job.id, self.masked_progress())

    def insist(self, write: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        """Store what the job cannot go on without. Wait out a full disk or a locked store, until the job must stop."""
        return retry_write(lambda: write(*args, **kwargs), self.log, self.check)

    def masked_progress(self) -> Progress:
        return self.progress.masked(self.masker.mask)

    def confirm(self, gate: Gate | None, pin: str, text: str, details: Sequence[str] = ()) -> None:
        """Return if there is no gate, or it was answered for this very pin. Otherwise ask."""
        agreed = {(approval.question.subject, approval.question.pin) for approval in self.job.approvals}
        if gate and (gate.subject, pin) not in agreed:
            if any(subject == gate.subject for subject, _ in agreed):
                text = f"It changed after it was approved. {text}"
            lines = tuple(map(self.masker.mask, details))
            raise NeedsAnswer(
                Question(gate.subject, pin, self.masker.mask(text), lines, gate.approvers, time.time(), gate.takes_yes)
            )

    def check(self) -> None:
        """Raise if the job must stop. Call it often from any loop that is not running a program."""
        if self._undo_deadline is None:
            if halt := self._watch.halt():
                raise halt
        elif time.monotonic() > self._undo_deadline:
            raise StepFailed(f"Cleaning up took over {span(_UNDO_LIMIT)} and was stopped. Look at the folder.")

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.check()
            time.sleep(min(left, LOOK_EVERY))

    @contextmanager
    def undoing(self) -> Iterator[None]:
        """Put things back, or keep them safe. Neither a cancellation nor the time limit stops this block."""
        outer, self._undo_deadline = self._undo_deadline, time.monotonic() + _UNDO_LIMIT
        try:
            yield
        finally:
            self._undo_deadline = outer

    def run(
        self,
        arguments: Sequence[str],
        *,
        folder: str,
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        listen: Listener | None = None,
        until: Callable[[], bool] | None = None,
        sift: Callable[[bytes], bytes] = bytes,
        leave_background: bool = True,
    ) -> Finished:
        """Run a program that changes something.

        `listen` takes its raw stdout from the log, `sift` returns what to log of its stderr, and `until` ends it early.
        """
        stdout, stderr = _Output(self.known.masker, self._log), _Output(self.known.masker, self._log)
        relay = Relay(self.known.learn_again)
        hear = relay.to(listen or stdout.feed), relay.to(lambda data: stderr.feed(sift(data)))
        self._watch.look_afresh()
        with self._program(arguments, folder, env, stdin) as program:
            with own_job(self.store.home, self.job.id) as ownership:
                program.guard(ownership)
            self.insist(self.store.jobs.set_session, self.job.id, program.session)
            try:
                code = self._follow(program, *hear, until, relay.batching)
                if code < 0 or not leave_background:
                    program.stop()
                elif code > 0:  # it has ended by itself, and a service that it started may be meant to last
                    program.stop(spare_daemons=True)
            finally:
                relay.flush()
                stdout.close()
                stderr.close()
        with suppress(StoreError):  # what it left running must not be stopped if the supervisor dies later
            self.store.jobs.set_session(self.job.id, None)
        return Finished(code, stdout.tail, stderr.tail)

    def read(
        self,
        arguments: Sequence[str],
        *,
        folder: str,
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        listen: Listener | None = None,
    ) -> Captured:
        """Run a program that only reads, and log nothing. `listen` takes stdout as it comes, if it may be large."""
        stdout, stderr = bytearray(), _Output(self.known.masker, lambda _: None)

        def hear(complaint: bytes) -> None:
            self.known.learn_pending()
            stderr.feed(complaint)

        with self._program(arguments, folder, env, stdin) as program:
            code = self._follow(program, listen or stdout.extend, hear)
        stderr.close()
        return Captured(code, bytes(stdout), stderr.tail)

    @contextmanager
    def _program(
        self, arguments: Sequence[str], folder: str, env: Mapping[str, str] | None, stdin: bytes
    ) -> Iterator[Program]:
        self.check()
        if not os.path.isdir(folder):
            raise StepFailed(f"The folder {folder} is gone. Put it back, or correct its path in onelane.toml.")
        ours = {"PWD": folder, "ONELANE_HOME": str(self.store.home)}
        program = Program(
            arguments,
            folder=folder,
            env=self.inherited() | ours | dict(env or {}),
            tickets=self._tickets,
            tag=tags.in_home(self.store.home),
            stdin=stdin,
        )
        try:
            yield program
        finally:
            program.close()

    def _follow(
        self,
        program: Program,
        stdout: Listener,
        stderr: Listener,
        until: Callable[[], bool] | None = None,
        batching: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> int:
        program.begin(stdout, stderr)
        try:
            while True:
                with batching():
                    code = program.poll(0.05)
                if code is not None:
                    return code
                self.check()
                if until and until():
                    program.stop()
        except BaseException:
            program.stop()
            raise


class _Output:
    """One of a program's streams on its way to the log."""

    def __init__(self, masker: Masker, log: Callable[[str], None]) -> None:
        self.tail = ""
        self._stream = masker.stream()
        self._log = log

    def feed(self, data: bytes) -> None:
        self._keep(self._stream.feed(data))

    def close(self) -> None:
        self._keep(self._stream.close())
        if self.tail and not self.tail.endswith("\n"):
            self._log("\n")

    def _keep(self, text: str) -> None:
        if text:
            self._log(text)
            self.tail = (self.tail + text)[-_TAIL:]


@singledispatch
def perform(step: Step, context: Context) -> None:
    """Carry out a step, by the function that is registered for its class. Raise unless the step has succeeded."""
    raise NotImplementedError(step)
