"""What the bot has around it as a service, which is less than this terminal has."""

import os
import platform
from collections.abc import Iterator
from pathlib import Path

from onelane.bot.setup.doctor.finding import Finding, fault, warning
from onelane.bot.setup.service import service_of
from onelane.jobs.config.env import read_env
from onelane.jobs.config.settings import ConfigError
from onelane.jobs.ownership import serving

_FROM_A_SESSION = ("HOME", "USER", "LOGNAME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")


class Surroundings:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.faults: list[Finding] = []
        try:
            self._stored = read_env(home)
        except ConfigError as error:
            self._stored = {}
            self.faults.append(fault(str(error)))
        self._service = service_of(home)
        self.installed = self._service.file.exists()
        path = (self.installed and self._service.path()) or os.pathsep.join(os.get_exec_path())
        given = (*_FROM_A_SESSION, "SSH_AUTH_SOCK") if platform.system() == "Darwin" else _FROM_A_SESSION
        self.variables = {name: os.environ[name] for name in given if name in os.environ} | {"PATH": path}

    def secret(self, name: str) -> str:
        return os.environ.get(name) or self._stored.get(name, "")

    def only_here(self, text: str) -> Finding:
        """Something that works in this terminal, and would not in a service."""
        return fault(text) if self.installed else warning(text)

    def check_secret(self, name: str) -> Iterator[Finding]:
        remedy = f"Add {name}=… to {self.home / '.env'}."
        if self.faults:  # an unreadable `.env` may well have it
            return
        if not self.secret(name):
            yield fault(f"{name} is not set. {remedy}")
        elif not self._stored.get(name):
            yield self.only_here(f"{name} is set only in this terminal, which a service does not see. {remedy}")

    def check_bot(self) -> Iterator[Finding]:
        if not serving(self.home):
            stopped = "It is not running, so nothing comes from Slack or a schedule. Start it: onelane service install"
            yield (
                fault(f"{stopped}, or see why it stopped: {self._service.log}") if self.installed else warning(stopped)
            )
