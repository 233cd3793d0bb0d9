"""Which host keeps each lock. A lock has one queue, on its keeper's disk, so no two hosts may take it for their own."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from onelane.jobs import paths
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Freeze, Host
from onelane.jobs.store import Store
from onelane.jobs.store.places import Places
from onelane.jobs.text import find
from onelane.locking import keepers
from onelane.locking.directory import holder


def names(config: Config) -> dict[str, list[str]]:
    """What a host publishes: the `locks` that it keeps, and the others that its targets and tasks `use`."""
    kept, used = set(config.kept_locks()), set(config.used_locks())
    return {"locks": sorted(kept), "uses": sorted(used - kept)}


def keeping(key: str, hosts: Sequence[Host]) -> str | None:
    return next((host.name for host in hosts if key in host.names.get("locks", ())), None)


def using(key: str, hosts: Sequence[Host]) -> list[str]:
    return [host.name for host in hosts if key in host.names.get("uses", ())]


def remedy(key: str) -> str:
    return f'Add keeps = ["{key}"] to onelane.toml on the host that should keep it, above the first table.'


def clash(store: Store, config: Config, hosts: Sequence[Host]) -> str | None:
    """Why this configuration would give some lock two queues, if it would."""
    own, others = names(config), [host for host in hosts if host.name != store.host]
    before = next((host.names.get("locks", ()) for host in hosts if host.name == store.host), ())
    for key in (*own["locks"], *own["uses"]):
        for other in others:
            theirs = find(key, [*other.names.get("locks", ()), *other.names.get("uses", ())])
            if theirs and theirs != key:
                return f'the lock "{key}" differs from "{theirs}" on {other.name} only in case. Spell them alike.'
    for key in own["locks"]:
        if keeper := keeping(key, others):
            return f'the lock "{key}" is kept by {keeper}, and a lock has one keeper. Name it only in `locks` here.'
        if key not in before and (user := _still_in_use(store, key, others)):
            return f'the lock "{key}" cannot move here while {user} has it. Wait for that to end, or stop it.'
    for key in sorted({*own["uses"], *before}.difference(own["locks"])):
        users = using(key, others) + [store.host] * (key in own["uses"])
        if users[1:] and not keeping(key, others):
            return f'{" and ".join(users)} both name the lock "{key}", and no host keeps it. {remedy(key)}'
        if key in before and using(key, others) and (first := holder(paths.locks(config.home), key)):
            return f'the lock "{key}" cannot be given up while {first.label} has it. Wait for that to end, or stop it.'
    return None


def _still_in_use(store: Store, key: str, others: Sequence[Host]) -> str | None:
    """Who has a lock by way of its earlier queue, which a new one would know nothing of."""
    if row := Places(store.database).holder(key):
        return row.label
    jobs = (job for job in store.jobs.running() if job.host != store.host and key in job.locks)
    found = [f"{job.label} on {job.host}" for job in jobs]
    found += [f"{it.label} on {host.name}" for host in others if not host.away for it in host.queues.get(key, ())]
    return next(iter(found), None)


def note_keepers(home: Path, own: str, hosts: Sequence[Host]) -> None:
    """Write down whose each lock is, for `Lock` and `onelane lock`, which must not need the database to know."""
    others = [host for host in hosts if host.name != own]
    noted = {key: keepers.HERE for host in hosts if host.name == own for key in host.names.get("uses", ())}
    noted |= {key: host.name for host in others for key in host.names.get("uses", ())}
    for host in hosts:
        noted |= dict.fromkeys(host.names.get("locks", ()), keepers.HERE if host.name == own else host.name)
    write_note(paths.locks(home) / keepers.NOTE, noted)


def warnings(freezes: Iterable[Freeze], now: float) -> list[str]:
    """What `onelane lock` says of these freezes."""
    return [freeze.describe(now) for freeze in freezes if not freeze.until or freeze.until > now]


def write_note(file: Path, content: Mapping[str, object]) -> None:
    """Replace a file of JSON in one step, unless it says the same already."""
    text = json.dumps(content, sort_keys=True)
    with suppress(FileNotFoundError):
        if file.read_bytes() == text.encode():
            return
    file.parent.mkdir(mode=0o700, exist_ok=True)
    with (draft := file.with_suffix(f".{os.urandom(4).hex()}")).open("w") as stream:
        stream.write(text)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
