"""Who typed a command in a terminal, and in which project's folder."""

import getpass
import os
import sys
from pathlib import Path

import psutil

from onelane.jobs import paths
from onelane.jobs.config.load import common_directory
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Job, Person, Right
from onelane.jobs.run.host import session_of
from onelane.jobs.store import Store
from onelane.locking.agent import OutsideAgent
from onelane.locking.directory import home


def identify(store: Store, agent: OutsideAgent | None) -> Person:
    """Return the agent, or without one the machine's owner. Under a job it borrows the rights of the requester."""
    if job := _job_above(store):
        return job.requester.lent_to(job.id)
    return as_sender(agent) if agent else Person("terminal", _user(), "terminal")


def as_sender(agent: OutsideAgent) -> Person:
    return Person(f"agent:{agent.id}", f"{_user()}'s {agent.name}", "agent")


def at_keyboard(person: Person) -> bool:
    """Whether someone can answer on stdin. A job's program or an agent may have a terminal with nobody at it."""
    return sys.stdin.isatty() and person.may(Right.APPROVE)


def _job_above(store: Store) -> Job | None:
    """Find the job that started this process. Build tools clear the environment, and daemons leave their parents."""
    number = os.environ.get("ONELANE_JOB", "")
    if number.isdecimal() and (job := store.jobs.get(int(number[:15]))):
        return job
    steps = {session.id: job for job in store.jobs.running(store.host) if (session := session_of(home(), job))}
    ancestors = [os.getsid(0), *(parent.pid for parent in psutil.Process().parents())] if steps else []
    return next((steps[pid] for pid in ancestors if pid in steps), None)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "terminal"


def project_for_path(folder: Path, config: Config) -> str | None:
    """Return the project that a folder is in: its own folder, one of its checkouts, or a worktree of either."""
    try:
        here = folder.resolve()
        checkouts = [place for place in (here, *here.parents) if (place / ".git").exists()]
    except OSError:  # the current folder may have been removed
        return None
    for name in config.projects:
        if here.is_relative_to(paths.checkouts(home(), name).resolve()):
            return name
    for checkout in checkouts:  # the nearest may be a submodule of a project's
        repository = common_directory(checkout).resolve()
        for name, project in config.projects.items():
            folders = [project.path, *(target.path for target in project.targets.values() if target.path)]
            if repository in (common_directory(path).resolve() for path in folders):
                return name
    return None
