"""The SQL of `onelane join`: copy a home's SQLite file into PostgreSQL, and set the file aside."""

import os
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from onelane.jobs.store.database import Database, placeholders
from onelane.jobs.store.sqlite import Sqlite

_BATCH = 200  # rows in one statement


def allow_pauses(shared: Database) -> None:
    """Keep the server from ending the open transaction while a large file is read, or a slow disk written."""
    shared.query("SET LOCAL idle_in_transaction_session_timeout = '30s'")


def counts(file: Database) -> dict[str, int]:
    """How many rows there are of each kind that people know."""
    kinds = ("job", "deploy", "freeze", "schedule", "change", "message")
    return {kind: file.query(f"SELECT count(*) FROM {kind}s")[0][0] for kind in kinds}


def is_unused(shared: Database) -> bool:
    """Whether no job or message has a number yet, so that a home's can keep theirs."""
    return not shared.query("SELECT 1 FROM jobs UNION ALL SELECT 1 FROM messages LIMIT 1")


def copy_whole(file: Database, shared: Database, host: str) -> None:
    """Copy every row as it is stored, and make the jobs this host's. Call it in a transaction of each database."""
    for (table,) in file.query("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"):
        columns = [f'"{name}"' for (name,) in file.query("SELECT name FROM pragma_table_info(?)", [table])]
        for rows in _batches(file, table, columns):
            values = ", ".join([f"({placeholders(columns)})"] * len(rows))
            sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES {values} ON CONFLICT DO NOTHING"
            shared.write(sql, [*chain(*rows)])
    last = file.query("SELECT coalesce(max(id), 0) FROM jobs")[0][0]
    for first in range(0, last, _BATCH):  # in pieces, since each statement has a deadline
        shared.write("UPDATE jobs SET host = ? WHERE id > ? AND id <= ?", [host, first, first + _BATCH])


def skip_used_numbers(file: Database, shared: Database) -> None:
    """Have new rows take no number that the file has given out. A job's is also in branches, logs and buttons."""
    for table, used in file.query("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
        sql = """SELECT setval(numbers, ?2) FROM pg_get_serial_sequence(?1, 'id') AS numbers
                 WHERE coalesce(pg_sequence_last_value(numbers), 0) < ?2"""
        shared.write(sql, [table, used])


def set_aside(file: Path, kept: Path) -> None:
    """Move a store, with what is still in its write-ahead log, into one file."""
    draft = kept.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    with closing(Sqlite(file, timeout=10)) as reader:
        reader.query("VACUUM INTO ?", [str(draft)])
    with draft.open("rb") as written:
        os.fsync(written)
    draft.replace(kept)
    for suffix in ("", "-wal", "-shm"):
        Path(f"{file}{suffix}").unlink(missing_ok=True)


def _batches(file: Database, table: str, columns: list[str]) -> Iterator[list[Any]]:
    sql, last = f"SELECT rowid, {', '.join(columns)} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {_BATCH}", 0
    while rows := file.query(sql, [last]):
        last = rows[-1][0]
        yield [row[1:] for row in rows]
