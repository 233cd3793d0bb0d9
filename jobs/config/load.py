"""Read `onelane.toml` by walking the schema, and check that its parts agree.

Every fault is collected, and the part that loads is kept.
"""

import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

from msgspec import Struct, structs

from onelane.jobs import paths
from onelane.jobs.config.env import read_text
from onelane.jobs.config.schema import Config, Named, Project, Slack, Table, Target, Value
from onelane.jobs.config.values import RESERVED
from onelane.jobs.errors import ConfigError
from onelane.jobs.text import find, nearest, one_of

KeyPath = tuple[str, ...]  # such as ("projects", "site", "path")
_Problems = Iterator[tuple[KeyPath, str]]


class Loaded:
    """The faults of a configuration, and the part of it that loads.

    A project, target, task, schedule or webhook with a fault is left out whole, and so is a task without its project.
    Any other key with a fault has its default.
    """

    def __init__(self, file: Path) -> None:
        self.config = Config(home=file.parent)
        self.faults: list[tuple[KeyPath, str]] = []  # each message names the file, the key and a remedy
        self.written: list[KeyPath] = []  # every key in the file, whether it loads or not
        self.misspelt: list[KeyPath] = []  # the keys that unknown ones were probably meant to be
        self._file = file

    def whole(self) -> Config:
        """The configuration, or a ConfigError with its first fault."""
        if self.faults:
            raise ConfigError(self.faults[0][1])
        return self.config

    def has_fault_in(self, *key: str) -> bool:
        """Whether this key, or a table that holds it, has a fault or is misspelt."""
        return any(key[: len(faulty)] == faulty for faulty in (*dict(self.faults), *self.misspelt))

    def report(self, key: KeyPath, problem: str) -> None:
        self.faults.append((key, f"{self._file}: {_dotted(key)}: {problem}"))

    def leave_out(self, keys: Iterable[KeyPath]) -> None:
        """Remove the project, target, task, schedule or webhook that each key belongs to."""
        projects, tasks = self.config.projects, self.config.tasks
        for key in keys:
            match key:
                case ("projects", project, "targets", target, *_) if project in projects:
                    projects[project].targets.pop(target, None)
                case ("projects" | "tasks" | "schedules" | "webhooks" as heading, name, *_):
                    getattr(self.config, heading).pop(name, None)
        for name, task in list(tasks.items()):
            if task.project not in projects and ("projects", task.project) in self.written:
                del tasks[name]


def read_config(home: Path) -> Config:
    """The home's configuration, or a ConfigError with its first fault."""
    return load_settings(home).whole()


def load_settings(home: Path, text: str | None = None) -> Loaded:
    """Check the values in the home's `onelane.toml`, or in a text that is to replace it, and how they fit together."""
    file = paths.config(home)
    loaded = Loaded(file)
    try:
        tables = _parse_toml(file, read_text(file) if text is None else text)
    except ConfigError as error:
        loaded.faults.append(((), str(error)))
        return loaded
    loaded.written = list(_keys_in(tables, ()))
    loaded.config = structs.replace(_Walk(loaded).read(Table(Config), tables, ()), home=home)
    loaded.leave_out(key for key, _ in loaded.faults)
    for check in (
        _ambiguous_names,
        _unknown_projects,
        partial(_impossible_orders, written=loaded.written),
        _impossible_gates,
        _confusable_locks,
        _targets_over_projects,
        _shared_repositories,
    ):
        found = dict(check(loaded.config))
        for key, problem in found.items():
            loaded.report(key, problem)
        loaded.leave_out(found)
    return loaded


class _Incomplete(Exception):
    """A table cannot be built, because of faults that have been reported."""


class _Walk:
    """Reads TOML's values as the schema says, reporting each fault and going on with the next key."""

    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded

    def read(self, form: Value | Table | Named, value: object, key: KeyPath) -> Any:
        match form, value:
            case Value(), _:
                return form.parse(value)
            case Table(), dict() as table:
                return self._struct(form.struct, table, key)
            case Table(shorthand=Value() as shorthand), _:
                return shorthand.parse(value)
            case Named(), dict() as table:
                return self._entries(form, table, key)
        raise ValueError(f"must be a table. Put its keys under the heading [{_dotted(key)}].")

    def _struct(self, struct: type[Struct], table: dict[str, object], path: KeyPath) -> Struct:
        forms, fields = _forms(struct), {}
        for name, value in table.items():
            with self._reporting(key := (*path, name)):
                if name not in forms:
                    raise ValueError(f"unknown key. {self._instead_of(key, value, forms)}")
                fields[name] = self.read(forms[name], value, key)
        complete = fields.keys() == table.keys()
        for name, form in forms.items():
            if name in table or not isinstance(form, Value):
                continue
            with self._reporting((*path, name)):
                if form.if_absent:
                    fields[name] = form.if_absent()
                elif form.example and table.keys() <= forms.keys():  # an unknown key may be this one, misspelt
                    complete = False
                    raise ValueError(f"missing. Add a line such as {name} = {form.example}")
        if not complete and struct not in (Config, Slack):
            raise _Incomplete
        return struct(**fields)

    def _entries(self, form: Named, table: dict[str, object], path: KeyPath) -> dict[str, object]:
        entries = {}
        spellings: dict[str, str] = {}
        for name, value in table.items():
            with self._reporting(key := (*path, name)):
                if form.name(name) != name:
                    raise ValueError("has a space in it. Remove that.")
                if form.any_case and (first := spellings.setdefault(name.casefold(), name)) != name:
                    raise ValueError(f'differs from "{first}" only in case, which commands ignore. Rename one.')
                if isinstance(form.entry, Table) and not isinstance(value, dict):
                    heading = f"[{_dotted(path)}.NAME]"
                    raise ValueError(f"must be a table. Put the settings under a heading such as {heading}.")
                entries[name] = self.read(form.entry, value, key)
        return entries

    def _instead_of(self, key: KeyPath, value: object, known: Collection[str]) -> str:
        """The remedy for an unknown key. What stands under a misspelt heading still counts as being there."""
        if near := nearest(key[-1], known):
            self._loaded.misspelt.append(meant := (*key[:-1], near))
            self._loaded.written += _keys_in(value, meant)
            return f'Did you mean "{near}"?'
        if isinstance(value, dict) and len(key) > 2:
            hint = 'A name with a dot needs quotes, as in [projects."example.com"].'
        else:
            hint = "A key belongs to the nearest [heading] above it."
        return f"The keys here are {', '.join(sorted(known))}. {hint}"

    @contextmanager
    def _reporting(self, key: KeyPath) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self._loaded.report(key, str(error))
        except _Incomplete:
            pass


