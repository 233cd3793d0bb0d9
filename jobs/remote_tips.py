"""Where the remote's branches are, for a reader that holds no lock and cannot wait long."""

import os
import signal
import subprocess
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


def look(folder: Path, remote: str, branches: Collection[str]) -> Tips:
    """Fetch the branches or, if that fails or is slow, fall back on what the folder last heard."""
    options = ("--quiet", "--prune", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--refmap=")
    wanted = (f"+refs/heads/{branch}*:{_SEEN}/{branch}*" for branch in branches)
    with subprocess.Popen(
        repo.command(folder, "fetch", *options, "--no-auto-maintenance", "--end-of-options", remote, *wanted),
        env=os.environ | repo.QUIET,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # with no terminal, ssh cannot prompt
    ) as git:
        try:
            git.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            os.killpg(git.pid, signal.SIGTERM)
    if git.returncode == 0:
        return Tips({branch: f"{_SEEN}/{branch}" for branch in branches}, None)
    refs = {branch: f"refs/remotes/{remote}/{branch}" for branch in branches}
    return Tips(refs, min(_last_moved(repo.common_directory(folder), ref) for ref in refs.values()))


def _last_moved(git_directory: Path, ref: str) -> float:
    """A ref was true at least when it last moved. One that never has is as old as the clone."""
    with suppress(OSError):
        return (git_directory / "logs" / ref).stat().st_mtime
    return min(entry.stat().st_mtime for entry in git_directory.iterdir() if entry.is_dir())
