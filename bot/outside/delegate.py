"""The process that holds a lane for an agent, since a hook ends at once.

It leaves when its reservation is removed, when the agent dies or has been idle, or when it is told to stop. It never
leaves beside a job that shares its holding. If it is killed, its guard leaves in its place.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from onelane.bot.terminal.identity import as_sender
from onelane.bot.terminal.lock_project import Projects
from onelane.jobs import paths
from onelane.jobs.config.load import read_config
from onelane.jobs.errors import EXPECTED, ConfigError, explained
from onelane.jobs.process import kill
from onelane.jobs.run.holdings import Reservation, agent_in_turn, awaiting_processes, reservation_file
from onelane.locking.agent import OutsideAgent
from onelane.locking.directory import holder
from onelane.locking.syscalls import try_flock
from onelane.locking.ticket import Ticket, shared_key
from onelane.locking.waiting import wait

_LOOK_EVERY = 0.1
_RECOVER_EVERY = 2


class _Commands:
    """The shell commands that an agent starts from now on. Its death orphans them, so they are noted as they come."""

    def __init__(self, agent: OutsideAgent) -> None:
        self._agent = agent
        self._seen = set(psutil.pids())
        self._children: list[psutil.Process] = []

    def look(self, *, orphaned: bool) -> None:
        """Note the new ones. Those of the agent's last moment are `orphaned` already, and known by their variables."""
        before, self._seen = self._seen, set(psutil.pids())
        self._children = list(filter(kill.running, self._children))
        for pid in self._seen - before:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.ppid() == self._agent.pid or (orphaned and self._agent.has_set(process.environ())):
                    self._children.append(process)

    def sessions(self) -> set[int]:
        """Each command has a session of its own, which an agent's helpers, such as language servers, have not."""
        return {child.pid for child in self._children if kill.running(child) and _session(child.pid) == child.pid}


