"""Which agents outside onelane are in a lane, and which of their jobs may share that holding.

An agent's *delegate* is the process that has its ticket. Its *reservation* is a file that says which ticket that is.
The file's time is the agent's last use of the lane, and removing the file has the delegate leave. A reservation of no
project only says that the agent is in the middle of a turn, in which it may need no lane.

The hook loads this before every edit, so it imports little.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from onelane.jobs import paths
from onelane.locking.agent import OutsideAgent, ancestors
from onelane.locking.directory import holder, queue
from onelane.locking.ticket import Ticket


class Reservation(NamedTuple):
    agent: OutsideAgent
    project: str = ""
    ticket: str = ""  # its ID

    def encode(self) -> bytes:
        return json.dumps(self).encode()


def reservation_file(home: Path, agent: OutsideAgent, project: str) -> Path:
    return paths.reservations(home) / f"{agent.id}@{project}"


def read_reservation(file: Path) -> Reservation | None:
    """Return what a file says. None if it is gone, or its delegate has yet to write it."""
    try:
        agent, project, ticket = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return Reservation(OutsideAgent(*agent), project, ticket)


def reservations(home: Path) -> list[Reservation]:
    """Return the reservations whose delegates hold a lane, or wait for one."""
    found = filter(None, map(read_reservation, paths.reservations(home).glob("*@?*")))
    return [it for it in found if any(place.id == it.ticket for place in queue(paths.locks(home), it.project))]


def agent_in_turn(file: Path) -> OutsideAgent | None:
    """Return the agent of a reservation of no project, unless it has died."""
    from onelane.jobs.process import kill

    with suppress(FileNotFoundError):
        found = read_reservation(file)
        if found and kill.process_since(file.stat().st_mtime, found.agent.pid):
            return found.agent
    return None


def agent_above(home: Path) -> OutsideAgent | None:
    """Return the nearest agent in whose shell this process runs, of those in a turn that their hooks or tools began.

    So nothing changes for a tool that nobody has integrated, nor for what a person runs in it between turns.
    """
    known = [it.agent for it in reservations(home)]  # a sandbox hides an agent's process, but not its ticket
    known += filter(None, map(agent_in_turn, paths.reservations(home).glob("*@")))
    above = [agent for agent in known if agent.runs_this_process()]
    return next((agent for pid in ancestors() for agent in above if agent.pid == pid), above[0]) if above else None


def tickets_of(home: Path, agent: OutsideAgent) -> list[str]:
    """Return the IDs of an agent's tickets, and of those of any agent that started it, which is waiting for it."""
    starters = set(ancestors()) - {agent.pid}
    return [it.ticket for it in reservations(home) if it.agent.id == agent.id or it.agent.pid in starters]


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
