"""Checks that the settings agree with each other, and with the repositories on the disk."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onelane.jobs.config.names import RESERVED, find, nearest
from onelane.jobs.config.schema import Config, Target
from onelane.jobs.text import one_of

KeyPath = tuple[str, ...]  # such as ("projects", "site", "path")
_Problems = Iterator[tuple[KeyPath, str]]


def _ambiguous_names(config: Config) -> _Problems:
    for name in config.projects:
        if find(name, RESERVED):
            yield ("projects", name), f'"{name}" is a word that commands use. Rename the project.'
    for key, _ in _targets(config):
        if find(name := key[-1], RESERVED):
            yield key, f'"{name}" is a word that commands use. Rename the target.'
        elif find(name, config.projects):
            yield key, f"a project has this name too, so `deploy {name}` would be ambiguous. Rename one."


def _unknown_projects(config: Config) -> _Problems:
    for name, task in config.tasks.items():
        if task.project is not None and task.project not in config.projects:
            choices = nearest(task.project, config.projects) or one_of(config.projects)
            remedy = f"Did you mean {choices}?" if choices else f"Add [projects.{task.project}], or remove this line."
            yield ("tasks", name, "project"), f'there is no project "{task.project}". {remedy}'


def _confusable_locks(config: Config) -> _Problems:
    """Find names that would look like one lock and be two, as "Site" and "site", or look like two and be one."""
    for name, task in config.tasks.items():
        if task.project is None and name in config.projects:
            yield ("tasks", name), f'a project has this name too. Rename the task, or give it project = "{name}".'
    locks: list[tuple[KeyPath, str]] = [(("tasks", name), name) for name in config.tasks]
    locks += [((*key, "locks"), lock) for key, target in _targets(config) for lock in target.locks]
    locks += [(("tasks", name, "locks"), lock) for name, task in config.tasks.items() for lock in task.locks]
    spellings = {name.casefold(): name for name in config.projects}
    for key, lock in locks:
        if (first := spellings.setdefault(lock.casefold(), lock)) != lock:
            yield key, f'"{lock}" differs from "{first}" only in case. Spell them alike, or rename one.'


def _targets_over_projects(config: Config) -> _Problems:
    """Find targets whose path is, or holds, a project's folder. A deploy overwrites that path."""
    if not (paths := _target_paths(config)):
        return
    occupied: dict[object, str] = {}
    for name, project in config.projects.items():
        for folder in (project.path, *project.path.parents):
            relation = "is" if folder == project.path else "holds"
            occupied.setdefault(_identity(folder), f"{relation} the folder of the project {name}")
    for key, path in paths:
        if clash := occupied.get(_identity(path)):
            yield (
                key,
                f"{path} {clash}, which a deploy must not overwrite. Remove this line, and the target gets a "
                "checkout of its own. To go on serving from there, give the project a new clone as its `path`.",
            )


def _shared_repositories(config: Config) -> _Problems:
    """Find two projects on one repository. Their two locks would let two jobs into it at once."""
    folders = [(("projects", name, "path"), project.path) for name, project in config.projects.items()]
    owners: dict[object, str] = {}
    for key, path in (*folders, *_target_paths(config)):
        name = key[1]
        if (owner := owners.setdefault(_identity(_repository(path)), name)) != name:
            remedy = "Use a separate clone, or make them one project with several targets."
            yield key, f"{path} is the same repository that the project {owner} uses. {remedy}"


CHECKS = (_ambiguous_names, _unknown_projects, _confusable_locks, _targets_over_projects, _shared_repositories)


def _repository(folder: Path) -> Path:
    """Where the `.git` that all of a repository's worktrees share is, by the links in gitrepository-layout(5)."""
    git = folder / ".git"
    with suppress(OSError, ValueError):  # a clone has neither link, and a submodule only the first
        git = folder / git.read_text(errors="surrogateescape").removeprefix("gitdir: ").rstrip("\n")
        git /= (git / "commondir").read_text(errors="surrogateescape").rstrip("\n")
    return git


def _identity(path: Path) -> object:
    """What two paths to one folder have in common. The paths themselves may differ, since macOS ignores case."""
    try:
        found = path.stat()
    except OSError:
        return path
    return found.st_dev, found.st_ino


def _targets(config: Config) -> Iterator[tuple[KeyPath, Target]]:
    for name, project in config.projects.items():
        yield from ((("projects", name, "targets", each), target) for each, target in project.targets.items())


def _target_paths(config: Config) -> list[tuple[KeyPath, Path]]:
    return [((*key, "path"), target.path) for key, target in _targets(config) if target.path]
