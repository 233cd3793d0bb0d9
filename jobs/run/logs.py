"""A job's log: its first 10 MB in `N.log`, and what follows in numbered parts, of which the last 10 MB are kept."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from onelane.jobs import paths

PART = 1_000_000  # bytes
KEPT = 10 * PART
KEPT_FOR = 30 * 86400  # seconds
ANSWER, DIFF = ".md", ".diff"  # what an agent's job keeps beside its log
SESSION, TURNS = ".session", ".turns"  # and what one of several hosts does


class Log:
    """Appends to a job's log. Text must have been masked."""

    def __init__(self, home: Path, job: int) -> None:
        paths.logs(home).mkdir(mode=0o700, exist_ok=True)
        self._first = paths.log(home, job)
        self._open(max(_parts(self._first), default=0))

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
        path = _parts_folder(self._first) / str(part) if part else self._first
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._part = part
        self._room = (PART if part else KEPT) - os.fstat(self._descriptor).st_size

    def _next_part(self) -> None:
        full = self._descriptor
        _parts_folder(self._first).mkdir(mode=0o700, exist_ok=True)
        self._open(self._part + 1)
        os.close(full)
        (_parts_folder(self._first) / str(self._part - KEPT // PART - 1)).unlink(missing_ok=True)


def read(home: Path, job: int, last: int | None = None) -> str:
    """Return all that is kept of a log, or only its last bytes. It is empty if there is none."""
    first = paths.log(home, job)
    parts = _parts(first)
    pieces: list[Path | bytes] = [first, *(_parts_folder(first) / str(part) for part in parts)]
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
    path = paths.log(home, job).with_suffix(suffix)
    with suppress(FileNotFoundError), path.open(encoding="utf-8", newline="") as file:
        return file.read()
    return ""


def remove_old(home: Path, now: float, unfinished: Iterable[int]) -> None:
    """Delete the logs that are past their time. An unfinished job's is its sign of life, and stays at any age."""
    in_use = {paths.log(home, job).name for job in unfinished}
    # One entry at a time, since a month of logs as a list would stay in the bot's memory.
    with suppress(FileNotFoundError), os.scandir(paths.logs(home)) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.name.endswith(".log") and entry.name not in in_use and entry.stat().st_mtime < now - KEPT_FOR:
                    _remove(Path(entry))


def _remove(first: Path) -> None:
    shutil.rmtree(_parts_folder(first), ignore_errors=True)
    for suffix in (ANSWER, DIFF, SESSION, TURNS):
        first.with_suffix(suffix).unlink(missing_ok=True)
    first.unlink()


def _end_of(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read(size)
    except FileNotFoundError:  # never written, or just dropped by the writer
        return b""


def _parts_folder(first: Path) -> Path:
    return first.with_suffix(".more")


def _parts(first: Path) -> list[int]:
    return sorted(int(path.name) for path in _parts_folder(first).glob("[0-9]*"))
