"""Take a work tree's files, index and HEAD to another commit: all of them or none, whoever else is using it.

Someone may be saving, so no file may ever be half written and no save be lost.
Git writes the new files somewhere else. Then each old file is renamed away, and the new one is linked into its place,
which fails if an editor has been quicker. The old ones are looked at again where no editor can reach them. A journal
lets the next job put them back after a crash.
"""

import json
import os
import shutil
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import file_digest
from pathlib import Path
from stat import S_ISLNK, S_ISREG
from typing import NamedTuple

from onelane.jobs.git.command import NO_HOOKS, GitError, Variables, one_per_line
from onelane.jobs.git.index import GITLINK, Difference, Index, ScratchIndex, release_lock, scratch_index
from onelane.jobs.git.repository import Repository, write_whole
from onelane.jobs.text import listed

_FOLDER = "onelane-swap"


class Overtaken(GitError):
    """Someone has committed or switched branches since the job looked. Nothing changed, and it can look again."""

    def __init__(self) -> None:
        super().__init__("Someone kept using git in the folder meanwhile, so it was left as it is. Try again.")


class InTheWay(GitError):
    """Files hold something that git does not have. The folder is as it was."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = sorted(paths)
        super().__init__(f"That would overwrite {listed(self.paths)}.")


def move(
    index: ScratchIndex, branch: str | None, before: str | None, after: str | None, files: tuple[str | None, str] | None
) -> None:
    """Move HEAD from `before` to `after`, on a branch or detached, and make `index` the real index.

    `files` is two trees. The files in which they differ go from the first to the second, and other edits stay.
    """
    repository, executor = index.repository, index.repository.executor
    with ExitStack() as stack:
        swap = files and stack.enter_context(Swap(repository).prepared(index, *files))
        executor.raise_if_stopped()
        stack.enter_context(executor.uncancellable())  # what is left is brief, and others wait for the index meanwhile
        staged = stack.enter_context(index.locked())
        refuse_overtaken(repository, branch, before)
        if swap and files:
            if both := staged & swap.paths:
                raise InTheWay(both)
            stack.enter_context(swap.applied(files[1]))
            index.refresh()
        with index.installed(after if after != before else None):
            if after and after != before:
                _update_head(repository, branch, before, after, pulled=bool(files))


def recover(repository: Repository) -> None:
    """Finish or undo a move in which a job died."""
    Swap(repository).recover()
    release_lock(repository)


def refuse_overtaken(repository: Repository, branch: str | None, before: str | None) -> None:
    """Fail if someone has moved HEAD since the job looked, or has left the branch or begun a merge on it."""
    if not repository.is_at(branch, before):
        raise Overtaken
    if branch:
        repository.refuse_unfinished()


def _update_head(repository: Repository, branch: str | None, before: str | None, after: str, *, pulled: bool) -> None:
    """Set the ref only if it is still at `before`. Someone's commit does not hold the index while its hooks run."""
    lines = [f"update {f'refs/heads/{branch}' if branch else 'HEAD'} {after} {before or '0' * len(after)}"]
    lines += [f"update ORIG_HEAD {before}"] if before and pulled else []  # post-merge hooks read it
    reason = f"onelane: {repository.caller.label}"
    try:
        repository.run("update-ref", "--no-deref", "-m", reason, "--stdin", stdin=one_per_line(lines))
    except GitError:
        if repository.head() not in (before, after):
            raise Overtaken from None
        raise


class _File(NamedTuple):
    path: str
    old: str | None  # checksums, or None where there is no file
    new: str | None


