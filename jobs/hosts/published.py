"""What a host tells the others about its configuration, and the names that no two hosts may share.

It is enough to read, authorise and draft a command. It has no shell line and no variable's value, where a secret could
stand: a job's own host plans it again before it runs.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo
from hashlib import sha256
from pathlib import Path
from typing import TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import replace

from onelane.jobs import paths
from onelane.jobs.commands import line, parse
from onelane.jobs.config import values
from onelane.jobs.config.schema import Config, Do, Http, Project, Target, Task
from onelane.jobs.errors import ConfigError
from onelane.jobs.hosts import keeps
from onelane.jobs.model import FORMAT, Host
from onelane.jobs.store import Store
from onelane.jobs.text import find

Lines = TypeVar("Lines")

_BLANK = "…"
# The headings under which one name would mean two things in a command, or be one lock on two hosts.
_CLASHING = {
    "projects": ("projects", "tasks", "targets"),
    "tasks": ("tasks", "projects"),
    "schedules": ("schedules",),
    "targets": ("projects",),
}


def publish(store: Store, config: Config) -> list[Host]:
    """Register this host with its configuration, or raise a ConfigError that names the clash. Return every host."""
    _require_own_name(store, config)
    text = msgspec.json.encode(_public(config), enc_hook=str, order="deterministic")
    digest, hosts = sha256(text).hexdigest(), store.hosts.all()
    if any((host.name, host.home, host.digest) == (store.host, store.home_id, digest) for host in hosts):
        return hosts
    release = {"version": version(), "format": FORMAT}
    with store.transaction():
        _refuse_clashes(store, config, store.hosts.all())
        store.hosts.publish(text.decode(), digest=digest, names=_names(config), **release)
        return store.hosts.all()


def config_of(store: Store, name: str) -> Config | None:
    """The configuration that a host has published. None if it is gone, or too new to be read here."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(store.hosts.config(name) or "", type=Config, dec_hook=_decode)
    return None


def with_owners(config: Config, hosts: Sequence[Host]) -> Config:
    """The configuration, knowing which host has each name."""
    owners: dict[str, dict[str, str]] = {}
    for host in hosts:
        for heading, names in host.names.items():
            owners.setdefault(heading, {}).update(dict.fromkeys(names, host.name))
    return replace(config, owners=owners)


def too_old(name: str, hosts: Sequence[Host]) -> str | None:
    """Why the host of this name must not talk to Slack, if it must not."""
    own, newest = next((host for host in hosts if host.name == name), None), max(hosts, key=_format, default=None)
    if not own or not newest or newest.format <= own.format:
        return None
    return (
        f"{name} has onelane {own.version}, which is too old to answer in Slack for {newest.name}, with "
        f"{newest.version}. It still runs its own jobs. Upgrade onelane on {name}, and restart `serve` there."
    )


def version() -> str:
    from importlib import metadata  # late, as it is slow to import

    return metadata.version("onelane")


def _format(host: Host) -> int:
    return host.format


def _names(config: Config) -> dict[str, list[str]]:
    return {
        "projects": [*config.projects],
        "tasks": [*config.tasks],
        "schedules": [*config.schedules],
        "targets": config.target_names(),
        **keeps.names(config),
    }


def _require_own_name(store: Store, config: Config) -> None:
    if config.host != store.host:
        cause = f'is "{config.host}"' if config.host else "is missing, which would make this machine a guest"
        remedy = f'Write host = "{store.host}" above the first table.'
        raise ConfigError(f'{paths.config(config.home)}: host: {cause}, but it has joined as "{store.host}". {remedy}')


def _refuse_clashes(store: Store, config: Config, hosts: Sequence[Host]) -> None:
    file = paths.config(config.home)
    for other in hosts:
        if other.name.casefold() == store.host.casefold() and other.home != store.home_id:
            raise ConfigError(
                f'{file}: host: another machine has joined as "{other.name}". Choose another name or, if that machine '
                f"is gone for good, run `onelane hosts forget {other.name}` on a host."
            )
    for other in (host for host in hosts if host.name != store.host):
        for heading, names in _names(config).items():
            for theirs in _CLASHING.get(heading, ()):
                if name := next((name for name in names if find(name, other.names.get(theirs, ()))), None):
                    raise ConfigError(
                        f'{file}: the {heading[:-1]} "{name}" has the name of a {theirs[:-1]} on {other.name}. '
                        f"Rename one. To move it here, first take it out of onelane.toml on {other.name}."
                    )
    # The two hosts' locks would not keep each other out.
    for job in store.jobs.unfinished():
        if job.host != store.host and (name := next(filter(config.projects.get, job.plan.projects), None)):
            raise ConfigError(
                f'{file}: the project "{name}" still has {job.label} on the host {job.host}. '
                "Wait until that has ended, or cancel it."
            )
    if fault := keeps.clash(store, config, hosts):
        raise ConfigError(f"{file}: {fault}")


def _public(config: Config) -> Config:
    projects = {name: _public_project(project) for name, project in config.projects.items()}
    tasks = {name: _public_task(task, config) for name, task in config.tasks.items()}
    return replace(config, projects=projects, tasks=tasks, webhooks={}, http=Http(), owners={})


def _public_project(project: Project) -> Project:
    agent = project.agent and replace(project.agent, command=project.agent.command and _BLANK)
    targets = {name: _public_target(target) for name, target in project.targets.items()}
    forge = project.forge and replace(project.forge, api=None)
    lines = {"check": _blanked(project.check), "setup": _blanked(project.setup)}
    return replace(project, agent=agent, targets=targets, forge=forge, **lines)


def _public_target(target: Target) -> Target:
    lines = {name: _blanked(getattr(target, name)) for name in ("steps", "check", "rollback")}
    return replace(target, env={}, health=target.health and _BLANK, **lines)


def _public_task(task: Task, config: Config) -> Task:
    """A task without its shell lines. Each `do` names its project, which other hosts could not infer."""
    steps = [Do(line(parse(step.do, config, task.project))) if isinstance(step, Do) else _BLANK for step in task.steps]
    return replace(task, env={}, steps=tuple(steps))


def _blanked(lines: Lines) -> Lines | tuple[str, ...]:
    return (_BLANK,) * len(lines) if isinstance(lines, tuple) else lines


def _decode(kind: type, text: str) -> Path | tzinfo:
    if kind is not ZoneInfo:
        return Path(text)
    with suppress(ValueError):  # another host may know a zone that this one does not
        return values.timezone(text)
    return Config().timezone
