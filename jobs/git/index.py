"""Work in a copy of git's index, and put it in the real one's place without dropping what others have staged."""

import filecmp
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from onelane.jobs.git.command import NO_HOOKS, GitError, excluding, nul_separated
from onelane.jobs.git.repository import Repository

GITLINK = "160000"

_TRIES = 4
_EDITORS_NEED = 2  # seconds, for which an editor may hold index.lock
_OUR_LOCK = b"onelane\n"
_WAITING = "onelane-index-for-"  # an index that belongs to the commit in its name
_REPLACED = "onelane-index-was"  # the real index, when that one began to wait


class Difference(NamedTuple):
    """One path's modes in an index and in a tree. A side that lacks the path has None."""

    path: str
    indexed: str | None
    wanted: str | None


class Index:
    """An index file of onelane's own."""

    def __init__(self, repository: Repository, path: Path) -> None:
        self.repository = repository
        self.path = path
        self.env = {"GIT_INDEX_FILE": str(path)}

    def modified(self) -> list[str]:
        return self.repository.output_list("ls-files", "-z", "--modified", env=self.env)

    def touched(self) -> bool:
        """Whether any file may be modified. Git finds that out on several threads, and `modified` on one."""
        return self.repository.output_or_none("diff-files", "--quiet", "--ignore-submodules", env=self.env) is None

    def untracked(self) -> list[str]:
        """The paths that are neither tracked nor ignored. A repository inside this one ends in a slash."""
        return self.repository.output_list("ls-files", "-z", "--others", "--exclude-standard", env=self.env)

    def unstaged(self) -> list[str]:
        """The paths that are modified or untracked."""
        return self.repository.output_list(
            "ls-files", "-z", "--modified", "--others", "--exclude-standard", env=self.env
        )

    def submodules(self) -> list[str]:
        entries = self.repository.output_list("ls-files", "-z", "--stage", env=self.env)
        return [entry.partition("\t")[2] for entry in entries if entry.startswith(GITLINK)]

    def differences(self, tree: str) -> list[Difference]:
        options = ("--cached", "-z", "--no-renames", "--ignore-submodules=none")
        fields = self.repository.output_list("diff-index", *options, tree, "--", env=self.env)
        modes = ([None if mode == "000000" else mode for mode in raw[1:].split()[:2]] for raw in fields[::2])
        return [Difference(path, indexed, wanted) for path, (wanted, indexed) in zip(fields[1::2], modes, strict=True)]

    def add_all(self, but: Sequence[str] = ()) -> None:
        self._stage("add", "--all", "--", *excluding(but))

    def add_edits(self, new: Iterable[str]) -> None:
        """Stage what is tracked, and only these untracked files."""
        self._stage("add", "--update")
        self.add(new)

    def add(self, paths: Iterable[str]) -> None:
        """Stage these files as they are now, ignored or not."""
        self._stage("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_separated(paths))

    def _stage(self, *arguments: str, stdin: bytes = b"") -> None:
        """Run a command that stages files, and again if it fails: a file may shrink or vanish as an editor saves it."""
        for _ in range(_TRIES - 1):
            if not self.repository.try_run(*NO_HOOKS, *arguments, env=self.env, stdin=stdin).code:
                return
        self.repository.run(*NO_HOOKS, *arguments, env=self.env, stdin=stdin)

    def refresh(self) -> None:
        """Note which files are unchanged although their times are not."""
        self.repository.capture(*NO_HOOKS, "update-index", "-q", "--ignore-submodules", "--refresh", env=self.env)

    def tree(self) -> str:
        return self.repository.output("write-tree", env=self.env)

    def take_over_staged(self, earlier: Path) -> set[str]:
        """Stage what the real index has gained since it was like `earlier`, and return those paths."""
        real = self.repository.git_directory / "index"
        with suppress(FileNotFoundError):
            if filecmp.cmp(earlier, real, shallow=False):
                return set()
        then, now = (
            set(self.repository.output_list("ls-files", "--stage", "-z", env={"GIT_INDEX_FILE": str(file)}))
            for file in (earlier, real)
        )
        if entries := [f"0 {entry.partition(' ')[2]}" for entry in then - now] + sorted(now - then):  # mode 0 removes
            self.repository.run("update-index", "-z", "--index-info", env=self.env, stdin=nul_separated(entries))
        return {entry.partition("\t")[2] for entry in entries}


class ScratchIndex(Index):
    """A copy of the real index, which can be changed unseen and then take its place."""

    def __init__(self, repository: Repository, folder: Path) -> None:
        super().__init__(repository, folder / "index")
        self._real = repository.git_directory / "index"
        self._original = folder / "original"
        with suppress(FileNotFoundError):  # a new repository has none
            shutil.copy2(self._real, self._original)
            shutil.copy2(self._original, self.path)  # with its time, by which git knows which entries it cannot trust

    @contextmanager
    def locked(self) -> Iterator[set[str]]:
        """Hold git's index.lock. Take over what others have staged since the copy was made, and yield those paths."""
        _take_lock(self.repository)
        try:
            yield self.take_over_staged(self._original)
        finally:
            release_lock(self.repository)

    @contextmanager
    def installed(self, commit: str | None) -> Iterator[None]:
        """Under the lock, become the real index when the block has moved HEAD to `commit`. None: HEAD stays."""
        waiting = self._real.with_name(f"{_WAITING}{commit}")
        with suppress(FileNotFoundError):
            os.link(self._real, self._real.with_name(_REPLACED))
        with suppress(FileNotFoundError):
            self.path.replace(waiting)
        yield
        with suppress(FileNotFoundError):
            waiting.replace(self._real)


@contextmanager
def scratch_index(repository: Repository) -> Iterator[ScratchIndex]:
    with TemporaryDirectory(dir=repository.git_directory, prefix="onelane-") as folder:
        yield ScratchIndex(repository, Path(folder))


def release_lock(repository: Repository) -> None:
    """Release index.lock if it is onelane's, as after a crash. If HEAD had moved by then, the index follows it."""
    folder = repository.git_directory
    for waiting in sorted(folder.glob(f"{_WAITING}*"), reverse=True):  # a lock that git left on one goes before it
        if waiting.name == f"{_WAITING}{repository.head()}":
            if not _holds_lock(repository):  # git tells people to delete it, and they may have staged things since
                _take_lock(repository)
            Index(repository, waiting).take_over_staged(folder / _REPLACED)
            waiting.replace(folder / "index")
        else:
            waiting.unlink()
    (folder / _REPLACED).unlink(missing_ok=True)
    if _holds_lock(repository):
        (folder / "index.lock").unlink()


def _holds_lock(repository: Repository) -> bool:
    with suppress(FileNotFoundError), (repository.git_directory / "index.lock").open("rb") as file:
        return file.read(len(_OUR_LOCK)) == _OUR_LOCK
    return False


def wait_for_index(repository: Repository) -> None:
    """Return when nobody holds index.lock, or fail if someone keeps it."""
    lock, deadline = repository.git_directory / "index.lock", time.monotonic() + _EDITORS_NEED
    while lock.exists():
        if time.monotonic() > deadline:
            raise GitError(f"Another git command is running, or one crashed. If none is running, delete {lock}.")
        repository.executor.raise_if_stopped()
        time.sleep(0.1)


def _take_lock(repository: Repository) -> None:
    """Make index.lock by a link, so that it says whose it is from its first moment."""
    draft = repository.git_directory / "onelane-lock"
    draft.write_bytes(_OUR_LOCK)
    try:
        while True:
            with suppress(FileExistsError):
                return os.link(draft, draft.with_name("index.lock"))
            wait_for_index(repository)
    finally:
        draft.unlink()
