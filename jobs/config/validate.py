"""Checks that the settings agree with each other, and with the repositories on the disk."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onelane.jobs.config.names import RESERVED, find, nearest
from onelane.jobs.config.schema import Config, RunSettings
from onelane.jobs.errors import ConfigError
from onelane.jobs.git import reader
from onelane.jobs.text import one_of


def check_agreement(config: Config) -> None:
    """Raise ConfigError, naming the place, for the first disagreement."""
    for check in (_ambiguous_names, _unknown_projects, _confusable_locks, _targets_in_folders, _shared_repositories):
        for place, fault in check(config):
            raise ConfigError(f"{place}: {fault}")


def _ambiguous_names(config: Config) -> Iterator[tuple[str, str]]:
    for name, project in config.projects.items():
        if find(name, RESERVED):
            yield f"projects.{name}", f'"{name}" is a word that commands use. Rename the project.'
        for target in project.targets:
            place = f"projects.{name}.targets.{target}"
            if find(target, RESERVED):
                yield place, f'"{target}" is a word that commands use. Rename the target.'
            if find(target, config.projects):
                yield place, f"a project has this name too, so `deploy {target}` would be ambiguous. Rename one."


def _unknown_projects(config: Config) -> Iterator[tuple[str, str]]:
    for name, task in config.tasks.items():
        if task.project is not None and task.project not in config.projects:
            choices = nearest(task.project, config.projects) or one_of(config.projects)
            remedy = f"Did you mean {choices}?" if choices else f"Add [projects.{task.project}], or remove this line."
            yield f"tasks.{name}.project", f'there is no project "{task.project}". {remedy}'


def _confusable_locks(config: Config) -> Iterator[tuple[str, str]]:
    """Keys differ by case, so "Site" beside "site" would look like one lock and be two."""
    keys = {name.casefold(): name for name in config.projects}
    for name, task in config.tasks.items():
        if task.project is None and name in config.projects:
            yield f"tasks.{name}", f'a project has this name too. Rename the task, or give it project = "{name}".'
    named = [(f"tasks.{name}", name) for name in config.tasks]
    named += [(f"{place}.locks", key) for place, work in _work(config) for key in work.locks]
    for place, key in named:
        if (first := keys.setdefault(key.casefold(), key)) != key:
            yield place, f'"{key}" differs from "{first}" only in case. Spell them alike, or rename one.'


def _targets_in_folders(config: Config) -> Iterator[tuple[str, str]]:
    """A deploy overwrites its target's folder, so nobody may be working there."""
    for place, _, path in _target_paths(config):
        for name, project in config.projects.items():
            if _identity(path) in map(_identity, (project.path, *project.path.parents)):
                yield (
                    place,
                    f"{path} {'is' if _identity(path) == _identity(project.path) else 'holds'} the folder of the "
                    f"project {name}, which a deploy must not overwrite. Remove this line, and the target gets a "
                    "checkout of its own. To go on serving from there, give the project a new clone as its `path`.",
                )


def _shared_repositories(config: Config) -> Iterator[tuple[str, str]]:
    """Two locks on one repository would let two jobs into it at once."""
    checkouts = [(f"projects.{name}.path", name, project.path) for name, project in config.projects.items()]
    owners: dict[object, str] = {}
    for place, name, path in [*checkouts, *_target_paths(config)]:
        if (owner := owners.setdefault(_identity(_repository(path)), name)) != name:
            remedy = "Use a separate clone, or make them one project with several targets."
            yield place, f"{path} is the same repository that the project {owner} uses. {remedy}"


def _repository(path: Path) -> Path:
    """A folder that holds no repository stands for itself: that fault concerns its own project alone."""
    with suppress(reader.RepoError):
        if os.path.exists(path / ".git"):
            return reader.common_directory(path)
    return path


def _identity(path: Path) -> object:
    """What two paths to one folder have in common. The paths themselves may differ, since macOS ignores case."""
    try:
        found = path.stat()
    except OSError:
        return path
    return found.st_dev, found.st_ino


def _target_paths(config: Config) -> Iterator[tuple[str, str, Path]]:
    for name, project in config.projects.items():
        for key, target in project.targets.items():
            if target.path:
                yield f"projects.{name}.targets.{key}.path", name, target.path


def _work(config: Config) -> Iterator[tuple[str, RunSettings]]:
    for name, project in config.projects.items():
        yield from ((f"projects.{name}.targets.{key}", target) for key, target in project.targets.items())
    yield from ((f"tasks.{name}", task) for name, task in config.tasks.items())
