"""Clear away what a killed git has left in a project's repository, where it would stop every later fetch or commit.

Git makes a lock beside each ref that it writes, and the file does not say whose it is. It holds no work, though, and
only a git that was there when it was made can still need it. `index.lock` is another matter: see `index.py`.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from onelane.jobs.git.repository import Repository

GIT_LOCKS = (
    *("HEAD.lock", "ORIG_HEAD.lock", "worktrees/*/HEAD.lock", "worktrees/*/ORIG_HEAD.lock"),
    *("refs/**/*.lock", "reftable/*.lock", "packed-refs.lock", "packed-refs.new", "objects/maintenance.lock"),
)
_OTHERS_NEED = 2  # seconds, for a program that writes refs without running git, or runs it out of sight
_START_ERROR = 2  # seconds, by which the time of a process's start may be off


def clear_leftovers(repository: Repository) -> None:
    """Remove the locks on refs whose git has died, and any work tree that it had only begun to register."""
    folder = repository.common_directory
    for lock in [lock for pattern in GIT_LOCKS for lock in folder.glob(pattern)]:
        with suppress(FileNotFoundError):
            if _is_abandoned(lock, repository):
                lock.unlink()
    for lock in list(folder.glob("worktrees/*/locked")):
        with suppress(FileNotFoundError):
            # It may be finished during the wait, and keep its lock if that was asked for.
            if _is_half_made(lock.parent) and _is_abandoned(lock, repository) and _is_half_made(lock.parent):
                shutil.rmtree(lock.parent)


def _is_half_made(entry: Path) -> bool:
    """Whether `git worktree add` has yet to give a work tree its commit. Until it has, no fetch works."""
    return any(file.exists() and not file.read_text().strip("0\n") for file in (entry / "HEAD", entry / "commondir"))


def _is_abandoned(lock: Path, repository: Repository) -> bool:
    """Whether a lock has outlived its maker. It raises FileNotFoundError if the lock is released meanwhile."""
    made = lock.stat().st_mtime
    while 0 <= time.time() - made < _OTHERS_NEED and lock.stat().st_mtime == made:
        repository.executor.raise_if_stopped()
        time.sleep(0.02)
    return all(started > made + _START_ERROR for started in _starts(repository)) and lock.stat().st_mtime == made


def _starts(repository: Repository) -> Iterator[float]:
    """When each git started that is running in one of the repository's work trees."""
    folder = repository.common_directory
    linked = (file.parent / file.read_text().strip() for file in folder.glob("worktrees/*/gitdir"))
    trees = [Path(repository.root), *(dot_git.resolve().parent for dot_git in (folder, *linked))]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name().partition("-")[0] == "git" and any(map(Path(process.cwd()).is_relative_to, trees)):
                yield process.create_time()
