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
Variables = Mapping[str, str] | None

# No program inherits these. Git hooks export the second kind, which would point git at the hook's repository.
NEVER_INHERITED = re.compile(
    r"SLACK_.*|GIT_(DIR|(IMPLICIT_)?WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE|COMMON_DIR|PREFIX|NAMESPACE"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)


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
    """Runs programs with no terminal, so that a prompt fails. `listen` takes a program's raw stdout as it comes."""

    def environment(self) -> dict[str, str]:
        """The variables that every program gets."""

    def capture(
        self,
        arguments: Sequence[str],
        *,
        folder: str,
        env: Variables = None,
        stdin: bytes = b"",
        listen: Listener | None = None,
    ) -> Captured:
        """Run a program for its output, and log nothing."""

    def run(
        self,
        arguments: Sequence[str],
        *,
        folder: str,
        env: Variables = None,
        stdin: bytes = b"",
        listen: Listener | None = None,
        until: Callable[[], bool] | None = None,
        filter_stderr: Callable[[bytes], bytes] = bytes,
    ) -> Finished:
        """Run a program that changes something or uses the network. It is stopped once `until` returns True."""

    def raise_if_stopped(self) -> None:
        """Raise if the work must stop. Call it often from any loop that runs no program."""

    def uncancellable(self) -> AbstractContextManager[None]:
        """A block that puts things back or keeps them safe, and so runs on although the work must stop."""


class DirectExecutor:
    """The executor of the bot's and the terminal's own reads. It has no log, masks nothing and cannot be cancelled.

    All calls of `run` share `time_limit` seconds, after which they raise TimeoutError.
    """

    def __init__(self, variables: Variables = None, time_limit: float = 0) -> None:
        self._variables = variables or os.environ
        self._time_left = time_limit

    def environment(self) -> dict[str, str]:
        return {name: value for name, value in self._variables.items() if not NEVER_INHERITED.fullmatch(name)}

    def capture(
        self,
        arguments: Sequence[str],
        *,
        folder: str,
        env: Variables = None,
        stdin: bytes = b"",
        listen: Listener | None = None,
    ) -> Captured:
        stdout = bytearray()
        # In a pipe that nobody reads meanwhile, many warnings would stall the program.
        with TemporaryFile() as stderr, self._start(arguments, folder, env, stdin, stderr.fileno()) as child:
            assert child.stdout
            while data := os.read(child.stdout.fileno(), 1 << 16):
                (listen or stdout.extend)(data)
            code = child.wait()
            stderr.seek(0)
            return Captured(code, bytes(stdout), stderr.read().decode(errors="replace"))

    def run(
        self,
        arguments: Sequence[str],
        *,
        folder: str,
        env: Variables = None,
        stdin: bytes = b"",
        listen: Listener | None = None,
        until: Callable[[], bool] | None = None,
        filter_stderr: Callable[[bytes], bytes] = bytes,
    ) -> Finished:
        """The time limit stands in for `until`."""
        started = time.monotonic()
        try:
            with self._start(arguments, folder, env, stdin, subprocess.PIPE) as child:
                stdout, stderr = child.communicate(timeout=self._time_left)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"{arguments[0]} did not finish in time.") from None
        finally:
            self._time_left -= time.monotonic() - started
        if listen:
            listen(stdout)
        return Finished(child.returncode, os.fsdecode(stdout), filter_stderr(stderr).decode(errors="replace"))

    def raise_if_stopped(self) -> None:
        pass

    def uncancellable(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def _start(
        self, arguments: Sequence[str], folder: str, env: Variables, stdin: bytes, stderr: int
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Start a program, and end it with all that it has started if the block is left early."""
        with TemporaryFile() as given:
            given.write(stdin)
            given.seek(0)
            with subprocess.Popen(
                ["/usr/bin/env", *arguments],  # which exits with 127 for a missing program, as a job's shell does
                cwd=folder,
                env=self.environment() | dict(env or {}),
                stdin=given,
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
