"""Find and read a few files in a large folder, again and again, at the cost of one `stat` for each subfolder."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from stat import S_ISREG
from typing import Generic, NamedTuple, TypeVar

Content = TypeVar("Content")

_NEVER_ENTERED = frozenset({".git", "node_modules", "vendor", "venv", ".venv", "site-packages", "__pycache__"})
# A folder that git ignores may be a build of any size. It may also be `secrets` or `.vercel`, which are small.
_FOLDERS_OF_IGNORED, _ENTRIES_OF_IGNORED = 20, 200
_LARGEST_FILE = 1 << 20
_IGNORED_TTL = 60


class _Listing(NamedTuple):
    files: list[str]
    folders: list[str]


class _StatCache(Generic[Content]):
    """Remembers what was read of each path, until the path changes."""

    def __init__(self, read: Callable[[str], Content]) -> None:
        self._read = read
        self._before: dict[str, tuple[object, Content]] = {}
        self._now: dict[str, tuple[object, Content]] = {}

    def forget_unused(self) -> None:
        self._before, self._now = self._now, {}

    def __getitem__(self, path: str) -> Content:
        status = os.stat(path)
        stamp, age = (status.st_ino, status.st_ctime_ns), time.time() - status.st_ctime
        entry = self._before.get(path)
        if not entry or entry[0] != stamp:
            # A second change within one tick of the file system's clock would leave the stamp as it is.
            tick = 0.02 if status.st_ctime_ns % 10**9 else 2
            entry = (stamp if age > tick else None), self._read(path)
        self._now[path] = entry
        return entry[1]


class FileSearch(Generic[Content]):
    """Finds the files below `root` whose relative path is `wanted`, and calls `parse` with that path and their bytes.

    Every such path, in lower case and after a slash, holds one of the `hints`. That saves asking `wanted` about each of
    many thousands.
    """

    def __init__(
        self, root: Path, hints: Sequence[str], wanted: Callable[[str], bool], parse: Callable[[str, bytes], Content]
    ) -> None:
        self._root = os.path.join(root, "")
        self._descends = root != Path.home().resolve()  # where a task without a project runs
        self._hints, self._wanted, self._parse = hints, wanted, parse
        self._whole = _StatCache(self._list)
        self._partial = _StatCache(lambda folder: self._list(folder, _ENTRIES_OF_IGNORED))
        self._contents = _StatCache(self._read)
        self._ignored: dict[str, bool] = {}
        self._devices_counting_subfolders: set[int] = set()
        self._checked_at = time.monotonic()
        self._mutex = threading.Lock()

    def contents(self) -> dict[str, Content]:
        """Return the parsed files by relative path. They are other programs', so an unreadable one is passed over."""
        with self._mutex:
            if time.monotonic() > self._checked_at + _IGNORED_TTL:
                self._ignored, self._checked_at = {}, time.monotonic()
            for cache in (self._whole, self._partial, self._contents):
                cache.forget_unused()
            found = {}
            for file in self._files():
                with suppress(OSError):
                    found[file.removeprefix(self._root)] = self._contents[file]
            return found

    def _files(self) -> Iterator[str]:
        level = [self._root]
        while level:
            below: list[str] = []
            for folder in level:
                try:
                    listing = self._whole[folder]
                except OSError:
                    continue
                yield from listing.files
                below += listing.folders if self._descends else ()
            self._check_ignored([folder for folder in below if folder not in self._ignored])
            level = [folder for folder in below if not self._ignored[folder]]
            for folder in filter(self._ignored.get, below):
                yield from self._files_of_ignored(folder)

    def _files_of_ignored(self, root: str) -> Iterator[str]:
        folders = [root]
        for folder in islice(folders, _FOLDERS_OF_IGNORED):
            with suppress(OSError):
                listing = self._partial[folder]
                yield from listing.files
                folders += listing.folders

    def _list(self, folder: str, limit: int | None = None) -> _Listing:
        names, folders = self._entries(folder, limit)
        files, here = [], folder.removeprefix(self._root)
        together = "/".join(["", here, *names]).lower()
        if any(hint in together for hint in self._hints):
            files = [os.path.join(folder, name) for name in names if self._wanted(os.path.join(here, name))]
        below = (os.path.join(folder, name) for name in folders if name not in _NEVER_ENTERED)
        return _Listing(sorted(file for file in files if not os.path.isdir(file)), sorted(below))

    def _entries(self, folder: str, limit: int | None) -> tuple[list[str], list[str]]:
        """List a folder's names, and those of its subfolders.

        Like `find`, it lists only the names, which takes half the time, if the link count shows that there is no
        subfolder. It trusts that count once it has seen this file system keep it.
        """
        status = os.stat(folder)
        if limit is None and status.st_nlink == 2 and status.st_dev in self._devices_counting_subfolders:
            return os.listdir(folder), []
        with os.scandir(folder) as scan:
            entries = list(islice(scan, limit))
        folders = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        if folders and status.st_nlink == 2 + len(folders):
            self._devices_counting_subfolders.add(status.st_dev)
        return [entry.name for entry in entries], folders

    def _read(self, file: str) -> Content:
        status = os.stat(file)
        readable = S_ISREG(status.st_mode) and status.st_size <= _LARGEST_FILE  # a pipe would block
        return self._parse(file.removeprefix(self._root), Path(file).read_bytes() if readable else b"")

    def _check_ignored(self, folders: Sequence[str]) -> None:
        """Ask git which of the folders it ignores. Outside a repository, all of them count as ignored."""
        if not folders:
            return
        names = [os.fsencode("./" + folder.removeprefix(self._root)) for folder in folders]
        ignored = set(names)
        with suppress(OSError):
            answer = subprocess.run(
                ["git", "check-ignore", "--no-index", "--stdin", "-z"],
                input=b"\0".join(names),
                capture_output=True,
                cwd=self._root,
                env={name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ},
            )
            if answer.returncode in (0, 1):
                ignored = set(answer.stdout.split(b"\0"))
        self._ignored |= {folder: name in ignored for folder, name in zip(folders, names, strict=True)}
