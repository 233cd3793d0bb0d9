"""Take and leave a project's lane for an agent. The hook loads this before every edit, so it imports little."""

import os
import sys
import time
from pathlib import Path

from onelane.jobs import paths
from onelane.jobs.run.holdings import Reservation, read_reservation, reservation_file, tickets_of
from onelane.locking.agent import OutsideAgent
from onelane.locking.directory import holder
from onelane.locking.errors import OnelaneError
from onelane.locking.syscalls import try_flock
from onelane.locking.ticket import Place, held_above, inherited_ids, shared_key

DEFAULT_WAIT, DEFAULT_IDLE = "30s", "5m"
NO_MCP = "The MCP server needs an extra. Add it with `pipx install --force '/path/to/onelane[mcp]'`."
_LOOK_EVERY = 0.05
_NOTICES_WITHIN = 5


class Busy(OnelaneError):
    """The agent must not edit yet. The message is for its model."""


def begin_turn(home: Path, agent: OutsideAgent) -> None:
    """Have the commands in the agent's shell count as its own until `leave`, whether or not it takes a lane."""
    _make_folders(home)
    # Not truncated, since a parallel call's command may be reading it.
    with open(os.open(reservation_file(home, agent, ""), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(Reservation(agent).encode())


def take(home: Path, agent: OutsideAgent, project: str, *, wait: float, idle: float) -> None:
    """Return when the agent holds the lane and none of its jobs is at work in it. A `Busy` agent keeps its place."""
    deadline = time.monotonic() + wait
    while True:
        key, tickets = _join(home, agent, project, idle)
        # In this order: a delegate that leaves holds the shared key until it has released the lane.
        sharer, first = holder(paths.locks(home), shared_key(key)), holder(paths.locks(home), key)
        own = first and first.holding and first.id in tickets
        if own and not sharer:
            return
        blocker = sharer if own else first
        # The agent's own delegate is in the way only until it has noticed its turn.
        if blocker and time.monotonic() >= deadline + (_NOTICES_WITHIN if blocker.id in tickets else 0):
            raise Busy(_explain(project, blocker))
        time.sleep(_LOOK_EVERY)


def leave(home: Path, agent: OutsideAgent, project: str = "*") -> None:
    """Have the agent's delegates leave, which they do as soon as its jobs in their lanes have ended."""
    for file in paths.reservations(home).glob(reservation_file(home, agent, project).name):
        file.unlink(missing_ok=True)


def _join(home: Path, agent: OutsideAgent, project: str, idle: float) -> tuple[str, list[str]]:
    """Make or renew the agent's reservation. Return the key that it needs, and the tickets that count as its own."""
    file = reservation_file(home, agent, project)
    if not file.exists():
        inherited = [*inherited_ids(), *tickets_of(home, agent)]
        if above := held_above(paths.locks(home), project, inherited):  # as under `onelane lock -- claude`
            return above.key, inherited
        _make_folders(home)
    with file.open("ab") as opened:
        os.utime(opened.fileno())
        if try_flock(opened.fileno()):  # its delegate inherits this flock, so that parallel calls start only one
            opened.truncate(0)
            _start_delegate(home, agent, project, idle, opened.fileno())
    reservation = read_reservation(file)
    return project, [reservation.ticket] if reservation else []


def _make_folders(home: Path) -> None:
    for folder in (home, paths.run(home), paths.reservations(home)):
        folder.mkdir(mode=0o700, exist_ok=True)


def _start_delegate(home: Path, agent: OutsideAgent, project: str, idle: float, reservation: int) -> None:
    """Return when the delegate is in the queue, or raise what it says."""
    import subprocess

    arguments = map(str, (home, project, idle, reservation, *agent))
    said = subprocess.run(
        [sys.executable, "-P", "-m", "onelane.bot.outside.delegate", *arguments],
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[reservation],
        start_new_session=True,
        text=True,
    ).stdout.strip()
    if not said.endswith("joined"):
        raise OnelaneError(said.rpartition("\n")[2] or "The process that holds the lane ended as it started.")


def _explain(project: str, blocker: Place) -> str:
    from onelane.jobs.text import span

    return (
        f"{project} is held by {blocker.label} (pid {blocker.pid}, {span(time.time() - blocker.since)}), "
        "so nothing may be changed in it yet. You keep your place in the queue: try again to go on waiting, or tell "
        "the user. Do not work around this. Files may have changed by your turn, so read them again."
    )
