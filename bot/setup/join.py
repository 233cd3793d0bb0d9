"""`onelane join`: register this home in the database that several machines share, and move its store there.

The database's transaction decides. Before it commits, the home notes what it is doing in a file, so that a `join`
that was cut off at any moment is finished by the next, and nothing is copied twice.
"""

import json
import os
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from onelane.bot.config import load
from onelane.bot.setup.edit_config import replace_file, set_variable
from onelane.jobs import paths
from onelane.jobs.commands import VERBS, line
from onelane.jobs.config.env import DATABASE, database_address, read_env
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError, OnelaneError
from onelane.jobs.hosts.keeps import note_keepers
from onelane.jobs.hosts.published import publish
from onelane.jobs.model import Command, Deployment, Job
from onelane.jobs.run.host import become_bot
from onelane.jobs.run.recovery import recover
from onelane.jobs.store import Store, moving
from onelane.jobs.store.sqlite import Sqlite
from onelane.jobs.text import counted

if TYPE_CHECKING:
    from onelane.jobs.store.postgres import Postgres

_TIMEOUT = 30


class Outcome(msgspec.Struct, kw_only=True):
    host: str
    database: str
    whole: bool = True  # no number was in use, so the home's jobs have kept theirs
    moved: dict[str, int] = {}  # by kind
    left: dict[str, int] = {}
    kept: list[str] = []  # where the file is now and, unless it was moved whole, its logs
    saved_address: bool = False
    made_private: bool = False  # `.env`, which other users could read
    already: bool = False


class _Note(msgspec.Struct):
    joined: str  # the host's name and the home's ID
    outcome: Outcome


def main(home: Path, as_json: bool) -> None:
    try:
        outcome = _join(home)
        outcome.made_private = _make_private(paths.env(home))
    except OnelaneError as error:
        if as_json:
            print(json.dumps({"error": str(error)}))
        raise
    print(json.dumps(msgspec.to_builtins(outcome)) if as_json else "\n".join(_report(outcome)))


def _join(home: Path) -> Outcome:
    config = load(home)
    if not (address := database_address(home)):
        raise ConfigError(f"Add {DATABASE}=postgresql://USER:PASSWORD@HOST/DATABASE to {paths.env(home)} first.")
    if not config.host:
        raise ConfigError(f'Name this machine first: write host = "NAME" at the top of {paths.config(home)}.')
    from onelane.jobs.store.postgres import Postgres  # late, since it raises if there is no driver

    with closing(Postgres(address, _TIMEOUT)) as database:
        if paths.joined(home).exists():
            publish(Store(home), config)
            return Outcome(host=config.host, database=database.address.name, already=True)
        become_bot(home, reports=False)  # so that none runs, or starts
        with ExitStack() as stack:
            note = _committed_note(home, database) or _enter(config, address, _hold_file(home, stack), database)
            note_keepers(home, config.host, Store(home, database=database, joined=note.joined).hosts.all())
            _leave_file(home, note)
            return note.outcome


def _make_private(file: Path) -> bool:
    """Close a file to other users, as saving to it would, and return whether it was open."""
    with suppress(OSError):  # `doctor` tells of one that is another user's
        if file.stat().st_mode & 0o077:
            file.chmod(0o600)
            return True
    return False


def _report(outcome: Outcome) -> Iterator[str]:
    """What was done, in sentences."""

    def in_words(counts: dict[str, int]) -> str:
        return ", ".join(counted(number, kind) for kind, number in counts.items() if number) or "nothing"

    yield f"{outcome.host} has {'already ' if outcome.already else ''}joined {outcome.database}."
    if outcome.kept and outcome.whole:
        yield f"Its store was moved there whole: {in_words(outcome.moved)}. A copy is kept as {outcome.kept[0]}."
    elif outcome.kept:
        yield f"The database has job numbers of its own, so only this came along: {in_words(outcome.moved)}."
        yield f"This stays behind in {' and '.join(outcome.kept)}: {in_words(outcome.left)}, and every log."
        yield "Jobs that deployed have new numbers. This machine's earlier cards and threads no longer work."
    if outcome.saved_address:
        yield f"{DATABASE} is saved in .env, where a service and the `onelane` in a job's steps find it."
    if outcome.made_private:
        yield ".env was open to other users, and now has mode 600. If any could have read it, change its secrets."
    if not outcome.already:
        yield (
            "Upgrade onelane in every program here that uses `Lock`. That of 0.1.0 does not know which locks other "
            "hosts keep, and while `serve` is stopped it takes a holder on another machine for dead."
        )
        yield "Next: `onelane doctor`, and then `onelane service install` or `onelane serve`."


def _hold_file(home: Path, stack: ExitStack) -> Store | None:
    """Open the home's own store, if it has one, and keep all other writers out of it."""
    paths.joining(home).unlink(missing_ok=True)  # of a `join` that had moved nothing
    if not (paths.store(home).exists() or any(paths.logs(home).glob("*.log"))):
        return None
    file = stack.enter_context(closing(Store(home, database=Sqlite.of_home(home, _TIMEOUT))))
    recover(home, file, file.jobs.unfinished())
    stack.enter_context(file.transaction())
    if unfinished := file.jobs.unfinished():
        jobs = ", ".join(f"{job.label} is {job.state}" for job in unfinished)
        raise OnelaneError(f"Nothing was moved, because {jobs}. Wait, or run `onelane cancel {unfinished[0].id}`.")
    return file


