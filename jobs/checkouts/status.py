"""What a folder holds beside its commit."""

import os
import subprocess
from contextlib import suppress
from functools import cached_property
from tempfile import TemporaryFile

from onelane.jobs.git.command import NO_LOCKS
from onelane.jobs.git.repository import Repository

_ONE_CORE = ("-c", "core.preloadIndex=false")
_STATUS = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignored=matching")


class FolderStatus:
    """A `git status` that runs in the background, since it takes long in a large folder. If it fails, it is empty.

    A folder that is wholly untracked or ignored is one path, with a slash.
    """

    def __init__(self, repository: Repository) -> None:
        self._executor = repository.executor
        self._output = TemporaryFile()  # noqa: SIM115
        self._git = subprocess.Popen(
            repository.command(*_ONE_CORE, *_STATUS, "--ignore-submodules=none"),
            cwd=repository.root,
            env=self._executor.environment() | repository.env | NO_LOCKS,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def uncommitted(self) -> list[str]:
        return [entry[3:] for entry in self._entries if not entry.startswith("!!")]

    @property
    def ignored(self) -> list[str]:
        return [entry[3:] for entry in self._entries if entry.startswith("!!")]

    @property
    def outside_git(self) -> list[str]:
        return [entry[3:] for entry in self._entries if entry.startswith(("!!", "??"))]

    @cached_property
    def _entries(self) -> list[str]:
        while self._git.poll() is None:
            self._executor.raise_if_stopped()
            with suppress(subprocess.TimeoutExpired):
                self._git.wait(0.02)
        with self._output as output:
            output.seek(0)
            return os.fsdecode(output.read()).split("\0")[:-1]
