"""The ignored files that a checkout gets from the project's folder: those that `copy` lists, and Vercel's links."""

import filecmp
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from onelane.jobs.checkouts.mirror import Mirror
from onelane.jobs.checkouts.vercel import link_files
from onelane.jobs.git.command import GitError
from onelane.jobs.git.repository import Repository, write_whole

Keep = Callable[[Sequence[str]], None]


class Copies:
    """The files to copy. Making it fails if a listed path is missing, or not ignored."""

    def __init__(self, mirror: Mirror, listed: Iterable[str]) -> None:
        project = mirror.project
        self._root, self._listed = Path(project.root), tuple(dict.fromkeys(listed))
        self._status = mirror.folder_status
        self._files: list[str] = []
        for entry in self._listed:
            if not (self._root / entry).exists():
                raise GitError(f"`copy` lists {entry}, which {self._root} does not have. Put it there, or unlist it.")
            files = list(_files_in(self._root, entry))
            linked = (self._root / entry).is_symlink()  # git does not look beyond a link
            if not (ignored := project.ignored([entry] if linked else files)) and files:
                raise GitError(f"`copy` lists {entry}, which git does not ignore. Add it to .gitignore, or unlist it.")
            self._files += files if linked else ignored

    @cached_property
    def links(self) -> list[str]:
        return link_files(self._root, self._status.outside_git)

    def covers(self, path: str) -> bool:
        return path in self.links or any(f"{path}/".startswith(f"{entry}/") for entry in self._listed)

    def put(self, checkout: Repository, commit: str, keep: Keep, *, user_owned: bool) -> None:
        """Make the checkout's copies equal the folder's. The commit's own files stay as they are.

        `keep` gets each file before it is replaced or removed, and may take it away. It gets no untouched copy, which
        is often an old key. A checkout of the user's keeps its own Vercel link.
        """
        root, record = Path(checkout.root), checkout.git_directory / "onelane-copies.json"
        own_links = user_owned and link_files(root, (f"{os.path.dirname(link)}/" for link in self.links))
        links, copied = [] if own_links else self.links, json.loads(record.read_text()) if record.exists() else {}
        unlisted = [file for file in copied if not self.covers(file) and _is_left_over(root / file, copied[file])]
        if not (entries := [*self._listed, *links, *unlisted]):
            return
        places = {*self._listed, *links, *(file.partition("/")[0] for file in unlisted)}
        tree = ("--literal-pathspecs", "ls-tree", "-r", "-z", "--name-only", commit, "--", *places)
        committed = set(checkout.output_list(*tree))
        wanted = {*self._files, *links} - committed
        for entry in entries:
            if (root / entry).parent.resolve() != (root / entry).parent:
                raise GitError(f"{entry} cannot be copied, because its folder is a link in the commit.")
        present = {file for entry in entries for file in _files_in(root, entry, follow=False)} - committed
        stale = {file for file in present if file not in wanted or not self._same(file, root)}
        keep(sorted(file for file in stale if (root / file).lstat().st_mtime_ns != copied.get(file)))
        for file in stale - wanted:
            (root / file).unlink(missing_ok=True)
        for file in wanted - (present - stale):
            draft = checkout.git_directory / "onelane-copy"
            draft.unlink(missing_ok=True)
            shutil.copy2(self._source(file), draft, follow_symlinks=False)
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            if (root / file).is_dir() and not (root / file).is_symlink():
                shutil.rmtree(root / file)  # its files have just gone
            shutil.move(draft, root / file)
        ours = wanted.difference(links) if user_owned else wanted
        if (times := {file: (root / file).lstat().st_mtime_ns for file in ours}) != copied:
            write_whole(record, json.dumps(times).encode())

    def _source(self, file: str) -> Path:
        """Where a file is copied from. A listed link is followed, and one inside a listed folder stays a link."""
        return (self._root / file).resolve() if file in self._listed else self._root / file

    def _same(self, file: str, root: Path) -> bool:
        ours, theirs = self._source(file), root / file
        if ours.lstat().st_mode != theirs.lstat().st_mode:
            return False
        return os.readlink(ours) == os.readlink(theirs) if ours.is_symlink() else filecmp.cmp(ours, theirs)


def _is_left_over(file: Path, copied_at: int) -> bool:
    """Whether a copy that is no longer wanted must go. One that has been written to since may be a service's data.

    Vercel rewrites its links, and a stale one would deploy to the wrong project.
    """
    present = os.path.lexists(file) and file.parent.resolve() == file.parent
    return present and (file.parent.name == ".vercel" or file.lstat().st_mtime_ns == copied_at)


def _files_in(root: Path, entry: str, *, follow: bool = True) -> Iterator[str]:
    top = root / entry
    inside = top.rglob("*") if top.is_dir() and (follow or not top.is_symlink()) else [top]
    return (str(file.relative_to(root)) for file in inside if file.is_symlink() or file.is_file())