class Swap:
    """One replacement of files in a work tree. `env` is for the filters that make the new files."""

    def __init__(self, repository: Repository, env: Variables = None) -> None:
        self._repository = repository
        self._env = dict(env or {})
        self._root = Path(repository.root)
        # A rename cannot cross file systems, and a linked work tree may be on another than its repository.
        apart = self._root.stat().st_dev != repository.git_directory.stat().st_dev
        self._folder = self._root / f".{_FOLDER}" if apart else repository.git_directory / _FOLDER
        self._journal = self._folder / "journal.json"
        self._staging = self._folder / "new"
        self._files: list[_File] = []
        self._submodules: list[Difference] = []
        self.paths: set[str] = set()

    @contextmanager
    def prepared(self, index: Index, old: str | None, new: str) -> Iterator["Swap"]:
        """Write the files in which two trees differ, away from the folder, and move the index from one to the other."""
        self.recover()
        try:
            self._staging.mkdir(parents=True)
            (self._folder / ".gitignore").write_text("*\n")
            self._prepare(index, old or self._repository.empty_tree(), new)
            yield self
        finally:
            with self._repository.executor.uncancellable():
                self.recover()

    @contextmanager
    def applied(self, new: str) -> Iterator[None]:
        """Put the new files in place. They stay if the block ends well, or has moved HEAD to them."""
        write_whole(self._journal, json.dumps([self._repository.head(), new, self._files]).encode())
        try:
            self._replace()
            yield
        except BaseException:
            with self._repository.executor.uncancellable():
                self.recover()  # now, while the caller holds the index, so that nobody can stage half a swap
            raise
        self._finish(self._files, put_back=())
        for path, _, wanted in self._submodules:
            if wanted == GITLINK:
                (self._root / path).mkdir(parents=True, exist_ok=True)
            elif not wanted:
                self._remove_empty(path)

    def recover(self) -> None:
        """Undo a swap that did not finish. A file that has been edited, deleted or staged since stays as it is."""
        if self._journal.exists():
            before, new, rows = json.loads(self._journal.read_text())
            files = list(map(_File._make, rows))
            self._finish(files, put_back=self._not_adopted({file.path for file in files}, before, new))
        if self._folder.exists():
            shutil.rmtree(self._folder)

    def _prepare(self, index: Index, old: str, new: str) -> None:
        repository = self._repository
        changed = set(repository.changed(old, new))
        differences = [difference for difference in index.differences(new) if difference.path in changed]
        self.paths = {difference.path for difference in differences}
        self._submodules = [difference for difference in differences if GITLINK in difference[1:]]
        # Before git looks: a file that it finds clean then has either this content, or has changed since.
        found = {path: self._checksum_at(path) for path, indexed, _ in differences if indexed}
        index.refresh()
        two_way = (*NO_HOOKS, "read-tree", "-m", "-u", old, new)
        trial = repository.capture(*two_way, "--dry-run", env=index.env)
        leaving = {path.casefold() for path in found}  # macOS finds a file under its next name too
        blocking = [path for path in in_the_way(self._root, differences) if path.casefold() not in leaving]
        if trial.code or blocking:
            edited = changed.intersection([*index.modified(), *(path for path, *_ in index.differences(old))])
            raise InTheWay(edited.union(blocking) or self.paths)
        elsewhere = {"GIT_DIR": str(repository.git_directory), "GIT_WORK_TREE": str(self._staging)}
        staging = repository.with_settings({"core.fsmonitor": "false"} | repository.filters_in_place())
        staging.run(*two_way, env=self._env | index.env | elsewhere)
        for path in sorted(self.paths):
            repository.executor.raise_if_stopped()
            staged = _checksum(self._staging / path, within=self._staging)
            if staged and not (self._staging / path).is_symlink():
                with (self._staging / path).open("rb") as content:
                    os.fsync(content)  # or a power cut could leave it empty in the folder
            if staged or found.get(path):
                self._files.append(_File(path, found.get(path), staged))
        self._files.sort(key=lambda file: file.new is not None)  # a file may give way to a folder, or the reverse

    def _replace(self) -> None:
        for number, file in enumerate(self._files):
            if file.old and not self._move_out(file.path, file.old, self._folder / str(number)):
                raise InTheWay([file.path])
            if file.new and not self._move_in(self._staging / file.path, file.path):
                raise InTheWay([file.path])
            if not file.new:
                self._remove_empty(os.path.dirname(file.path))
        # A save came just before the rename, or a program that had the file open has written to it since.
        if late := [f.path for n, f in enumerate(self._files) if f.old and _checksum(self._folder / str(n)) != f.old]:
            raise InTheWay(late)

    def _not_adopted(self, paths: set[str], before: str | None, new: str) -> set[str]:
        """The paths whose new file neither HEAD nor the index has. In others, the old one would look like a revert."""
        repository = self._repository
        if (head := repository.head()) != before:
            paths = paths.intersection(repository.changed(head, new))
        unstaged = {path for path, *_ in Index(repository, repository.git_directory / "index").differences(new)}
        return paths - (set(repository.changed(before, new)) - unstaged)

    def _finish(self, files: list[_File], put_back: Container[str]) -> None:
        for number, file in reversed(list(enumerate(files))):
            self._resolve(file, self._folder / str(number), put_back=file.path in put_back)
        self._journal.unlink()

    def _resolve(self, file: _File, aside: Path, *, put_back: bool) -> None:
        """Put an old file back or let it go. Whatever someone wrote to either file is kept, in place or under a ref."""
        ours = aside.with_suffix(".new")
        ours_went_in = os.path.lexists(aside) or not file.old
        if put_back and file.new and ours_went_in and self._move_out(file.path, file.new, ours) and not file.old:
            self._remove_empty(os.path.dirname(file.path))
        if _checksum(ours) not in (None, file.new) and not self._move_in(ours, file.path):
            self._save(ours, file.path)
        # If the new file went in and onelane has not taken it out, an empty place means that someone deleted it.
        put_back = put_back and (not file.new or os.path.lexists(ours) or os.path.lexists(self._staging / file.path))
        if (found := _checksum(aside)) and not (put_back and self._move_in(aside, file.path)) and found != file.old:
            self._save(aside, file.path)

    def _save(self, file: Path, path: str) -> None:
        """Keep under a ref a file that was taken from `path`, and cannot go back since another is there now."""
        repository = self._repository
        if file.is_symlink():
            mode, blob = "120000", repository.output("hash-object", "-w", "--stdin", stdin=os.readlink(bytes(file)))
        else:
            mode, blob = "100644", repository.output("hash-object", "-w", f"--path={path}", "--", str(file))
        with scratch_index(repository) as index:
            repository.run("update-index", "--add", "--replace", "--cacheinfo", mode, blob, path, env=index.env)
            repository.save(index.tree(), "earlier save", [path], [repository.head()])

    def _checksum_at(self, path: str) -> str | None:
        return _checksum(self._root / path, within=self._root)

    def _move_out(self, path: str, checksum: str, aside: Path) -> bool:
        """Rename a file away if it is as expected. Fill its place at once, and only then look at it again."""
        with suppress(FileNotFoundError):
            if self._checksum_at(path) == checksum:
                (self._root / path).rename(aside)
                return True
        return False

    def _move_in(self, source: Path, path: str) -> bool:
        """Move a file into the folder, unless something is there."""
        place = self._root / path
        if place.parent.resolve() != place.parent:
            return False
        with suppress(OSError):
            place.rmdir()
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            os.link(source, place, follow_symlinks=False)
        except (FileExistsError, NotADirectoryError):
            return False
        except PermissionError:  # Linux refuses to link another user's file, but only after it has found the place free
            source.rename(place)
        else:
            source.unlink()
        return True

    def _remove_empty(self, folder: str) -> None:
        with suppress(OSError):
            os.removedirs(self._root / folder)


