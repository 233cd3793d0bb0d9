"""Every fault in `onelane.toml`, where loading it stops at the first."""

import re
import tomllib
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import tomlkit

from onelane.bot.setup.doctor.environment import Finding, fault
from onelane.bot.setup.edit_config import load_text
from onelane.jobs import paths
from onelane.jobs.config.files import read_text
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError

Place = tuple[str, ...]

_GROUPS = ("slack", "projects", "tasks", "schedules")


def usable_part(home: Path) -> tuple[Config, list[Finding]]:
    """As much of the configuration as loads, so that it can be examined further, and why the rest does not."""
    config, text = Config(timezone=ZoneInfo("UTC")), None
    try:
        if (text := read_text(paths.config(home))) is None:
            raise ConfigError(f"There is no configuration in {home}. Run `onelane init` to write one.")
        return load_text(text, home), []
    except ConfigError as error:
        first = fault(str(error))
    try:
        left = dict(_pieces(tomllib.loads(text or "")))
    except (ValueError, RecursionError):
        return config, [first]

    kept: dict[str, Any] = {}
    while True:
        refusals = {}
        for place, value in left.items():
            try:
                config = load_text(tomlkit.dumps(wider := _with(kept, place, value)), home)
                kept = wider
            except ConfigError as error:
                refusals[place] = fault(str(error))
        if len(refusals) == len(left):
            return config, [first, *(refusals[place] for place in _causes(left))]
        left = {place: left[place] for place in refusals}  # again, since a task may run one that stands further down


def _pieces(tables: dict[str, Any]) -> Iterator[tuple[Place, object]]:
    """Each setting, project, target, task and schedule, after those that it may need."""
    for key in sorted(tables, key=lambda key: _GROUPS.index(key) if key in _GROUPS else -1):
        if key not in _GROUPS or not isinstance(tables[key], dict):
            yield (key,), tables[key]
            continue
        for name, value in tables[key].items():
            has_targets = key == "projects" and isinstance(value, dict) and isinstance(value.get("targets"), dict)
            targets = value.pop("targets") if has_targets else {}
            yield (key, name), value
            yield from (((key, name, "targets", target), table) for target, table in targets.items())


def _with(tables: dict[str, Any], place: Place, value: object) -> dict[str, Any]:
    wider = table = deepcopy(tables)
    for key in place[:-1]:
        table = table.setdefault(key, {})
    table[place[-1]] = value
    return wider


def _causes(refused: dict[Place, object]) -> Iterator[Place]:
    """Those that do not name a refused project, target or task, which would be reason enough to refuse them."""
    names: set[str] = set()
    for place, value in refused.items():
        mentioned = place[1:2] if place[0] == "projects" else re.findall(r"[\w.-]+", str(value))
        if names.isdisjoint(mentioned):
            yield place
        if place[0] in ("projects", "tasks"):
            names.add(place[-1])
