"""A project's mirror: a bare repository with the remote's branches and tags, and every commit that was deployed.

Deploys choose their commit here, and checkouts are filled from here. So the project's folder is only ever read, and it
may be shallow, or cloned afresh.
"""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile

from onelane.jobs import paths
from onelane.jobs.checkouts.inherit import inherit_settings
from onelane.jobs.git.command import FETCH, NO_HOOKS, NO_LOCKS, Git, GitError, Unreachable, error_message
from onelane.jobs.git.leftovers import GIT_LOCKS
from onelane.jobs.git.repository import Repository
from onelane.jobs.text import short

BY_ID = ("-c", "protocol.version=2")  # older versions fetch only a commit that a ref names
DEPLOYED = "refs/onelane/deployed"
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


class Mirror(Repository):
    """Opens a project's mirror, or makes it. Git runs in the project's folder, where settings' relative paths hold."""

    def __init__(self, project: Repository, home: Path) -> None:
        self.git_directory = self.common_directory = paths.mirror(home, project.clone.project)
        # Not Repository's, which would run git to learn what is known here.
        Git.__init__(self, project.executor, project.root, project.env | {"GIT_DIR": str(self.git_directory)})
        self.options = NO_HOOKS
        self.clone, self.caller, self.object_format = project.clone, project.caller, project.object_format
        self.project, self.remote, self.branch = project, project.remote, project.branch
        self.directory = paths.checkouts(home, project.clone.project)
        self.fetched = False
        clear_locks(self.git_directory)
        if not (self.git_directory / "objects" / "pack").exists():  # the last thing that `git init` makes
            self.directory.mkdir(parents=True, exist_ok=True)
            # Tools such as python-dotenv load the nearest .env above their folder, which would be onelane's own.
            self.directory.with_name(".env").touch()
            self.run("init", "--quiet", "--bare", "--template=", f"--object-format={self.object_format}")
            self._seed()

    @cached_property
    def tip(self) -> str | None:
        """The latest commit of the project's branch, as last fetched."""
        return self.local_tip()

    @cached_property
    def folder_status(self) -> FolderStatus:
        """The status of the project's folder, which git begins to read when this is first used."""
        return FolderStatus(self.project)

    def fetch(self, branches: Sequence[str] = ()) -> str | None:
        """Match the remote's tags, the project's branch and these others, or all for `*`. Return the branch's tip."""
        # As a pattern, a branch that the remote lacks is pruned, where its plain name would be an error.
        patterns = {f"refs/heads/{name.removesuffix('*')}*" for name in (self.branch, *branches)} | {"refs/tags/*"}
        inherit_settings(self.project, self)
        source = self.remote or self.root
        options = (*FETCH, "--progress", "--prune", "--update-shallow", *deepening(self), "--end-of-options")
        result = self.try_remote(source, *options, source, *(f"+{pattern}:{pattern}" for pattern in sorted(patterns)))
        if result.code:
            raise Unreachable(f"{source} could not be reached. {error_message(result)}")
        self.fetched, self.tip = True, self.local_tip()
        return self.tip

    def fetch_local(self, commit: str, *folders: str) -> None:
        """Get a commit that the remote may not have, from the project's folder or one of these."""
        for folder in (self.root, *folders):
            if self.resolve(commit):
                return
            source = ("--update-shallow", "--end-of-options", folder)
            self.capture(*BY_ID, *FETCH, *source, f"+{commit}:refs/onelane/taken")
        if not self.resolve(commit):
            raise GitError(f"Neither onelane nor {self.root} has the commit {short(commit)} any longer.")

    def contains(self, tip: str | None, commit: str) -> bool:
        """Whether a commit is in another's history. One that the mirror lacks is in none."""
        return tip == commit or bool(tip and all(map(self.resolve, (commit, tip))) and self.is_ancestor(commit, tip))

    def keep_deployed(self, commit: str) -> None:
        self.output("update-ref", f"{DEPLOYED}/{commit}", commit)

    def _seed(self) -> None:
        """Copy what the folder has already, to spare the network, unless that is only part of the history."""
        theirs = self.project.common_directory
        if self.remote and not (theirs / "shallow").exists() and not any(theirs.glob("objects/pack/*.promisor")):
            known = f"+refs/remotes/{self.remote}/{self.branch}*:refs/heads/{self.branch}*"
            self.capture(*FETCH, "--end-of-options", self.root, known, "+refs/tags/*:refs/tags/*")


def deepening(repository: Repository) -> tuple[str, ...]:
    """The option with which a fetch completes a shallow history."""
    return ("--unshallow",) if (repository.common_directory / "shallow").exists() else ()


def clear_locks(git_directory: Path) -> None:
    """Remove what a killed git has left in a repository that only onelane writes to, under the project's lock."""
    for lock in [lock for pattern in ("*.lock", *GIT_LOCKS) for lock in git_directory.glob(pattern)]:
        lock.unlink(missing_ok=True)
