"""Stage into a copy of the index, so that the real one changes only once all has gone well."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from onelane.jobs.steps.git.repository import Repository


class ScratchIndex:
    def __init__(self, repository: Repository, path: Path) -> None:
        self._repository = repository
        self._path = path
        self._real = repository.git_directory / "index"
        self.env = {"GIT_INDEX_FILE": str(path)}
        with suppress(FileNotFoundError):  # a new repository has none
            shutil.copy2(self._real, path)  # with its time, by which git knows which entries it cannot trust

    def modified(self) -> list[str]:
        return self._repository.entries("ls-files", "-z", "--modified", env=self.env)

    def untracked(self) -> list[str]:
        """A repository inside this one ends in a slash."""
        return self._repository.entries("ls-files", "-z", "--others", "--exclude-standard", env=self.env)

    def add_all(self, but: Sequence[str] = ()) -> None:
        self._repository.run("add", "--all", "--", ".", *(f":(exclude,literal){path}" for path in but), env=self.env)

    def add_edits(self, new: Sequence[str]) -> None:
        """Stage what is tracked, and only these untracked files."""
        self._repository.run("add", "--update", env=self.env)
        names = os.fsencode("".join(f"{path}\0" for path in new))
        self._repository.run("update-index", "--add", "--replace", "-z", "--stdin", env=self.env, stdin=names)

    def tree(self) -> str:
        return self._repository.read("write-tree", env=self.env)

    def install(self) -> None:
        """Make this the real index."""
        if self._path.exists():
            os.replace(self._path, self._real)
        else:
            self._real.unlink(missing_ok=True)


@contextmanager
def scratch_index(repository: Repository) -> Iterator[ScratchIndex]:
    with TemporaryDirectory(dir=repository.git_directory, prefix="onelane-") as folder:
        yield ScratchIndex(repository, Path(folder, "index"))
