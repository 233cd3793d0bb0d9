"""Reading `onelane.toml` into settings."""

import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from tzlocal import get_localzone

from onelane.jobs import paths
from onelane.jobs.config import values
from onelane.jobs.config.files import read_text
from onelane.jobs.config.schema import DEFAULT_HEALTH_WAIT, Agent, Config, Project, Schedule, Target, Task
from onelane.jobs.config.table import Table
from onelane.jobs.config.validate import check_agreement
from onelane.jobs.config.values import several
from onelane.jobs.errors import ConfigError

_TOP_KEYS = ("workers", "timezone", "slack", "projects", "tasks", "schedules")


def read_config(home: Path) -> Config:
    """The home's configuration, or a ConfigError that names the file, the place and a remedy."""
    file = paths.config(home)
    text = read_text(file)
    if text is None:
        raise ConfigError(f"There is no configuration at {file}. Run `onelane init` to write one.")
    try:
        config = _config(Table(_toml(text)))
        check_agreement(config)
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    return config


def _toml(text: str) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError("brackets are nested too deeply. Remove the extra ones.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        raise ConfigError(f"{error}. {_toml_remedy(str(error), line)}") from None


def _toml_remedy(fault: str, line: str) -> str:
    if re.search("[“”‘’„]", line):
        return "That line has curly quotes. Use straight ones."
    if re.search(r"[^\S \t]", line):
        return "That line has a no-break space. Type its spaces again."
    if line.startswith("```"):
        return "Remove the ``` lines that came along with a paste."
    if "twice" in fault or "overwrite" in fault:
        return "Give each key and each [heading] only once."
    if "\\" in line:
        return "Put text that has a backslash in single quotes."
    return 'Write each setting as key = "value", with text and times in quotes, and close every quote and bracket.'


def _config(top: Table) -> Config:
    top.allow(_TOP_KEYS)
    slack = top.table("slack")
    slack.allow(("channel", "users"))
    return Config(
        workers=top.get("workers", values.count, 4),
        timezone=top.get("timezone", values.timezone, None) or _local_zone(top),
        channel=slack.get("channel", values.channel, None),
        users=slack.get("users", several(values.user), ()),
        projects={name: _project(table) for name, table in _named(top, "projects")},
        tasks={name: _task(table) for name, table in _named(top, "tasks")},
        schedules={name: _schedule(table) for name, table in _named(top, "schedules")},
    )


def _local_zone(top: Table) -> ZoneInfo:
    try:
        return get_localzone()
    except (LookupError, ValueError, OSError):
        raise top.fault("timezone", 'the machine\'s is unknown. Set one, such as timezone = "Europe/Berlin".') from None


def _project(table: Table) -> Project:
    table.allow(Project.__struct_fields__)
    return Project(
        path=table.require("path", values.folder, '"~/code/site"'),
        branch=table.get("branch", values.branch, None),
        channel=table.get("channel", values.channel, None),
        check=table.get("check", several(values.shell_line), ()),
        protected=table.get("protected", values.switch, False),
        agent=_agent(table),
        setup=table.get("setup", several(values.shell_line), ()),
        copy=table.get("copy", several(values.inner_path), ()),
        targets={name: _target(target) for name, target in _named(table, "targets")},
        **_rules(table),
    )


def _agent(project: Table) -> Agent | None:
    if not project.holds_table("agent"):
        return project.get("agent", lambda value: Agent(preset=values.preset(value)), None)
    table = project.table("agent")
    table.allow(Agent.__struct_fields__)
    if ("preset" in table) == ("command" in table):
        raise project.fault("agent", 'give either command = "…" or preset = "claude", and not both.')
    return Agent(
        preset=table.get("preset", values.preset, None),
        command=table.get("command", values.shell_line, None),
        secrets=table.get("secrets", several(values.secret), ()),
        sandbox=table.get("sandbox", values.switch, True),
        allow=table.get("allow", several(values.folder), ()),
    )


def _target(table: Table) -> Target:
    table.allow(Target.__struct_fields__)
    return Target(
        steps=table.require("steps", several(values.shell_line, at_least_one=True), '"./deploy.sh"'),
        health=table.get("health", values.url, None),
        health_wait=table.get("health_wait", values.duration, DEFAULT_HEALTH_WAIT),
        path=table.get("path", values.folder, None),
        copy=table.get("copy", several(values.inner_path), ()),
        branch=table.get("branch", values.branch, None),
        rollback=table.get("rollback", values.rollback, True),
        **_work(table),
    )


def _task(table: Table) -> Task:
    table.allow(Task.__struct_fields__)
    params = table.table("params")
    return Task(
        steps=table.require("steps", several(values.step, at_least_one=True), '"./script.sh"'),
        project=table.get("project", values.text, None),
        params={name: params.get(name, values.choices, None) for name in _distinct(params, values.variable)},
        **_work(table),
    )


def _schedule(table: Table) -> Schedule:
    table.allow(Schedule.__struct_fields__)
    return Schedule(
        cron=table.require("cron", values.cron_expression, '"0 3 * * 1-5"'),
        command=table.require("command", values.text, '"sync site"'),
    )


def _rules(table: Table) -> dict[str, Any]:
    return {
        "secrets": table.get("secrets", several(values.secret), ()),
        "users": table.get("users", several(values.user), None),
        "time_limit": table.get("time_limit", values.time_limit, None),
        "wait": table.get("wait", values.duration, None),
    }


def _work(table: Table) -> dict[str, Any]:
    env = table.table("env")
    return {
        **_rules(table),
        "env": {name: env.require(name, values.literal_or_number) for name in env.keys_of(values.variable)},
        "locks": table.get("locks", several(values.name), ()),
        "confirm": table.get("confirm", values.switch, False),
        "approvers": table.get("approvers", several(values.user, at_least_one=True), ()),
    }


def _named(parent: Table, key: str) -> Iterator[tuple[str, Table]]:
    """The tables under a heading such as `projects`, each with its name."""
    group = parent.table(key)
    for name in _distinct(group, values.name):
        if not group.holds_table(name):
            raise group.fault(name, f"must be a table. Put the settings under a heading such as [{group.place}.NAME].")
        yield name, group.table(name)


def _distinct(table: Table, kind: Callable[[object], str]) -> Iterator[str]:
    """A table's keys, which people will type in any case."""
    seen: dict[str, str] = {}
    for key in table.keys_of(kind):
        if (first := seen.setdefault(key.casefold(), key)) != key:
            raise table.fault(key, f'differs from "{first}" only in case, which commands ignore. Rename one.')
        yield key
