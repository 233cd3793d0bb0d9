"""Make a checkout's files exactly a commit's, beside the ignored ones that earlier jobs have left there."""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from stat import S_IRWXU
from tempfile import TemporaryDirectory
from typing import NamedTuple

from onelane.jobs.git.command import GitError, nul_separated, one_per_line
from onelane.jobs.git.index import Index
from onelane.jobs.git.move import InTheWay, Swap, in_the_way
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import events
from onelane.jobs.secrets.known import prefetch_folder
from onelane.jobs.text import listed

Spared = Callable[[str], bool]  # whether cleaning leaves an untracked path alone

_ATTEMPTS = 3


class Aside(NamedTuple):
    """Where a deploy puts the files of a service or a person. They may be huge or secret, so git never gets them."""

    folder: Path
    built_at: float  # when the last deploy's steps ended. What was written later is no build's.


class Files:
    """The files of a checkout in onelane's home, where what a build has changed is simply overwritten.

    They are compared with an index of onelane's own, so nothing that a step does with git hides a change or blocks one.
    `env` is for the filters that write them. Only a checkout that has been deployed has an `aside`.
    """

    def __init__(self, git: Repository, env: dict[str, str], aside: Aside | None) -> None:
        self._git = git
        self._aside = aside
        self._env = env
        self._root = Path(git.root)
        self.index = Index(git, git.git_directory / "onelane-index")
        self._filtered_with = git.git_directory / "onelane-filters"
        for lock in git.git_directory.glob("onelane-index*.lock"):
            lock.unlink()

    def replace(self, commit: str, others: Iterable[str | None], spared: Spared) -> None:
        """Write the commit's files, and detach HEAD there. Remove what neither it nor one of the `others` ignores."""
        if used := self.index.path.exists():
            differences = self.index.differences(commit)
            lost = self.index.modified() if self._aside and self.index.touched() else []
            if blocking := in_the_way(self._root, differences):
                ignored = {*self._git.ignored(blocking, self.index.env), *filter(spared, blocking)}
                self.save(sorted(ignored))  # it may be a service's data, however old
                lost += [path for path in blocking if path not in ignored]
            self.keep(lost)
            self._notice_attributes(difference.path for difference in differences)
        self._write(commit)
        if self._filters_changed():
            if used:  # git has rewritten only the files whose stored content changed
                self.index.path.unlink()
                self._write(commit)
            self._filtered_with.write_text(repr(self._git.options))
        prefetch_folder(self._root)
        junk = self._not_ignored((path for path in self.index.untracked() if not spared(path)), others)
        self.keep(junk)
        if stuck := [path for path in junk if not self._remove(path)]:
            self._make_writable()
            self._note_left([path for path in stuck if not self._remove(path)], "stuck")

    def publish_index(self) -> None:
        """Make onelane's index git's own too, so that `git status` in a step finds the checkout clean."""
        draft = self.index.path.with_name("onelane-index-copy")
        draft.unlink(missing_ok=True)
        draft.hardlink_to(self.index.path)  # git never writes an index in place
        draft.replace(draft.with_name("index"))

    def keep(self, paths: Sequence[str]) -> None:
        """Save those of these files that no build has made, before they are overwritten or removed."""
        if aside := self._aside:
            written = partial(_written_after, aside.built_at)
            self.save([path for path in paths if any(map(written, _files_at(self._root, path)))])

    def save(self, paths: Sequence[str]) -> None:
        if paths and self._aside:
            self._move_to(self._aside.folder, paths)
        elif paths:
            index = self._index_copy()
            index.add(paths)
            self._git.save(index.tree(), "files", paths, [self._git.head()])

    def forget(self, path: str) -> None:
        if self.index.path.exists():
            self._git.run("update-index", "--force-remove", "--", path, env=self.index.env)

    def _move_to(self, folder: Path, paths: Sequence[str]) -> None:
        if not all(os.access((self._root / path).parent, os.W_OK) for path in paths):
            self._make_writable()
        moved = []
        for path in paths:
            file, place = self._root / path, folder / path
            if os.access(file.parent, os.W_OK):  # or it can be neither overwritten nor removed
                while os.path.lexists(place):  # a job may deploy twice
                    place = place.with_name(f"{place.name}~")
                place.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # a service may remove it at any time
                    shutil.move(file, place)
                    moved.append(path)
        if moved:
            self._git.caller.note(events.Note("set aside", events.Names.of(moved), str(folder)))

    def _notice_attributes(self, changing: Iterable[str]) -> None:
        if ".gitattributes" in map(os.path.basename, changing):
            self._filtered_with.unlink(missing_ok=True)

    def _filters_changed(self) -> bool:
        return not self._filtered_with.exists() or self._filtered_with.read_text() != repr(self._git.options)

    def _write(self, commit: str) -> None:
        """Check the commit out. Only with `--force` does git fail if a file cannot be written whole."""
        git, command = self._git, ("checkout", "--quiet", "--force", "--detach", commit, "--")
        if not git.try_run(*command, env=self.index.env | self._env).code:
            return
        # A build may have left a folder read-only, and a filter may be a script that is not there yet.
        self._make_writable()
        trial = self._index_copy().env
        git.run("read-tree", "--reset", commit, env=trial)
        plain = nul_separated(git.output_list("ls-files", "-z", "--", ":(attr:!filter)", env=trial))
        git.try_run("checkout-index", "--force", "-z", "--stdin", env=trial, stdin=plain)
        git.run(*command, env=self.index.env | self._env)

    def _not_ignored(self, paths: Iterable[str], commits: Iterable[str | None]) -> list[str]:
        """The paths that none of the commits ignores. Git reads rules only from a work tree, so each gets one."""
        git, left = self._git, set(paths)
        for commit in filter(None, commits if left else ()):
            above = {str(folder / ".gitignore") for path in left for folder in PurePosixPath(path).parents}
            with TemporaryDirectory(prefix="onelane-") as scratch:
                for name in above.intersection(git.changed(None, commit)):
                    Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, name).write_bytes(os.fsencode(git.output("cat-file", "blob", f"{commit}:{name}")))
                there = {
                    "GIT_DIR": str(git.git_directory),
                    "GIT_WORK_TREE": scratch,
                    "GIT_INDEX_FILE": f"{scratch}/.git",
                }
                left.difference_update(git.ignored(left, there))
        return sorted(left)

    def _index_copy(self) -> Index:
        copy = Index(self._git, self.index.path.with_name("onelane-index-copy"))
        copy.path.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copy2(self.index.path, copy.path)
        return copy

    def _remove(self, path: str) -> bool:
        file = self._root / path
        with suppress(OSError):
            shutil.rmtree(file) if path.endswith("/") else file.unlink(missing_ok=True)
            os.removedirs(file.parent)
        return not os.path.lexists(file)

    def _make_writable(self) -> None:
        for parent, folders, _ in os.walk(self._root):
            for folder in (Path(parent), *(Path(parent, name) for name in folders)):
                with suppress(OSError):  # it may be another user's, as after a build in a container
                    if not folder.is_symlink() and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                        folder.chmod(folder.stat().st_mode | S_IRWXU)

    def _note_left(self, paths: Sequence[str], kind: events.LeftKind) -> None:
        if paths:
            self._git.caller.note(events.Note(kind, events.Names.of(paths), str(self._root)))


