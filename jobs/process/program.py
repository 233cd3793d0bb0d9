"""Run one program in a session of its own, with no terminal, and pass on its output as it comes."""

import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from onelane.jobs.model import Session
from onelane.jobs.process import kill
from onelane.jobs.process.executor import Listener, ProgramCall
from onelane.jobs.process.tags import Tag
from onelane.locking.ticket import HELD, Ticket, held_variable

_CHUNK = 1 << 16
_LARGEST_PIPE = 1 << 20
_AFTER_INTERRUPT = 3  # seconds
_FIRST_PAUSE = 0.0001
# A shell that sleeps until its input closes, and only then pays for Python.
_GUARD = ("/bin/sh", "-c", 'read -r _; exec "$@"', "onelane-guard", sys.executable, "-P", "-m", "onelane.jobs.guard")


class Program:
    """One running program. One that is `gated` waits until `begin`, so that its session can be stored first."""

    def __init__(self, call: ProgramCall, tickets: Sequence[Ticket], tag: Tag, *, gated: bool) -> None:
        gate = ("/bin/sh", "-c", 'read -r _ && exec "$@"' + ("" if call.stdin else " </dev/null"), "onelane")
        env = {**call.env, HELD: f"{held_variable(tickets)} {tag.id}"}
        # Without their wake pipes, which hang up when the supervisor and the guard are gone, whatever else runs on.
        locks = [ticket.descriptors()[0] for ticket in tickets]
        try:
            with tag.passed_on() as tagged:
                self._child = subprocess.Popen(
                    [*(gate if gated else ()), *map(_encoded, call.arguments)],
                    cwd=call.folder,
                    env={name: _encoded(value) for name, value in env.items()},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    bufsize=0,
                    pass_fds=[*locks, *tagged],
                    start_new_session=True,
                )
        except BaseException:
            tag.remove()
            raise
        assert self._child.stdin and self._child.stdout and self._child.stderr
        self._pipes = self._child.stdin, self._child.stdout, self._child.stderr
        self._unsent = memoryview(b"\n" + call.stdin if gated else call.stdin)
        self._selector = selectors.PollSelector()
        self._tickets, self._tag = tickets, tag
        self._guard: subprocess.Popen[bytes] | None = None
        self._on_stderr: Listener = len

    def session(self) -> Session:
        """Describe it for the store. Only a gated program is surely still there."""
        return kill.session_led_by(self._child.pid, self._tag.id)

    def guard(self, ownership: int) -> None:
        """If this process dies, have the program stopped before its tickets, or the job's own lock, are let go."""
        output = [pipe.fileno() for pipe in self._pipes[1:]]
        tickets = [descriptor for ticket in self._tickets for descriptor in ticket.descriptors()]
        self._guard = subprocess.Popen(
            [*_GUARD, str(self._child.pid), *map(str, output), *self._tag],
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[*output, *tickets, ownership],
            start_new_session=True,
        )

    def begin(self, on_stdout: Listener, on_stderr: Listener) -> None:
        stdin, stdout, stderr = self._pipes
        os.set_blocking(stdin.fileno(), False)
        self._selector.register(stdin, selectors.EVENT_WRITE)
        self._selector.register(stdout, selectors.EVENT_READ, on_stdout)
        self._selector.register(stderr, selectors.EVENT_READ, on_stderr)
        self._on_stderr = on_stderr

    def poll(self, timeout: float) -> int | None:
        """Pass on output for a moment. Return the exit code once there is one, negative for a signal."""
        if self._selector.get_map():
            self._pump(timeout)
        else:
            self._await_exit(timeout)
        if self._child.poll() is not None:
            # Something left in the background may write for ever, so read only what can have been in the pipes.
            for _ in range(_LARGEST_PIPE // _CHUNK + 2):
                if not self._pump(0):
                    break
        return self._child.returncode

    def interrupt(self) -> None:
        """Send SIGINT, and give it a moment to end."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGINT)
        deadline = time.monotonic() + _AFTER_INTERRUPT
        while self.poll(0.05) is None and time.monotonic() < deadline:
            pass

    def stop(self, *, spare_daemons: bool = False) -> None:
        """End all that it started, or all but the daemons that have left its session. Its last words are passed on."""
        tag = "" if spare_daemons else self._tag.id
        try:
            kill.stop_session(self._child.pid, tag, self._pump, lambda news: self._on_stderr(f"\n{news}\n".encode()))
        except Exception:  # a listener's failure must not leave the session running
            kill.stop_session(self._child.pid, tag)
            raise
        self._child.wait()
        self.poll(0)

    def close(self) -> None:
        """Clean up. What runs on in the background loses the locks, and gets a reader in place of a closed pipe."""
        if self._tag.remove():
            for ticket in self._tickets:
                with suppress(OSError):  # then recovery frees the lock, should this process be killed
                    ticket.take_back()
        if self._guard:
            with self._guard:
                self._guard.kill()
        for key in self._selector.get_map().values():
            if key.data:
                # The shell leaves `cat` to init, so that there is no child to wait for.
                drain = ["/bin/sh", "-c", "exec 3<&0; cat <&3 >/dev/null 2>&1 &"]
                subprocess.run(drain, stdin=key.fd, cwd="/", env={"PATH": os.defpath}, start_new_session=True)
        for pipe in self._pipes:
            pipe.close()

    def _await_exit(self, timeout: float) -> None:
        """Wait for a program that has closed its pipes. `Popen.wait` first pauses as long as a git command takes."""
        pause = _FIRST_PAUSE
        while self._child.poll() is None and pause < timeout:
            time.sleep(pause)
            pause *= 2

    def _pump(self, timeout: float) -> bool:
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if key.data is None:
                self._feed(key.fd)
            elif data := os.read(key.fd, _CHUNK):
                key.data(data)
            else:
                self._selector.unregister(key.fd)
        return bool(ready)

    def _feed(self, descriptor: int) -> None:
        try:
            self._unsent = self._unsent[os.write(descriptor, self._unsent[:_CHUNK]) :]
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._selector.unregister(descriptor)
            self._pipes[0].close()


def _encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # the configuration and Slack write UTF-8, whatever the machine's locale
        return text.encode(errors="surrogateescape")
