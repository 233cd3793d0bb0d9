"""Carry what was fetched for an agent from the host that talks to Slack to the job's own, which may have no token."""

from pathlib import Path

import msgspec

from onelane.jobs.agents import fetched
from onelane.jobs.model import Fetched, Job
from onelane.jobs.store import Store

_RECORD = ""  # it is sent last, and so shows that the files are there


def send(home: Path, store: Store, job: Job, found: Fetched) -> None:
    """Put a job's files into the store. Each may take seconds, so none is sent under the write lock."""
    folder = fetched.downloads_folder(home, job.change or 0)
    sql = "INSERT INTO parcels VALUES (?, ?, ?) ON CONFLICT (job, path) DO UPDATE SET content = excluded.content"
    for path in found.files:
        store.database.query(sql, [job.id, path, (folder / path).read_bytes()])
    store.database.query(sql, [job.id, _RECORD, msgspec.json.encode(found)])


def collect(home: Path, store: Store, job: Job) -> Fetched | None:
    """Move a job's files from the store to this home, if they have all arrived."""
    if (record := _content(store, job, _RECORD)) is None:
        return None
    found = msgspec.json.decode(record, type=Fetched)
    for number, sent_as in enumerate(found.files):
        path = Path(*map(fetched.file_name, sent_as.split("/")))  # another machine chose it
        target = fetched.downloads_folder(home, job.change or 0) / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(_content(store, job, sent_as) or b"")
        found.files[number] = str(path)
    fetched.write(home, job, found)
    store.database.query("DELETE FROM parcels WHERE job = ?", [job.id])
    return found


def remove_uncollected(store: Store) -> None:
    store.database.query("DELETE FROM parcels USING jobs WHERE jobs.id = job AND ended_at IS NOT NULL")


def _content(store: Store, job: Job, path: str) -> bytes | None:
    rows = store.database.query("SELECT content FROM parcels WHERE job = ? AND path = ?", [job.id, path])
    return bytes(rows[0][0]) if rows else None
