"""Reading a git repository without its lock, and without changing anything in it."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# Hooks export these, and each would make git read some other repository than the one that it is asked about.
_REDIRECTS = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_NAMESPACE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)
QUIET = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
_OPTIONS = ("-c", "diff.autoRefreshIndex=false", "-c", "core.quotePath=false", "-c", "color.ui=false")


class RepoError(Exception):
    """Git could not answer. The message is its own."""


def command(path: Path, *arguments: str, also: Path | None = None) -> list[str]:
    """GitPython can only add variables, so `env` removes them. It also ignores a missing folder, and `-C` does not."""
    unset = [part for name in os.environ if name in _REDIRECTS or name.startswith("SLACK_") for part in ("-u", name)]
    objects = [f"GIT_ALTERNATE_OBJECT_DIRECTORIES={also / 'objects'}"] if also and also.is_dir() else []
    return ["/usr/bin/env", *unset, *objects, "git", "-C", str(path.absolute()), *_OPTIONS, *arguments]


def read(path: Path, *arguments: str, limit: int | None = None, also: Path | None = None) -> str:
    """What `git ARGUMENTS` prints in a folder, less its final newline, or the first `limit` bytes of that.

    `also` is a bare repository whose commits count as the folder's own.
    """
    try:
        import git  # slow to import, and raises when the git program is missing
    except ImportError as error:
        raise RepoError("git was not found. Install it, or add its folder to PATH.") from error

    running = git.Git(path).execute(command(path, *arguments, also=also), as_process=True, env=QUIET)
    process = running.proc
    assert process and process.stdout and process.stderr
    # Warnings are drained alongside, or git would stall on a full pipe while its output is being waited for.
    with process, ThreadPoolExecutor(1) as pool:
        complaint = pool.submit(process.stderr.read)
        output: bytes = process.stdout.read(-1 if limit is None else limit)
        cut_short = bool(process.stdout.read(1))
        process.stdout.close()  # git, and any filter that it started, ends at its next write
    if process.returncode and not cut_short:
        message = complaint.result().decode(errors="replace").strip().removeprefix("fatal: ")
        raise RepoError(message or f"git exited with {process.returncode}.")
    text = output.decode(errors="replace")
    return text if cut_short else text.removesuffix("\n")


def common_directory(path: Path) -> Path:
    """The `.git` folder of the repository that a folder belongs to, which all of its worktrees share."""
    # The usual layout needs no git process, which keeps a hundred projects quick to load.
    if os.path.isfile(path / ".git" / "HEAD"):
        return (path / ".git").resolve()
    return Path(read(path, "rev-parse", "--path-format=absolute", "--git-common-dir")).resolve()


def folder_fault(path: Path) -> str | None:
    """Why a folder cannot be a project's, with the remedy. None if it can."""
    if os.path.exists(path / ".git"):
        return None
    if not os.path.isdir(path):
        return f"There is no folder {path}. Clone the repository there, or correct `path` in onelane.toml."
    if top := next((parent for parent in path.parents if os.path.exists(parent / ".git")), None):
        return f"{path} is only a folder inside the repository {top}. Use that as `path`, and cd in steps."
    return f"{path} is not a git repository with files. Give the folder of a clone as `path`, or run `git init` there."


PATIENCE = 5

_SEEN = "refs/onelane/seen"  # not the remote-tracking branches, which a job or a person may be fetching


class Tips(NamedTuple):
    refs: dict[str, str]  # by branch
    as_of: float | None  # None if they are fresh


class Remote:
    """All that is asked of one shares a single wait of `PATIENCE` seconds."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._name = name
        self._deadline = time.monotonic() + PATIENCE

    def default_branch(self) -> str | None:
        """Only a clone records it, so for any other folder the remote is asked."""
        prefix = f"refs/remotes/{self._name}/"
        with suppress(RepoError):
            return read(self._folder, "symbolic-ref", f"{prefix}HEAD").removeprefix(prefix)
        answer = self._contact("ls-remote", "--symref", "--end-of-options", self._name, "HEAD")
        named = re.match(r"ref: refs/heads/(\S+)\tHEAD\n", answer or "")
        return named[1] if named else None

    def tips(self, branches: Collection[str]) -> Tips:
        """Fetch the branches or, if that fails or is slow, fall back on what the folder last heard."""
        options = ("--quiet", "--prune", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--refmap=")
        wanted = (f"+refs/heads/{branch}*:{_SEEN}/{branch}*" for branch in branches)
        if (
            self._contact("fetch", *options, "--no-auto-maintenance", "--end-of-options", self._name, *wanted)
            is not None
        ):
            return Tips({branch: f"{_SEEN}/{branch}" for branch in branches}, None)
        refs = {branch: f"refs/remotes/{self._name}/{branch}" for branch in branches}
        return Tips(refs, min(_last_moved(common_directory(self._folder), ref) for ref in refs.values()))

    def _contact(self, *arguments: str) -> str | None:
        """What git prints. None if it fails, or the time is up."""
        with subprocess.Popen(
            command(self._folder, *arguments),
            env=os.environ | QUIET,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # with no terminal, ssh cannot prompt
        ) as git:
            try:
                printed, _ = git.communicate(timeout=self._deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(git.pid, signal.SIGTERM)
                return None
        return printed.decode(errors="replace") if git.returncode == 0 else None


def _last_moved(git_directory: Path, ref: str) -> float:
    """A ref was true at least when it last moved. One that never has is as old as the clone."""
    with suppress(OSError):
        return (git_directory / "logs" / ref).stat().st_mtime
    return min(entry.stat().st_mtime for entry in git_directory.iterdir() if entry.is_dir())