def _committed_note(home: Path, database: "Postgres") -> _Note | None:
    """The note of an earlier `join` whose transaction was committed."""
    if not (paths.joining(home).exists() and database.version):
        return None
    note = msgspec.json.decode(paths.joining(home).read_bytes(), type=_Note)
    shared = Store(home, database=database, joined=note.joined)
    with shared.transaction():  # by now that transaction has ended
        return note if any(host.home == shared.home_id for host in shared.hosts.all()) else None


def _enter(config: Config, address: str, file: Store | None, database: "Postgres") -> _Note:
    """Make the tables, register the host and copy what it brings, all or nothing."""
    home, outcome = config.home, Outcome(host=config.host or "", database=database.address.name)
    note = _Note(f"{config.host} {os.urandom(8).hex()}", outcome)
    shared = Store(home, database=database, joined=note.joined)
    outcome.saved_address = read_env(home).get(DATABASE) != address
    with shared.transaction():
        moving.allow_pauses(database)
        database.migrate()
        publish(shared, config)
        outcome.whole = bool(file) and moving.is_unused(database)
        if file:
            moving.skip_used_numbers(file.database, database)
            outcome.kept = [str(_free_name(paths.store(home)))]
        if file and outcome.whole:
            moving.copy_whole(file.database, database, shared.host)
            outcome.moved = moving.counts(file.database)
        elif file:
            shared.hosts.note_renumbering()
            outcome.moved = _bring_what_is_in_force(file, shared, config)
            outcome.left = dict(Counter(moving.counts(file.database)) - Counter(outcome.moved))
        if file and not outcome.whole and paths.logs(home).exists():
            outcome.kept.append(str(_free_name(paths.logs(home))))
        replace_file(paths.joining(home), msgspec.json.encode(note).decode(), 0o600)
        if outcome.saved_address:
            set_variable(home, DATABASE, shlex.quote(address))
    return note


def _bring_what_is_in_force(file: Store, shared: Store, config: Config) -> dict[str, int]:
    """Copy what decides how this host's projects behave from now on. What the database knows already comes first."""
    if changes := file.changes.in_state("empty", "open"):
        raise OnelaneError(
            f"Nothing was moved, because a change cannot keep its number: {', '.join(f'#{it.id}' for it in changes)}. "
            f"Land each, or discard it, as with `onelane discard {changes[0].id}`."
        )
    deploys = [deploy for deploy in file.deploys.all() if deploy.project in config.projects]
    latest = {where: shared.deploys.latest(*where) for where in {(it.project, it.target) for it in deploys}}
    deploys = [it for it in deploys if not (known := latest[it.project, it.target]) or known.at < it.at]
    numbers: dict[int, int] = {}
    for deploy in deploys:
        if deploy.job not in numbers:
            numbers[deploy.job] = shared.jobs.put(_renumbered(file.jobs[deploy.job], deploy, shared.host))
        shared.deploys.put(replace(deploy, id=0, job=numbers[deploy.job]))
    freezes = [freeze for name in config.projects for freeze in file.freezes.of(name)]
    freezes = [freeze for freeze in freezes if not shared.freezes.get(freeze.scope)]
    for freeze in freezes:
        shared.freezes.put(freeze)
    schedules = [state for state in file.schedules.all() if state.name in config.schedules]
    for state in schedules:
        shared.schedules.put(state)
    for watch in file.watches.all():  # or a commit that had failed, or was passed over, would go out on push
        if watch.project in config.projects and not shared.watches.get(watch.scope):
            shared.watches.put(replace(watch, tried_by=numbers.get(watch.tried_by or 0), job=None, hold=None))
    return {"job": len(numbers), "deploy": len(deploys), "freeze": len(freezes), "schedule": len(schedules)}


def _renumbered(job: Job, deploy: Deployment, host: str) -> Job:
    """The job that made a deploy, with nothing left in it that would act on the old numbers."""
    if {"job", "from job"}.intersection(VERBS[job.verb].takes):
        job = replace(job, command=line(Command("deploy", deploy.project, deploy.target, ref=deploy.commit)))
    progress = replace(job.progress, offers=[])
    return replace(job, id=0, host=host, change=None, blocker=None, retried_as=None, progress=progress)


def _leave_file(home: Path, note: _Note) -> None:
    """Set aside what the database has taken the place of, and then mark the home as joined."""
    for kept in map(Path, note.outcome.kept):
        if kept.suffix and paths.store(home).exists():
            moving.set_aside(paths.store(home), kept)
        elif not kept.suffix and not kept.exists():
            paths.logs(home).rename(kept)
    replace_file(paths.joined(home), f"{note.joined}\n", 0o600)
    paths.joining(home).unlink()


def _free_name(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-before-join{f'-{number}' if number > 1 else ''}") for number in count(1))
    return next(name for name in names if not name.exists())
