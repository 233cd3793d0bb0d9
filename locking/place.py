"""Write and read the description of its owner that a ticket holds.

A description is lines of JSON, each of which amends those before it. It is only ever appended to, so a reader never
meets half of a rewrite.
"""

import json
import os
import time
from typing import NamedTuple

FORMAT = 1
PROXY_LINE = b'{"proxy":true}\n'  # A description that starts with it is a proxy's: see `proxy.py`.


class Place(NamedTuple):
    """A snapshot of one holder or waiter."""

    key: str
    id: str
    """Unique, and the same for the ticket's whole life."""
    pid: int = 0
    """0 for another machine's, and when the description cannot be read. Never signal that."""
    label: str = "an unknown process"
    job: int | None = None
    since: float = 0.0
    """Epoch seconds: when it began to hold, or for a waiter to wait."""
    holding: bool = False
    """Whether the owner has noticed that its turn has come."""
    program: int | None = None
    """The pid of the program that `onelane lock` runs, or of a job's supervisor."""
    alive_at: float = 0.0
    """Epoch seconds at which `pid` and `program` both existed. A process that started later only reuses the number."""
    agent: str = ""
    """The coding agent for which it is held, whose shell may share it."""
    proxy: bool = False
    """Whether it stands here for another machine."""

    def __str__(self) -> str:
        return f"{self.label} (pid {self.pid})" if self.pid else self.label


# The lines are formatted by hand, because `json.dumps` of a dictionary would be a tenth of an acquisition.
def owner_line(key: str, label: str, job: int | None) -> bytes:
    names = f'"format":{FORMAT},"key":{json.dumps(key)},"label":{json.dumps(label)}'
    return f'{{{names},"job":{"null" if job is None else job},"pid":{os.getpid()},"alive_at":{_now()}}}\n'.encode()


def since_line(*, holding: bool) -> bytes:
    return f'{{"since":{_now()},"holding":{"true" if holding else "false"}}}\n'.encode()


def program_line(pid: int) -> bytes:
    return f'{{"program":{pid},"alive_at":{_now()}}}\n'.encode()


def agent_line(mark: str) -> bytes:
    return amendment(agent=mark)


def amendment(**fields: object) -> bytes:
    return f"{json.dumps(fields)}\n".encode()


def _now() -> str:
    return f"{time.time_ns()}e-9"


def read_place(description: bytes, default: Place) -> Place:
    """Return `default`, with every field replaced that the description gives in the right type."""
    fields: dict[str, object] = {}
    for line in description.splitlines():
        try:
            fields.update(json.loads(line))
        except (ValueError, TypeError, RecursionError):
            continue
    if fields.get("format") != FORMAT:
        return default
    valid = {
        name: fields[name] for name, kind in Place.__annotations__.items() if isinstance(fields.get(name, ...), kind)
    }
    return default._replace(**valid)  # type: ignore[arg-type]
