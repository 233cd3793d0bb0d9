"""Which agents outside onelane are in a lane, and which of their jobs may share that holding.

An agent's *keeper* is the process that has its ticket. The keeper's *claim* is a file that says whose ticket that is.
The file's time is the agent's last use of the lane, and removing the file has the keeper leave.

The hook loads this before every edit, so it imports little.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from onelane.jobs import paths
from onelane.locking.directory import holder, queue
from onelane.locking.ticket import Ticket

_CLAUDE, _CODEX = "CLAUDE_PID", "CODEX_SESSION_ID"  # what each sets for its shell commands


class OutsideAgent(NamedTuple):
    """One conversation of a coding agent that onelane did not start."""

    name: str
    pid: int  # 0 if it is not known
    session: str = ""  # for Codex, one process of which may hold many conversations

    @property
    def id(self) -> str:
        return "".join(filter(str.isalnum, self.session)) or str(self.pid)

    def has_set(self, variables: Mapping[str, str]) -> bool:
        """Whether these are the variables of one of its shell commands."""
        return variables.get(_CODEX) == self.session if self.session else variables.get(_CLAUDE) == str(self.pid)


class Claim(NamedTuple):
    agent: OutsideAgent
    project: str
    ticket: str  # its ID

    def encode(self) -> bytes:
        return json.dumps(self).encode()


def claim_file(home: Path, agent: OutsideAgent, project: str) -> Path:
    return paths.claims(home) / f"{agent.id}@{project}"


def read_claim(file: Path) -> Claim | None:
    """Return what a file claims. None if it is gone, or its keeper has yet to write it."""
    try:
        agent, project, ticket = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return Claim(OutsideAgent(*agent), project, ticket)


def claims(home: Path) -> list[Claim]:
    """Return the claims whose keepers hold a lane, or wait for one."""
    found = filter(None, map(read_claim, paths.claims(home).glob("*")))
    return [it for it in found if any(place.id == it.ticket for place in queue(paths.locks(home), it.project))]


def agent_above(home: Path) -> OutsideAgent | None:
    """Return the agent in whose shell this process runs. A sandbox hides its ancestors, and `env -i` its variables."""
    pid, session = os.environ.get(_CLAUDE, ""), os.environ.get(_CODEX, "")
    if pid.isdecimal():
        return OutsideAgent("claude", int(pid))
    known = [claim.agent for claim in claims(home)]
    named = [agent for agent in known if session and agent.session == session]
    above = (agent for pid in (_ancestors() if known else ()) for agent in named or known if agent.pid == pid)
    return next(above, OutsideAgent("codex", 0, session) if session else None)


def tickets_of(home: Path, agent: OutsideAgent) -> list[str]:
    """Return the IDs of an agent's tickets, and of those of any agent that started it, which is waiting for it."""
    found = claims(home)
    others = {claim.agent.pid for claim in found} - {agent.pid}
    starters = others.intersection(_ancestors()) if others and agent.pid else set()
    return [claim.ticket for claim in found if claim.agent.id == agent.id or claim.agent.pid in starters]


def _ancestors() -> list[int]:
    import psutil

    with suppress(psutil.Error):
        return [parent.pid for parent in psutil.Process().parents()]
    return []


@contextmanager
def awaiting(home: Path, agent: OutsideAgent, job: int) -> Iterator[None]:
    """Show that an agent is waiting for its job, which may therefore enter the agent's holdings.

    At any other time the agent may be halfway through an edit, so a job whose question is answered then must wait.
    """
    with ExitStack() as stack:
        for ticket in tickets_of(home, agent):
            stack.callback(Ticket.join(paths.run(home), ticket, label=agent.name, job=job).release)
        yield


def awaited_by(home: Path, key: str, job: int) -> str | None:
    """Return the ID of the ticket that holds a lock, if its agent is waiting for this job."""
    first = holder(paths.locks(home), key)
    return first.id if first and any(place.job == job for place in queue(paths.run(home), first.id)) else None


def awaiting_processes(home: Path, ticket: str) -> list[int]:
    """Return the processes by which the agent that has a ticket is waiting for jobs."""
    return [place.pid for place in queue(paths.run(home), ticket)]
