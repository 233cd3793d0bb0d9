"""Where the remote's branches are, for a reader that holds no lock and cannot wait long."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onelane.jobs import repo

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
        with suppress(repo.RepoError):
            return repo.read(self._folder, "symbolic-ref", f"{prefix}HEAD").removeprefix(prefix)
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
        return Tips(refs, min(_last_moved(repo.common_directory(self._folder), ref) for ref in refs.values()))

    def _contact(self, *arguments: str) -> str | None:
        """What git prints. None if it fails, or the time is up."""
        with subprocess.Popen(
            repo.command(self._folder, *arguments),
            env=os.environ | repo.QUIET,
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
