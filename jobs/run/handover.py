"""Hand a job from the bot to a supervisor that is already running. Both ends of that exchange are here.

A supervisor's standard input is a socket. The bot sends the descriptors of the job's tickets and then an `Assignment`,
and the supervisor answers with one byte. Until that answer the tickets are still the bot's, to give to another.
"""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from onelane.jobs.model import Job
from onelane.locking.ticket import Ticket

_CHUNK = 4096
_PER_TICKET = 2  # descriptors: its file and its pipe


class Assignment(msgspec.Struct, frozen=True):
    job: int
    turn: int
    label: str
    tickets: list[str]  # packed
    planned: Job | None = None  # as its host has planned it. The stored row is for every host to write.


class SupervisorProcess:
    """The bot's end. The bot may exit at any moment: a supervisor runs a job only if it was sent whole."""

    def __init__(self, home: Path, env: Mapping[str, str]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            # -P: the supervisor must never import a module from the folder that the bot was started in.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "onelane.jobs.supervisor", str(home)],
                cwd="/",
                env=env,
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def assign(self, job: Job, tickets: Sequence[Ticket]) -> bool:
        """Send a job, and wait until the supervisor has it. False if the supervisor has died without it."""
        self._process.send_signal(signal.SIGCONT)  # a spare may have been stopped at any time while it waited
        with self._socket, suppress(ConnectionError):
            for ticket in tickets:
                ticket.note_program(self._process.pid)
                socket.send_fds(self._socket, [b" "], ticket.descriptors())  # they cannot travel without a byte
            packed = [ticket.pack() for ticket in tickets]
            assignment = Assignment(job.id, job.turn, job.label, packed, job if job.host else None)
            self._socket.sendall(msgspec.json.encode(assignment))
            self._socket.shutdown(socket.SHUT_WR)
            return bool(self._socket.recv(1))
        return False

    def last_line(self) -> str:
        """Wait for the supervisor to end, and return the last line that it printed."""
        printed, _ = self._process.communicate()
        return printed.decode(errors="replace").strip().rpartition("\n")[2]

    def dismiss(self) -> None:
        """End a supervisor that has no job."""
        with self._socket, self._process:
            self._process.kill()


def receive() -> tuple[Assignment, list[Ticket]] | None:
    """The supervisor's end: wait for a job and adopt its tickets. None if the bot has gone without sending one."""
    message, descriptors = b"", list[int]()
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as bot:
        while (received := socket.recv_fds(bot, _CHUNK, _PER_TICKET))[0]:
            message += received[0]
            descriptors += received[1]
        try:
            assignment = msgspec.json.decode(message, type=Assignment)
        except msgspec.DecodeError:
            return None
        tickets = [
            Ticket.adopt(packed, descriptors[start : start + _PER_TICKET], label=assignment.label, job=assignment.job)
            for packed, start in zip(assignment.tickets, range(0, len(descriptors), _PER_TICKET), strict=True)
        ]
        with suppress(ConnectionError):  # the job goes on without its bot
            bot.send(b".")
    return assignment, tickets