class UsersFiles(Files):
    """The files in a target's `path`. Whatever is overwritten or removed there is first saved under a ref."""

    def replace(self, commit: str, others: Iterable[str | None], spared: Spared) -> None:
        Swap(self._git).recover()
        if not self.index.path.exists() and self._git.head():
            self._git.run("read-tree", "HEAD", env=self.index.env)
        rules = {commit, *others}
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                if ".gitignore" in map(os.path.basename, self._swap_to(commit, rules, spared)):
                    self._swap_to(commit, rules, spared)  # for what an edit to it was hiding
                self._git.output("update-ref", "--no-deref", "HEAD", commit)
                if self._filters_changed():
                    self._filter_stored(commit)
                return
            except InTheWay as files:
                if attempt == _ATTEMPTS:
                    raise GitError(f"Something keeps writing to {listed(files.paths)}. Stop it, and retry.") from files
            except PermissionError:
                if attempt == _ATTEMPTS:
                    raise
                self._make_writable()

    def keep(self, paths: Sequence[str]) -> None:
        self.save(paths)

    def _swap_to(self, commit: str, rules: set[str | None], spared: Spared) -> list[str]:
        """Save what differs from the commit, swap the commit's files in, and return the paths that were saved."""
        git, index, head = self._git, self._index_copy(), self._git.head()
        junk = self._not_ignored((path for path in index.untracked() if not spared(path)), rules)
        if not all(os.access((self._root / path).parent, os.W_OK) for path in junk):
            self._make_writable()
        stuck = {path for path in junk if path.endswith("/") or not _can_be_taken(self._root / path)}
        index.add_edits(path for path in junk if path not in stuck)
        index.add(in_the_way(self._root, index.differences(commit)))
        found = index.tree()
        if changes := sorted(set(git.changed(head, found)).intersection(git.changed(found, commit))):
            git.save(found, "files", changes, [head])
        with Swap(git, self._env).prepared(index, found, commit) as swap, swap.applied(commit):
            self._notice_attributes(swap.paths)
            index.refresh()
            index.path.replace(self.index.path)
        untracked = stuck and stuck.intersection(self.index.untracked())
        self._note_left(sorted(untracked), "foreign")
        return changes

    def _filter_stored(self, commit: str) -> None:
        """Filter the files that are here just as git stores them, such as LFS pointers, which pass for unchanged."""
        git, unchecked = self._git, self._index_copy()
        # Without -z, git quotes an odd name in the way that it reads one.
        listing = git.output("ls-files", "--stage", "--", ".", ":(exclude,attr:!filter)", env=self.index.env)
        rows = (row.split("\t") for row in listing.split("\n") if row.startswith("100"))
        stored = {name: facts.split()[1] for facts, name in rows}
        found = git.output("hash-object", "--no-filters", "--stdin-paths", stdin=one_per_line(stored)).split()
        if plain := [name for name, blob in zip(stored, found, strict=True) if blob == stored[name]]:
            unchecked.path.unlink()
            git.run("read-tree", commit, env=unchecked.env)
            git.run("checkout-index", "--force", "--stdin", env=unchecked.env | self._env, stdin=one_per_line(plain))
            self.index.add_edits(())
        self._filtered_with.write_text(repr(git.options))


def _written_after(moment: float, file: Path) -> bool:
    with suppress(OSError):
        inside = file.parent.resolve() == file.parent  # a step may have put a link in its folder's place
        return inside and file.lstat().st_ctime > moment and (file.is_symlink() or file.is_file())
    return False


def _files_at(root: Path, path: str) -> Iterable[Path]:
    """Git lists a repository within the checkout as one path, with a slash. Any of its files counts for it."""
    if not path.endswith("/"):
        return [root / path]
    return (Path(parent, name) for parent, folders, files in os.walk(root / path) for name in (*folders, *files))


def _can_be_taken(file: Path) -> bool:
    return os.access(file.parent, os.W_OK) and (file.is_symlink() or os.access(file, os.R_OK))
