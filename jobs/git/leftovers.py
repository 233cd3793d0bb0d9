"""Clear away what a killed git has left in a project's repository, where it would stop every later fetch or commit.

Git makes a lock beside each ref that it writes, and the file does not say whose it is. It holds no work, though, so it
goes if no process can still need it, and in doubt it stays. `index.lock` is another matter: see `index.py`.
"""

import os
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from glob import glob
from itertools import pairwise
from pathlib import Path

import psutil

from onelane.jobs.git.repository import Repository, stamp

GIT_LOCKS = (
    *("HEAD.lock", "ORIG_HEAD.lock", "worktrees/*/HEAD.lock", "worktrees/*/ORIG_HEAD.lock"),
    *("refs/**/*.lock", "reftable/*.lock", "packed-refs.lock", "packed-refs.new", "objects/maintenance.lock"),
)
_OTHERS_NEED = 2  # seconds, for a program that cannot be seen from here to release a lock
_START_ERROR = 2  # seconds, by which the time of a process's start may be off


def clear_leftovers(repository: Repository) -> None:
    """Remove the locks on refs whose git has died, and any work tree that it had only begun to register."""
    folder = repository.common_directory
    begun = [lock for lock in _own_files(folder, ["worktrees/*/locked"]) if _is_half_made(lock.parent)]
    for lock, seen in _lasting([*_own_files(folder, GIT_LOCKS), *begun], repository).items():
        with suppress(OSError):  # if it stays and is in the way, git says so
            if _may_be_held(lock, repository) or stamp(lock) != seen:
                continue
            if lock not in begun:
                lock.unlink()
            elif _is_half_made(lock.parent):  # it may be finished by now, and keep its lock if that was asked for
                shutil.rmtree(lock.parent)


def _own_files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """This user's files that match. Another user's processes may be hidden, so nothing is known of their locks."""
    # `Path.glob` of Python 3.11 fails if git removes a folder meanwhile.
    found = [folder / name for pattern in patterns for name in glob(pattern, root_dir=folder, recursive=True)]
    own = []
    for file in found:
        with suppress(OSError):
            own += [file] if file.lstat().st_uid == os.geteuid() else []
    return own


def _is_half_made(entry: Path) -> bool:
    """Whether `git worktree add` has yet to give a work tree its commit. Until it has, no fetch works.

    One that has an index was finished and is damaged, and may have staged work.
    """
    with suppress(OSError):
        written = [file for file in (entry / "HEAD", entry / "commondir") if file.exists()]
        return any(not file.read_bytes().strip(b"0\n") for file in written) and not (entry / "index").exists()
    return False


def _lasting(locks: Iterable[Path], repository: Repository) -> dict[Path, str]:
    """The locks that stay as they are while they are watched, with their stamps.

    Their age would not do: after a laptop's sleep, or by a file server's clock, a lock that is in use looks old.
    """
    stamps = {lock: seen for lock in locks if (seen := stamp(lock))}
    deadline = time.monotonic() + _OTHERS_NEED
    while stamps and time.monotonic() < deadline:
        repository.executor.raise_if_stopped()
        time.sleep(0.02)
        stamps = {lock: seen for lock, seen in stamps.items() if stamp(lock) == seen}
    return stamps


def _may_be_held(lock: Path, repository: Repository) -> bool:
    """Whether a git that could have made a lock is running, or any program has it open, as libgit2 does."""
    folder, made = repository.common_directory, lock.stat().st_mtime
    linked = (file.parent / os.fsdecode(file.read_bytes().strip()) for file in folder.glob("worktrees/*/gitdir"))
    trees = [Path(repository.root), folder, *(dot_git.resolve().parent for dot_git in (folder, *linked))]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_git = process.name().partition("-")[0] == "git"
            if is_git and process.create_time() <= made + _START_ERROR and _may_work_in(process, trees):
                return True
            if any(file.path == str(lock) for file in process.open_files()):
                return True
    return False


def _may_work_in(git: psutil.Process, trees: Sequence[Path]) -> bool:
    """Whether a git runs in one of these folders or was pointed at one, or it cannot be told where it works."""
    try:
        here, words, variable = Path(git.cwd()), git.cmdline(), git.environ().get("GIT_DIR", "")
    except psutil.AccessDenied:  # Linux says so too of one that has just ended
        return git.is_running()
    named = [word.removeprefix("--git-dir=") for word in words if word.startswith("--git-dir=")]
    named += [word for option, word in pairwise(words) if option == "--git-dir"]
    places = [(here / path).resolve() for path in ("", variable, *named)]
    return _is_in_container(git, here) or any(place.is_relative_to(tree) for place in places for tree in trees)


def _is_in_container(git: psutil.Process, here: Path) -> bool:
    """Whether the name of a git's folder means another folder to this process, or none, though it was not deleted."""
    link = f"/proc/{git.pid}/cwd"
    try:
        return not os.readlink(link).endswith(" (deleted)") and not here.samefile(link)
    except OSError:
        return os.path.exists(link)  # it does not if the git has ended, or on macOS
