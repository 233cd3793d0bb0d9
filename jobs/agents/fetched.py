"""Where the bot leaves what it has fetched for an agent, and where the job's supervisor finds it.

It is outside the worktree, so no diff has it. A job's record is written last, and shows that its files are whole.
"""

import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from onelane.jobs import paths
from onelane.jobs.git.repository import write_whole
from onelane.jobs.model import Fetched, Job

_UNSAFE = re.compile(r"[^\w .()+=-]")  # codex splits its list of images at commas
_LONGEST_NAME = 60  # characters, of up to four bytes each


def downloads_folder(home: Path, change: int) -> Path:
    """The files of a change's requests as they were sent. They may come while its agent is at work."""
    return paths.fetched(home) / str(change) / "downloads"


def files_folder(home: Path, change: int) -> Path:
    """Where each file is moved once its secrets are masked. This is all here that the change's agent may read."""
    return paths.fetched(home) / str(change) / "files"


def file_name(sent_as: str) -> str:
    """A file's name, with nothing in it that a path, an argument or a prompt gives a meaning to."""
    name = _UNSAFE.sub("_", " ".join(sent_as.split()))
    if len(name) > _LONGEST_NAME:
        name = name[: _LONGEST_NAME - 10] + name[-10:]
    return name if name.strip(".") else "file"


def read(home: Path, job: Job) -> Fetched | None:
    with suppress(FileNotFoundError):
        return msgspec.json.decode(_record(home, job).read_bytes(), type=Fetched)
    return None


def write(home: Path, job: Job, fetched: Fetched) -> None:
    _record(home, job).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_whole(_record(home, job), msgspec.json.encode(fetched))


def remove(home: Path, is_over: Callable[[int], bool]) -> None:
    """Delete all that was fetched for the changes that are over."""
    for folder in paths.fetched(home).glob("*"):
        if folder.name.isdecimal() and is_over(int(folder.name)):
            shutil.rmtree(folder, ignore_errors=True)


def _record(home: Path, job: Job) -> Path:
    return files_folder(home, job.change or 0).with_name(f"{job.id}.json")
