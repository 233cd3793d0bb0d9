"""Share the lock that is held for a coding agent with the programs in its shell, which would otherwise wait for it.

An agent's hook cannot set ONELANE_HELD for those programs. So the ticket names the agent, and each looks whether it
runs in that agent's shell. The hook loads this before every edit, so it imports little.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onelane.locking.directory import holder
from onelane.locking.ticket import Ticket, shared_key

VARIABLES = _CLAUDE, _CODEX = "CLAUDE_PID", "CODEX_SESSION_ID"  # what each sets for its shell commands


class OutsideAgent(NamedTuple):
    """One conversation of a coding agent that onelane did not start."""

    name: str
    pid: int
    session: str = ""  # for Codex, one process of which may hold many conversations

    @property
    def id(self) -> str:
        return "".join(filter(str.isalnum, self.session)) or str(self.pid)

    @property
    def mark(self) -> str:
        """How its ticket names it."""
        return f"{self.pid} {self.session}"

    def has_set(self, variables: Mapping[str, str]) -> bool:
        """Whether these are the variables of one of its shell commands."""
        return variables.get(_CODEX) == self.session if self.session else variables.get(_CLAUDE) == str(self.pid)

    def runs_this_process(self) -> bool:
        """Whether this process is in its shell. A sandbox or `&` hides the ancestors, and `env -i` the variables.

        The variables alone prove nothing in a terminal, since a person's tmux or editor may have inherited them. So may
        a `serve`, whose jobs are their requesters'.
        """
        if "ONELANE_JOB" in os.environ or (self.session and os.environ.get(_CODEX, self.session) != self.session):
            return False
        return (self.has_set(os.environ) and not _has_terminal()) or self.pid in ancestors()


class SharingTicket(Ticket):
    """A ticket that waits on the shared key for as long as the lock is held for the agent that runs this process."""

    def __init__(self, directory: Path, key: str, *, label: str, job: int | None = None) -> None:
        super().__init__(directory, key, label=label, job=job)
        self._wanted, self._has_turn = key, False

    def holds(self) -> bool:
        # The key is chosen again once the shared one is held, since the agent may have left during the wait.
        while not ((holds := super().holds()) and (self._has_turn or self.key == self._wanted)):
            if (key := self._key_now()) == self.key:
                break
            self.move_to(key)
        self._has_turn = holds
        return holds

    def _key_now(self) -> str:
        first = holder(self.directory, self._wanted)
        pid, _, session = (first.agent if first else "").partition(" ")
        own = pid.isdecimal() and OutsideAgent("", int(pid), session).runs_this_process()
        return shared_key(self._wanted) if own else self._wanted


def ancestors() -> Iterator[int]:
    """Yield the pids of this process's parent, and so on up. The lock loads only the standard library, so no psutil."""
    pid = os.getppid()
    with suppress(OSError, ValueError, IndexError):  # one has ended meanwhile
        while pid > 0:
            yield pid
            if sys.platform == "linux":
                pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            else:
                with os.popen(f"/bin/ps -o ppid= -p {pid}") as ps:
                    pid = int(ps.read())


def _has_terminal() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0):
        return True
    return False
