"""The configuration as the bot uses it: checked down to the commands in it, and read again when it is edited."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from onelane.jobs import paths
from onelane.jobs.commands import VERBS, line, parse, plan
from onelane.jobs.config.env import read_env
from onelane.jobs.config.load import KeyPath, Loaded, load_settings
from onelane.jobs.config.schema import Agent, Config, Do, Project, Target
from onelane.jobs.errors import ConfigError
from onelane.jobs.model import Command, Person, Refusal
from onelane.jobs.store import Store, has_store, require_joined

_SAVING = 0.1  # an editor may have been caught halfway through the file
_NOBODY = Person("", "", "schedule")

_Stamp = dict[str, tuple[int, int, int]]


def load(home: Path) -> Config:
    """The home's configuration, or a ConfigError with the first fault in it or in `.env`."""
    if not paths.config(home).exists():  # a guest needs none, and should hear what it is
        require_joined(home)
    config = examine(home).whole()
    read_env(home)
    return config


def examine(home: Path, text: str | None = None) -> Loaded:
    """Every fault in the home's `onelane.toml`, or in a text that is to replace it, and the part that loads."""
    loaded = load_settings(home, text)
    config = loaded.config
    keys = [("tasks", name, "steps") for name in config.tasks]
    keys += [("schedules", name, "command") for name in config.schedules]
    keys += [("webhooks", name, "command") for name in config.webhooks]
    if refused := [key for key in keys if _refusal(key, config)]:
        _report_causes(refused, loaded)
        loaded.leave_out(refused)
    config.scheduled.update({name: parse(schedule.command, config) for name, schedule in config.schedules.items()})
    return loaded


def has_work_without_slack(config: Config) -> bool:
    """Whether a bot with no tokens would have anything to do."""
    if config.schedules or config.on_push() or config.http.listen or paths.joined(config.home).exists():
        return True
    if not has_store(config.home):
        return False
    with closing(Store(config.home)) as store:
        return bool(store.jobs.deferred(["bot"]))


def _refusal(key: KeyPath, config: Config) -> str | None:
    """Why the task, schedule or webhook at this key cannot be planned, if it cannot."""
    heading, name, _ = key
    try:
        if heading == "tasks":
            command = Command("run", name=name, project=config.tasks[name].project)
        else:
            command = parse(getattr(config, heading)[name].command, config)
            if not VERBS[command.verb].plan or VERBS[command.verb].on_a_change:
                done = "scheduled" if heading == "schedules" else "run by a webhook"
                raise Refusal(f"`{command.verb}` cannot be {done}. Use a command such as sync, deploy, run or ask.")
        plan(command, config, _NOBODY)
    except Refusal as refusal:
        return f"{refusal} Try `{line(refusal.offers[0].command)}`." if refusal.offers else str(refusal)
    return None


def _report_causes(refused: Sequence[KeyPath], loaded: Loaded) -> None:
    """Report the tasks, schedules and webhooks that are not refused merely because what they need has a fault."""
    config = _with_stand_ins(loaded)
    broken = {key[1].casefold() for key in loaded.written if key[:-1] == ("tasks",) and key[1] not in config.tasks}
    left = {key: _words(key, config) for key in refused}
    while left:
        # A task comes before whatever runs it. Of tasks that run each other, the first takes the blame.
        tasks = {name.casefold() for heading, name, _ in left if heading == "tasks"}
        key = next((key for key in left if tasks.isdisjoint(left[key])), next(iter(left)))
        if broken.isdisjoint(left.pop(key)) and (refusal := _refusal(key, config)):
            loaded.report(key, refusal)
        if key[0] == "tasks":
            broken.add(key[1].casefold())


def _words(key: KeyPath, config: Config) -> set[str]:
    """The words in the commands of a task, schedule or webhook, among which is every task that it runs."""
    heading, name, _ = key
    if heading == "tasks":
        commands = [step.do for step in config.tasks[name].steps if isinstance(step, Do)]
    else:
        commands = [getattr(config, heading)[name].command]
    return set(re.findall(r"[\w.-]+", " ".join(commands).casefold()))


def _with_stand_ins(loaded: Loaded) -> Config:
    """The configuration, with a project or target that refuses nothing in the place of each that was left out."""
    projects: dict[str, Project] = {}
    for key in loaded.written:
        match key:
            case ("projects", name):
                project = loaded.config.projects.get(name) or Project(path=Path(), agent=Agent(command="true"))
                projects[name] = replace(project, targets=dict(project.targets))
            case ("projects", name, "targets", target):
                projects[name].targets.setdefault(target, Target(steps=("true",)))
    return replace(loaded.config, projects=projects)


class StaleConfig(Config, frozen=True, kw_only=True):
    """The last configuration that loaded, while the file does not. Being one value, the two are never out of step."""

    fault: str


class ConfigSource(Protocol):
    """What Slack's side reads its configuration from: a `LiveConfig`, or that of several hosts as one."""

    home: Path

    @property
    def config(self) -> Config: ...

    def edited(self) -> bool: ...

    def refresh(self) -> Config: ...


class LiveConfig:
    """The configuration, kept up with edits. `on_fault` hears once of each bad edit."""

    def __init__(self, home: Path, on_fault: Callable[[Config, ConfigError], None]) -> None:
        self.home = home
        self.admit: Callable[[Config], None] = lambda _: None  # a further check of an edit, which raises ConfigError
        self._on_fault = on_fault
        self._mutex = threading.Lock()
        self._stamp = _stamp_of(home)
        self.config = load(home)

    def edited(self) -> bool:
        """Whether `refresh` may change anything. A fault can pass with no edit, as when a folder was to blame."""
        return _stamp_of(self.home) != self._stamp or isinstance(self.config, StaleConfig)

    def refresh(self) -> Config:
        """Load the files again if need be, and return the configuration to use now."""
        with self._mutex:
            if isinstance(self.config, StaleConfig):
                with suppress(ConfigError):
                    self.config = self._load()
            while (stamp := _stamp_of(self.home)) != self._stamp:
                self._reload(stamp)
                self._stamp = stamp  # last, so that nobody who finds no edit is given the old configuration
            return self.config

    def _load(self) -> Config:
        config = examine(self.home).whole()
        self.admit(config)
        return config

    def _reload(self, stamp: _Stamp) -> None:
        """Take up an edit. A bad `.env` does not hold back a good onelane.toml, which may be removing someone."""
        loaded = None
        try:
            self.config = loaded = self._load()
            read_env(self.home)
        except ConfigError as error:
            time.sleep(_SAVING)
            if _stamp_of(self.home) == stamp:
                settings = {name: getattr(self.config, name) for name in Config.__struct_fields__}
                self.config = loaded or StaleConfig(**settings, fault=str(error))
                self._on_fault(self.config, error)


def _stamp_of(home: Path) -> _Stamp:
    """A value that changes whenever `onelane.toml` or `.env` does."""
    stamp: _Stamp = {}
    for name in (paths.CONFIG, paths.ENV):
        with suppress(OSError):
            status = (home / name).stat()
            stamp[name] = (status.st_ino, status.st_size, status.st_ctime_ns)
    return stamp