@cache
def _forms(struct: type[Struct]) -> dict[str, Value | Table | Named]:
    """How each of a struct's keys is read."""
    return {field.name: get_args(field.type)[1] for field in structs.fields(struct) if get_args(field.type)}


def _keys_in(value: object, key: KeyPath) -> Iterator[KeyPath]:
    """A value's key and every key within it, down to those of targets."""
    yield key
    if isinstance(value, dict) and len(key) < 4:
        for name, inner in value.items():
            yield from _keys_in(inner, (*key, name))


def _dotted(key: KeyPath) -> str:
    """A key as TOML writes it."""
    return ".".join(name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else f'"{name}"' for name in key)


def _parse_toml(file: Path, text: str | None) -> dict[str, object]:
    if text is None:
        raise ConfigError(f"There is no configuration at {file}. Run `onelane init` to write one.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{file}: brackets are nested too deeply. Remove the extra ones.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        raise ConfigError(f"{file}: {error}. {_toml_remedy(str(error), line)}") from None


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


def _impossible_orders(config: Config, written: Collection[KeyPath]) -> _Problems:
    """Find an `after` that no commit could satisfy. A target that was left out for a fault of its own still counts."""
    for key, target in _targets(config):
        project, name, targets = key[1], key[-1], config.projects[key[1]].targets
        others = [each[-1] for each in written if each[:-1] == key[:-1] and each != key]
        if target.after not in (None, name, *others):
            choices = nearest(target.after or "", others) or one_of(others)
            remedy = f"Did you mean {choices}?" if choices else "Add that target, or remove this line."
            yield (*key, "after"), f'{project} has no target "{target.after}". {remedy}'
        chain = [name]
        while chain[-1] in targets and chain[-1] not in chain[:-1]:
            chain.append(targets[chain[-1]].after or "")
        if chain[-1] == name == min(chain):  # a circle is one fault
            yield (*key, "after"), f'"{target.after}" makes a circle: {" after ".join(chain)}. Remove one `after`.'


def _impossible_gates(config: Config) -> _Problems:
    """Find a `ci` that nothing would enforce, or that no commit could pass."""
    for name, project in config.projects.items():
        for target in (None, *project.targets):
            level: Project | Target = project.targets[target] if target else project
            key = ("projects", name, *(("targets", target) if target else ()))
            if not project.forge and (level.ci or level.ci_ignore):
                remedy = f'Add forge = "github", "gitea" or "gitlab" to {name}, or remove this line.'
                yield (*key, "ci" if level.ci else "ci_ignore"), f"CI is read from a forge. {remedy}"
            elif (level.ci or level.ci_ignore) and (rule := config.ci_rule(name, target)):
                for both in (each for each in rule.names if find(each, rule.ignore)):
                    yield (*key, "ci"), f'"{both}" is required, and is also in `ci_ignore`. Take it out of one.'


def _confusable_locks(config: Config) -> _Problems:
    """Find names that would look like one lock and be two, as "Site" and "site", or look like two and be one."""
    for name, task in config.tasks.items():
        if task.project is None and name in config.projects:
            yield ("tasks", name), f'a project has this name too. Rename the task, or give it project = "{name}".'
    locks: list[tuple[KeyPath, str]] = [(("tasks", name), name) for name in config.tasks]
    locks += [((*key, "locks"), lock) for key, target in _targets(config) for lock in target.locks]
    locks += [(("tasks", name, "locks"), lock) for name, task in config.tasks.items() for lock in task.locks]
    locks += [(("keeps",), lock) for lock in config.keeps]
    spellings = {name.casefold(): name for name in config.projects}
    for key, lock in locks:
        if (first := spellings.setdefault(lock.casefold(), lock)) != lock:
            yield key, f'"{lock}" differs from "{first}" only in case. Spell them alike, or rename one.'


def _targets_over_projects(config: Config) -> _Problems:
    """Find targets whose path is, or holds, a project's folder. A deploy overwrites that path."""
    if not (target_paths := _target_paths(config)):
        return
    occupied: dict[object, str] = {}
    for name, project in config.projects.items():
        for folder in (project.path, *project.path.parents):
            relation = "is" if folder == project.path else "holds"
            occupied.setdefault(_identity(folder), f"{relation} the folder of the project {name}")
    for key, path in target_paths:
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
        if (owner := owners.setdefault(_identity(common_directory(path)), name)) != name:
            remedy = "Use a separate clone, or make them one project with several targets."
            yield key, f"{path} is the same repository that the project {owner} uses. {remedy}"


def common_directory(folder: Path) -> Path:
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
