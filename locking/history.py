"""The last holdings of a key, in a file beside its tickets. Only the holder writes it."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from onelane.locking.directory import stem_of


class Record(NamedTuple):
    """One finished holding. Times are epoch seconds."""

    pid: int
    label: str
    acquired_at: float
    released_at: float
    waited: float
    outcome: str
    """`released`, `failed` (the block raised), `time_limit_exceeded` or `lost`."""


def read_history(directory: Path, key: str) -> list[Record]:
    """Return the records, newest first. A missing or corrupt history is an empty one."""
    file = _file(directory, key)
    try:
        # Opening a pipe would block.
        return [Record(**fields) for fields in json.loads(file.read_bytes())] if file.is_file() else []
    except (FileNotFoundError, ValueError, TypeError, RecursionError):
        return []


def append_history(directory: Path, key: str, record: Record, keep: int) -> None:
    """Add a record, and drop all but the newest `keep`."""
    records = [record, *read_history(directory, key)][:keep]
    file = _file(directory, key)
    draft = file.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    draft.write_text(json.dumps([each._asdict() for each in records]))
    os.replace(draft, file)


def _file(directory: Path, key: str) -> Path:
    return Path(stem_of(directory, key) + ".history")