class _Delegate:
    """One agent's ticket for one project. `reservation` is its reservation's file, open and locked."""

    def __init__(self, home: Path, agent: OutsideAgent, project: str, idle: float, reservation: int) -> None:
        self._home, self._project, self._idle, self._reservation = home, project, idle, reservation
        self._file, self._locks = reservation_file(home, agent, project), paths.locks(home)
        self._agent = psutil.Process(agent.pid)
        self._commands = _Commands(agent)
        self._label = as_sender(agent).name
        self._signals: list[int] = []
        self._ticket = Ticket.join(self._locks, project, label=self._label)
        self._ticket.note_agent(agent.mark)
        self._recover_at = 0.0
        self._start_guard()
        signal.signal(signal.SIGTERM, lambda number, _: self._signals.append(number))
        os.write(reservation, Reservation(agent, project, self._ticket.id).encode())

    def _start_guard(self) -> None:
        """Fork a process that has the ticket too. If this one is killed, that stops the agent's commands and leaves."""
        packed, copies = self._ticket.pack(), list(map(os.dup, self._ticket.descriptors()))
        ended, alive = os.pipe()
        if os.fork():
            for descriptor in (*copies, ended):
                os.close(descriptor)
            return
        try:
            os.close(alive)
            os.setpgid(0, 0)
            _close_output()
            os.read(ended, 1)
            if (first := holder(self._locks, self._project)) and first.id == self._ticket.id:
                self._ticket = Ticket.adopt(packed, copies, label=self._label)
                self._signals.append(signal.SIGKILL)
                self.hold()
        finally:
            os._exit(0)

    def hold(self) -> None:
        try:
            if not self._ticket.holds() and (first := holder(self._locks, self._project)):
                Projects(self._home).announce_wait(self._ticket, self._label, first)
            while not (self._must_leave() and self._leave()):
                self._sleep()
        finally:
            if self._reserved():
                self._file.unlink(missing_ok=True)
            self._ticket.release()

    def _sleep(self) -> None:
        """Pause for a moment. A job that is in the way is recovered if it has died, since no bot may be running."""
        poller = select.poll()
        if not self._ticket.holds():
            if self._ticket.wake_pipe is not None:
                poller.register(self._ticket.wake_pipe, select.POLLIN)
            if time.monotonic() >= self._recover_at:
                self._recover_at = time.monotonic() + _RECOVER_EVERY
                if (first := holder(self._locks, self._project)) and first.job:
                    Projects(self._home).recover_job(first.job)
        poller.poll(1000 * _LOOK_EVERY)

    def _reserved(self) -> bool:
        return os.fstat(self._reservation).st_nlink > 0

    def _cut_short(self) -> bool:
        """Whether the agent has died or been evicted in the middle of its turn."""
        return (bool(self._signals) or not kill.running(self._agent)) and self._reserved()

    def _must_leave(self) -> bool:
        cut_short = self._cut_short()
        self._commands.look(orphaned=cut_short)
        if self._at_work():
            os.utime(self._reservation)
        lost = self._ticket.holds() and not self._ticket.intact()
        return lost or cut_short or not self._reserved() or self._is_idle()

    def _at_work(self) -> bool:
        """Whether a job or a command of the agent's is running.

        A command that only waits for a job does not count. That job may be asking, or behind one that needs the lane.
        """
        if time.time() - os.fstat(self._reservation).st_mtime < self._idle / 10:  # so that most looks cost one call
            return False
        waiting = set(map(_session, awaiting_processes(self._home, self._ticket.id)))
        if self._commands.sessions() - waiting:
            return True
        return self._ticket.holds() and holder(self._locks, shared_key(self._project)) is not None

    def _is_idle(self) -> bool:
        return time.time() - os.fstat(self._reservation).st_mtime > self._idle

    def _leave(self) -> bool:
        """Release the lane once its work has stopped. False if the agent has come back just in time."""
        if not self._ticket.holds():
            return True
        # While this is held no job can enter the holding, and no hook lets an edit through.
        gate = Ticket.join(self._locks, shared_key(self._project), label=f"{self._label}, leaving")
        try:
            wait(gate, None)
            if self._cut_short():
                self._commands.look(orphaned=True)
                for session in self._commands.sessions():
                    kill.stop_session(session)
            elif self._reserved() and self._ticket.intact() and not self._is_idle():
                return False
            self._ticket.release()
            return True
        finally:
            gate.release()


def _session(pid: int) -> int | None:
    with suppress(OSError):
        return os.getsid(pid)
    return None


def _close_output() -> None:
    """Let go of the pipe whose end the hook waits for."""
    with open(os.devnull, "w") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())


def _remove_dead_reservations(home: Path) -> None:
    for file in paths.reservations(home).glob("*"):
        with suppress(OSError), file.open("rb") as opened:
            written = os.fstat(opened.fileno()).st_size
            if written and (not agent_in_turn(file) if file.name.endswith("@") else try_flock(opened.fileno())):
                file.unlink()


def main(home: Path, project: str, idle: float, reservation: int, agent: OutsideAgent) -> None:
    """Join the queue, say so to whoever started this process, and hold the lane."""
    if project not in read_config(home).projects:
        remedy = f"Run `onelane integrate {agent.name}` again in its folder, or add --remove."
        raise ConfigError(f"{project} is no longer a project in onelane.toml. {remedy}")
    _remove_dead_reservations(home)
    if os.fork():  # so that it is nobody's child, and outlives the hook
        os._exit(0)
    delegate = _Delegate(home, agent, project, idle, reservation)
    print("joined", flush=True)
    _close_output()
    delegate.hold()


if __name__ == "__main__":
    _home, _project, _idle, _reservation, _name, _pid, _conversation = sys.argv[1:]
    try:
        main(Path(_home), _project, float(_idle), int(_reservation), OutsideAgent(_name, int(_pid), _conversation))
    except EXPECTED as error:
        sys.exit(explained(error))
