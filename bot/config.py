"""The configuration as it stands: checked down to the commands in it, and read again when it is edited."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from onelane.jobs import paths
from onelane.jobs.commands import JOB_VERBS, line, parse
from onelane.jobs.commands.plan import plan
from onelane.jobs.config.env import read_env
from onelane.jobs.config.load import read_config
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError
from onelane.jobs.model.access import Person
from onelane.jobs.model.change import ON_A_CHANGE
from onelane.jobs.model.command import Command, Refusal

_SAVING = 0.1  # an editor may have been caught halfway through the file
_NOBODY = Person("", "", "schedule")

_Stamp = list[tuple[int, int, int] | None]


def load(home: Path) -> Config:
    config = _load_toml(home)
    read_env(home)
    return config


def _load_toml(home: Path) -> Config:
    config = read_config(home)
    place = ""
    try:
        for name, task in config.tasks.items():
            place = f"tasks.{name}.steps"
            plan(Command("run", name=name, project=task.project), config, _NOBODY)
        for name, schedule in config.schedules.items():
            place = f"schedules.{name}.command"
            command = parse(schedule.command, config)
            if command.verb not in JOB_VERBS or command.verb in ON_A_CHANGE:
                raise Refusal(f"`{command.verb}` cannot be scheduled. Use a command such as sync, deploy, run or ask.")
            plan(command, config, _NOBODY)
    except Refusal as refusal:
        hint = f" Try `{line(refusal.offers[0].command)}`." if refusal.offers else ""
        raise ConfigError(f"{paths.config(home)}: {place}: {refusal}{hint}") from None
    return config


class LiveConfig:
    """The last good configuration, with today's fault if there is one. `complain` hears once of each bad edit."""

    def __init__(self, home: Path, complain: Callable[[Config, ConfigError], None]) -> None:
        self.home = home
        self._complain = complain
        self._mutex = threading.Lock()
        self._stamp = self._look()
        self.config = load(home)

    def edited(self) -> bool:
        """Whether `refresh` may have news. A fault can pass with no edit, as when a folder was to blame."""
        return self._look() != self._stamp or self.config.fault is not None

    def refresh(self) -> Config:
        with self._mutex:
            if self.config.fault:
                with suppress(ConfigError):
                    self.config = _load_toml(self.home)
            while (stamp := self._look()) != self._stamp:
                self._take_edit(stamp)
                self._stamp = stamp  # last, so that nobody who finds no edit is given the old configuration
            return self.config

    def _take_edit(self, stamp: _Stamp) -> None:
        """A bad `.env` does not hold back a good onelane.toml, which may be removing someone."""
        loaded = None
        try:
            self.config = loaded = _load_toml(self.home)
            read_env(self.home)
        except ConfigError as error:
            time.sleep(_SAVING)
            if self._look() == stamp:
                self.config = loaded or replace(self.config, fault=str(error))
                self._complain(self.config, error)

    def _look(self) -> _Stamp:
        stamps: _Stamp = []
        for name in (paths.CONFIG, paths.ENV):
            try:
                status = (self.home / name).stat()
                stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
            except OSError:
                stamps.append(None)
        return stamps
