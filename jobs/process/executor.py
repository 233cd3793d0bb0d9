"""The interface through which git is run, and its plain form for use outside a job."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from tempfile import TemporaryFile
from typing import NamedTuple, Protocol

Listener = Callable[[bytes], object]

# No program inherits these. Git hooks export the second kind, which would point git at the hook's repository.
NEVER_INHERITED = re.compile(
    r"SLACK_.*|GIT_(DIR|(IMPLICIT_)?WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE|COMMON_DIR|PREFIX|NAMESPACE"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)


class Call(NamedTuple):
    """A program to run."""

    arguments: Sequence[str]
    folder: str
    env: Mapping[str, str] = {}  # beside the executor's own
    listen: Listener | None = None  # takes the raw stdout
    # The rest count only in a job.
    stdin: bytes = b""
    until: Callable[[], bool] | None = None  # the program is stopped once this is true
    filter_stderr: Callable[[bytes], bytes] = bytes
    leave_background: bool = True  # whether what it has started may outlive it


class Finished(NamedTuple):
    """How a program ended, with the end of its output, which a job has masked."""

    code: int
    stdout: str
    stderr: str


class Captured(NamedTuple):
    """How a program ended, with all of its output. `stdout` is never masked."""

    code: int
    stdout: bytes
    stderr: str


class Executor(Protocol):
    """Runs programs with no terminal, so that a prompt fails."""

    def environment(self) -> dict[str, str]:
        """The variables that every program gets."""

    def capture(self, call: Call) -> Captured:
        """Run a program for its output, and log nothing."""

    def run(self, call: Call) -> Finished:
        """Run a program that changes something or uses the network."""

    def raise_if_stopped(self) -> None:
        """Raise if the work must stop. Call it often from any loop that runs no program."""

    def uncancellable(self) -> AbstractContextManager[None]:
        """A block that puts things back or keeps them safe, and so runs on although the work must stop."""


class DirectExecutor:
    """The executor of the bot's and the terminal's own reads. It has no log, masks nothing and cannot be cancelled.

    All calls of `run` share `time_limit` seconds, after which they raise TimeoutError.
    """

    def __init__(self, variables: Mapping[str, str] = os.environ, time_limit: float = 0) -> None:
        self._variables = variables
        self._time_left = time_limit

    def environment(self) -> dict[str, str]:
        return {name: value for name, value in self._variables.items() if not NEVER_INHERITED.fullmatch(name)}

    def capture(self, call: Call) -> Captured:
        stdout = bytearray()
        # In a pipe that nobody reads meanwhile, many warnings would stall the program.
        with TemporaryFile() as stderr, self._start(call, stderr.fileno()) as child:
            assert child.stdout
            while data := os.read(child.stdout.fileno(), 1 << 16):
                (call.listen or stdout.extend)(data)
            code = child.wait()
            stderr.seek(0)
            return Captured(code, bytes(stdout), stderr.read().decode(errors="replace"))

    def run(self, call: Call) -> Finished:
        started = time.monotonic()
        try:
            with self._start(call, subprocess.PIPE) as child:
                stdout, stderr = child.communicate(timeout=self._time_left)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"{call.arguments[0]} did not finish in time.") from None
        finally:
            self._time_left -= time.monotonic() - started
        if call.listen:
            call.listen(stdout)
        return Finished(child.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    def raise_if_stopped(self) -> None:
        pass

    def uncancellable(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def _start(self, call: Call, stderr: int) -> Iterator["subprocess.Popen[bytes]"]:
        """Start a program, and end it with all that it has started if the block is left early."""
        assert not call.stdin, "only a job's programs take input"
        with subprocess.Popen(
            ["/usr/bin/env", *call.arguments],  # which exits with 127 for a missing program, as a job's shell does
            cwd=call.folder,
            env={**self.environment(), **call.env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        ) as child:
            try:
                yield child
            finally:
                if child.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGTERM)
