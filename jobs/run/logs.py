"""A job's log: its first 10 MB in `N.log`, and what follows in numbered parts, of which the last 10 MB are kept."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from glob import glob
from pathlib import Path

from onelane.jobs import paths

PART = 1_000_000  # bytes
KEPT = 10 * PART
KEPT_FOR = 30 * 86400  # seconds
ANSWER, DIFF = ".md", ".diff"  # what an agent's job keeps beside its log
SESSION, TURNS = ".session", ".turns"  # and what one of several hosts does
_MORE = ".more"  # the folder of the numbered parts


class Log:
    """Appends to a job's log. Text must have been masked."""

    def __init__(self, home: Path, job: int) -> None:
        paths.logs(home).mkdir(mode=0o700, exist_ok=True)
        self._first, self._more = paths.log(home, job), paths.log(home, job, _MORE)
        self._open(max(_parts(self._more), default=0))

    def write(self, text: str) -> None:
        data = memoryview(text.encode(errors="replace"))
        # A full disk must not stop a deploy halfway, so the log loses the lines instead.
        with suppress(OSError):
            while data:
                if self._room <= 0:
                    self._next_part()
                written = os.write(self._descriptor, data[: self._room])
                self._room -= written
                data = data[written:]

    def close(self) -> None:
        os.close(self._descriptor)

    def _open(self, part: int) -> None:
        path = f"{self._more}/{part}" if part else self._first
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._part = part
        self._room = (PART if part else KEPT) - os.fstat(self._descriptor).st_size

    def _next_part(self) -> None:
        full = self._descriptor
        os.makedirs(self._more, mode=0o700, exist_ok=True)
        self._open(self._part + 1)
        os.close(full)
        with suppress(FileNotFoundError):
            os.unlink(f"{self._more}/{self._part - KEPT // PART - 1}")


def read(home: Path, job: int, last: int | None = None) -> str:
    """Return all that is kept of a log, or only its last bytes. It is empty if there is none."""
    more = paths.log(home, job, _MORE)
    parts = _parts(more)
    pieces: list[str | bytes] = [paths.log(home, job), *(f"{more}/{part}" for part in parts)]
    if parts and parts[0] > 1:
        pieces.insert(1, f"\n[{parts[0] - 1:,} MB of output left out]\n".encode())
    wanted = 3 * KEPT if last is None else last
    found: list[bytes] = []
    while pieces and wanted > 0:
        piece = pieces.pop()
        found.append(piece if isinstance(piece, bytes) else _end_of(piece, wanted))
        wanted -= len(found[-1])
    return b"".join(reversed(found)).decode(errors="replace")


def document(home: Path, job: int, suffix: str) -> str:
    """Return a job's ANSWER or DIFF. It is empty if there is none."""
    with suppress(FileNotFoundError), open(paths.log(home, job, suffix), encoding="utf-8", newline="") as file:
        return file.read()
    return ""


def remove_old(home: Path, now: float, unfinished: Iterable[int]) -> None:
    """Delete the logs that are past their time. An unfinished job's is its sign of life, and stays at any age."""
    in_use = {paths.log(home, job) for job in unfinished}
    # One entry at a time, since a month of logs as a list would stay in the bot's memory.
    with suppress(FileNotFoundError), os.scandir(paths.logs(home)) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.name.endswith(".log") and entry.path not in in_use and entry.stat().st_mtime < now - KEPT_FOR:
                    _remove(entry.path)


def _remove(first: str) -> None:
    stem = first.removesuffix(".log")
    shutil.rmtree(stem + _MORE, ignore_errors=True)
    for suffix in (ANSWER, DIFF, SESSION, TURNS):
        with suppress(FileNotFoundError):
            os.unlink(stem + suffix)
    os.unlink(first)


def _end_of(path: str, size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read(size)
    except FileNotFoundError:  # never written, or just dropped by the writer
        return b""


def _parts(folder: str) -> list[int]:
    return sorted(map(int, glob("[0-9]*", root_dir=folder)))
