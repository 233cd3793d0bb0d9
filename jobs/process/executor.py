"""The interface through which programs are run, and its plain form for use outside a job."""

import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from tempfile import TemporaryFile
from typing import NamedTuple, Protocol

Listener = Callable[[bytes], object]

# No program inherits these. The GIT_ ones would point git at another repository's files, as in a git hook.
NEVER_INHERITED = re.compile(
    r"SLACK_.*|ONELANE_DATABASE|GIT_(DIR|(IMPLICIT_)?WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE|COMMON_DIR|PREFIX|NAMESPACE"
    r"|CONFIG|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)


class ProgramCall(NamedTuple):
    arguments: Sequence[str]
    folder: str
    env: Mapping[str, str] = {}  # beside the executor's own
    listen: Listener | None = None  # takes the raw stdout
    stdin: bytes = b""
    # The rest count only in a job.
    until: Callable[[], bool] | None = None  # the program is stopped once this is true
    filter_stderr: Callable[[bytes], bytes] = bytes
    leave_background: bool = True  # whether what it has started may outlive it
    interrupt_first: bool = False  # it is stopped as by Ctrl-C, since it has last words that SIGTERM would lose


class Finished(NamedTuple):
    """How a program ended, and what it printed."""

    code: int
    stdout: str
    stderr: str


class Executor(Protocol):
    """Runs programs with no terminal, so that a prompt fails."""

    def environment(self) -> dict[str, str]:
        """The variables that every program gets."""

    def capture(self, call: ProgramCall) -> Finished:
        """Run a program for its stdout, which comes whole and never masked, and log nothing."""

    def run(self, call: ProgramCall) -> Finished:
        """Run a program that changes something or uses the network. A job returns the end of its output, masked."""

    def raise_if_stopped(self) -> None:
        """Raise if the work must stop. Call it often from any loop that runs no program."""
        return

    def uncancellable(self) -> AbstractContextManager[None]:
        """A block that puts things back or keeps them safe, and so runs on although the work must stop."""
        return nullcontext()


class DirectExecutor(Executor):
    """The executor of the bot's and the terminal's own reads. It has no log, masks nothing and cannot be cancelled.

    `run` raises TimeoutError once `time_limit` seconds have passed since the executor was made.
    """

    def __init__(self, variables: Mapping[str, str] = os.environ, time_limit: float = 0) -> None:
        self._variables = variables
        self._deadline = time.monotonic() + time_limit

    def environment(self) -> dict[str, str]:
        return {name: value for name, value in self._variables.items() if not NEVER_INHERITED.fullmatch(name)}

    def capture(self, call: ProgramCall, deadline: float | None = None) -> Finished:
        stdout = bytearray()
        # In a pipe that nobody reads meanwhile, many warnings would stall the program.
        with TemporaryFile("w+", errors="replace") as stderr, _as_file(call.stdin) as stdin:
            child = subprocess.Popen(
                ["/usr/bin/env", *call.arguments],  # which exits with 127 for a missing program, as a job's shell does
                cwd=call.folder,
                env={**self.environment(), **call.env},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
            )
            _follow(child, call.listen or stdout.extend, deadline)
            stderr.seek(0)
            return Finished(child.returncode, os.fsdecode(bytes(stdout)), stderr.read())

    def run(self, call: ProgramCall) -> Finished:
        return self.capture(call, self._deadline)


@contextmanager
def _as_file(content: bytes) -> Iterator[int]:
    """A program's stdin, which needs no feeding while it runs."""
    with TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file.fileno()


def _follow(child: subprocess.Popen[bytes], listen: Listener, deadline: float | None) -> None:
    """Pass on a program's stdout until it ends. If it is late, or `listen` raises, stop it and all that it started."""
    assert child.stdout
    with child, selectors.PollSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ)
        try:
            while selector.select(deadline and deadline - time.monotonic()):
                if not (data := os.read(child.stdout.fileno(), 1 << 16)):
                    return
                listen(data)
            raise TimeoutError("It did not finish in time.")
        except BaseException:
            with suppress(ProcessLookupError, PermissionError):  # the second is macOS's word for a group of zombies
                os.killpg(child.pid, signal.SIGTERM)
            raise