def in_the_way(root: Path, differences: Iterable[Difference]) -> list[str]:
    """The files that stand where new ones are to go, or where their folders are to be."""
    found: set[str] = set()
    folders = {""}
    for path, indexed, wanted in differences:
        if indexed or wanted == GITLINK:
            continue
        parts = path.split("/")
        for place in ("/".join(parts[: length + 1]) for length in range(len(parts))):
            if place not in folders and (os.path.islink(root / place) or not os.path.isdir(root / place)):
                found.update([place] if os.path.lexists(root / place) else [])
                break
            folders.add(place)
        else:
            inside = (file for file in (root / path).rglob("*") if file.is_symlink() or not file.is_dir())
            found.update(str(file.relative_to(root)) for file in inside)
    return sorted(found)


def _checksum(file: Path, within: Path | None = None) -> str | None:
    """The checksum of a file or a link. None for anything else, and for a path that leaves `within` by a link."""
    try:
        mode = file.lstat().st_mode
        if within and file.parent.resolve() != within.resolve() / file.parent.relative_to(within):
            return None
        if S_ISLNK(mode):
            return f"link {os.readlink(file)}"
        if not S_ISREG(mode):
            return None
        with file.open("rb") as content:
            return f"{mode & 0o100} {file_digest(content, 'sha1').hexdigest()}"
    except (FileNotFoundError, NotADirectoryError):
        return None
