"""Run a job's programs: under its locks, with their output masked and logged, and stopped when the job must stop."""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import TypeVar, TypeVarTuple

from onelane.jobs.config import network
from onelane.jobs.errors import EXPECTED
from onelane.jobs.process import tags
from onelane.jobs.process.executor import NEVER_INHERITED, Finished, Listener, ProgramCall
from onelane.jobs.process.program import Program
from onelane.jobs.run.host import note_session, own_job
from onelane.jobs.secrets.known import KnownSecrets
from onelane.jobs.secrets.mask import Masker
from onelane.jobs.steps.stopping import StepFailed, Turn
from onelane.jobs.store import retry_write

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_NOT_FOR_STEPS = re.compile(
    NEVER_INHERITED.pattern
    # Set by a job above this one, and untrue here.
    + r"|ONELANE_(JOB|PROJECT|TARGET|COMMIT|PREVIOUS_COMMIT|PARAM_.*)"
    # Set by coding agents. Deploy tools that see them change their output, or start a login that waits.
    + r"|CLAUDECODE|AI_AGENT|CODEX_THREAD_ID|GEMINI_CLI"
)
_TAIL = 1 << 16
_MOST_HELD = 1 << 20
_REST = 10  # times as long as the last look took, so that looking costs little however large the project is
_WHILE_SILENT = 0.25  # a file may be gone again by the time that its secret is printed


class JobExecutor:
    """The `Executor` of one job. `write` adds text to the job's log."""

    def __init__(self, turn: Turn, known: KnownSecrets, write: Callable[[str], None]) -> None:
        self._turn = turn
        self._known = known
        self._write = write
        self._inherited = dict(os.environ)  # which is slow to read for every program
        self.raise_if_stopped = turn.raise_if_stopped
        self.uncancellable = turn.uncancellable

    def log(self, line: str) -> None:
        self._known.learn_pending()
        self._write(self._known.masker.mask(line) + "\n")

    def retry_store(self, write: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Store what the job cannot go on without. Wait out a full disk or a locked store, until the job must stop."""
        return retry_write(lambda: write(*arguments), self.log, self.raise_if_stopped)

    def environment(self) -> dict[str, str]:
        """The variables that every program gets. Those of `.env` stay out, even if a shell has loaded them."""
        job, stored, real = self._turn.job, self._known.stored, self._inherited
        loaded = {name for name, value in stored.items() if real.get(name) == value} - {"PATH", "HOME"}
        found = {name: value for name, value in real.items() if name not in loaded}
        found |= network.settings(stored, real)
        ours = {"ONELANE_JOB": str(job.id), "GIT_TERMINAL_PROMPT": "0"}
        ours |= {"ONELANE_PROJECT": job.project} if job.project else {}
        withheld = {*job.plan.withheld, *filter(_NOT_FOR_STEPS.fullmatch, found)}
        return {name: value for name, value in found.items() if name not in withheld} | ours

    def run(self, call: ProgramCall) -> Finished:
        """Run a program with its output in the log, and with its session stored so that a crash can be cleaned up."""
        stdout, stderr = _Output(self._known.masker, self._write), _Output(self._known.masker, self._write)
        relay = _Relay(self._known.learn_again)
        listeners = relay.to(call.listen or stdout.feed), relay.to(lambda data: stderr.feed(call.filter_stderr(data)))
        job, number = self._turn.job, self._turn.job.id
        set_session = partial(note_session, self._turn.home) if job.host else self._turn.store.jobs.set_session
        self._turn.refresh()
        with closing(self._start(call, gated=True)) as program:
            with own_job(self._turn.home, number) as ownership:
                program.guard(ownership)
            self.retry_store(set_session, number, program.session())
            try:
                program.begin(*listeners)
                code = self._wait(program, call, relay.batching)
                if code < 0 or not call.leave_background:
                    program.stop()
                elif code > 0:  # it has ended by itself, and a service that it started may be meant to last
                    program.stop(spare_daemons=True)
            finally:
                relay.flush()
                stdout.close()
                stderr.close()
        with suppress(*EXPECTED):  # what it left running must not be stopped if the supervisor dies later
            set_session(number, None)
        return Finished(code, stdout.tail, stderr.tail)

    def capture(self, call: ProgramCall) -> Finished:
        stdout, stderr = bytearray(), _Output(self._known.masker, lambda _: None)

        def on_stderr(data: bytes) -> None:
            self._known.learn_pending()
            stderr.feed(data)

        try:
            program = self._start(call, gated=False)
        except FileNotFoundError:
            return Finished(127, "", f"{call.arguments[0]}: not found")  # as from a shell
        with closing(program):
            program.begin(call.listen or stdout.extend, on_stderr)
            code = self._wait(program, call, nullcontext)
        stderr.close()
        return Finished(code, os.fsdecode(bytes(stdout)), stderr.tail)

    def _start(self, call: ProgramCall, *, gated: bool) -> Program:
        self.raise_if_stopped()
        if not os.path.isdir(call.folder):
            raise StepFailed(f"The folder {call.folder} is gone. Put it back, or correct its path in onelane.toml.")
        env = {**self.environment(), "PWD": call.folder, "ONELANE_HOME": str(self._turn.home), **call.env}
        return Program(call._replace(env=env), self._turn.tickets, tags.in_home(self._turn.home), gated=gated)

    def _wait(self, program: Program, call: ProgramCall, batching: Callable[[], AbstractContextManager[None]]) -> int:
        """Return a program's exit code, or stop it if the job must stop."""
        try:
            while True:
                with batching():
                    code = program.poll(0.05)
                if code is not None:
                    return code
                self.raise_if_stopped()
                if call.until and call.until():
                    program.stop()
        except BaseException:
            try:
                if call.interrupt_first:
                    program.interrupt()
            finally:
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


class _Relay:
    """Holds a program's output until `look` has learnt the secrets that it may have put on the disk before."""

    def __init__(self, look: Callable[[], None]) -> None:
        self._look = look
        self._held: deque[tuple[Listener, bytes]] = deque()
        self._size = 0
        self._batching = False
        self._due = time.monotonic()

    def to(self, listener: Listener) -> Listener:
        def hold(data: bytes) -> None:
            self._held.append((listener, data))
            self._size += len(data)
            if self._size > _MOST_HELD or not self._batching:
                self.flush()

        return hold

    @contextmanager
    def batching(self) -> Iterator[None]:
        """What comes in this block may wait for a later one, and share its look. At other times nothing waits."""
        self._batching = True
        try:
            yield
        finally:
            self._batching = False
        if time.monotonic() >= self._due + (0 if self._held else _WHILE_SILENT):
            self._pass_on()

    def flush(self) -> None:
        if self._held:
            self._pass_on()

    def _pass_on(self) -> None:
        started = time.monotonic()
        self._look()
        self._due = started + _REST * (time.monotonic() - started)
        self._size = 0
        while self._held:
            listener, data = self._held.popleft()
            listener(data)
