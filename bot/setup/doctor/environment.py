"""What all of `doctor`'s checks share: the environment that they test in, and the findings that they yield."""

import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from onelane.bot.setup.service import service_of
from onelane.bot.slack.api import use_network_settings
from onelane.bot.slack.manifest import TOKENS
from onelane.jobs import paths
from onelane.jobs.config import network
from onelane.jobs.config.env import salvage_env, value_of
from onelane.jobs.errors import StoreError
from onelane.jobs.run.host import connected, reporting, serving
from onelane.jobs.store import Store
from onelane.jobs.waiting import wait_until

_FROM_A_SESSION = ("HOME", "USER", "LOGNAME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
_TIME_TO_CONNECT = 10  # for a bot that has just been started


class Finding(NamedTuple):
    text: str  # with its remedy
    level: Literal["ok", "warning", "FAULT"] = "ok"


fault = partial(Finding, level="FAULT")
warning = partial(Finding, level="warning")  # it may be meant


class ServiceEnvironment:
    """The variables and secrets that the bot has as a service, which are fewer than this terminal has."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._stored, self.error = salvage_env(home)
        self.has_tokens = any(map(self.secret, TOKENS))
        self._service = service_of(home)
        self.installed = self._service.file.exists()
        path = (self.installed and self._service.path()) or os.pathsep.join(os.get_exec_path())
        given = (*_FROM_A_SESSION, "SSH_AUTH_SOCK") if platform.system() == "Darwin" else _FROM_A_SESSION
        self.variables = {name: os.environ[name] for name in given if name in os.environ} | {"PATH": path}
        self.variables |= network.settings(self._stored, {})
        use_network_settings(self._stored)

    def secret(self, name: str) -> str:
        return value_of(name, self._stored)

    def only_here(self, text: str) -> Finding:
        """A finding about what works only in this terminal. It is a fault once a service is installed."""
        return fault(text) if self.installed else warning(text)

    def check_secret(self, name: str) -> Iterator[Finding]:
        remedy = f"Add {name}=… to {paths.env(self.home)}."
        if self._stored.get(name) or self.error:  # an unreadable line may well have it
            return
        if not self.secret(name):
            yield fault(f"{name} is not set. {remedy}")
        else:
            yield self.only_here(f"{name} is set only in this terminal, which a service does not see. {remedy}")

    def check_file(self) -> Iterator[Finding]:
        """Check that `.env` can be read, and that the proxy and certificate settings are in it, and usable."""
        file, stored = paths.env(self.home), network.settings(self._stored, {})
        in_terminal = {name.upper() for name in network.settings({}, os.environ)}
        if self.error:
            yield fault(str(self.error))
        elif lacking := ", ".join(sorted(in_terminal - {name.upper() for name in stored})):
            yield warning(f"A service does not see this terminal's {lacking}. Add to {file} what the bot needs.")
        for name in network.CA_FILES:
            if (path := stored.get(name)) and not (os.path.isabs(path) and os.path.isfile(path)):
                yield fault(f"{name} in {file} is {path}, which is not the full path of a file. Correct it.")

    def _check_leader(self, log: object) -> Finding:
        """Of several hosts, only one is connected to Slack."""
        with suppress(StoreError), closing(Store(self.home)) as store:

            def other_leader() -> str | None:
                return next((host.name for host in store.hosts.all() if host.leads and host.name != store.host), None)

            if not (self.has_tokens or any(host.slack for host in store.hosts.all())):
                return Finding("It is running, and no host has Slack's tokens.")
            if wait_until(lambda: connected(self.home) or bool(other_leader()), _TIME_TO_CONNECT):
                name = other_leader()
                return Finding(f"It is running, and {f'{name} answers in' if name else 'connected to'} Slack.")
        return fault(f"It is running, but no host is known to answer in Slack. See `onelane hosts`, and {log}.")

    def check_bot(self, folders: Iterable[Path]) -> Iterator[Finding]:
        """Check that the bot runs, is connected, and can reach the folders that its jobs work in."""
        yield from map(warning, self._service.obstacles([self.home, *folders]))
        log = self._service.log if self.installed else "the output of `onelane serve`"
        restart = "onelane service install" if self.installed else "stop it, and run `onelane serve`"
        if not serving(self.home):
            stopped = "It is not running, so nothing comes from Slack or a schedule. Start it: onelane service install"
            yield fault(f"{stopped}, or see why it stopped: {log}") if self.installed else warning(stopped)
        elif paths.joined(self.home).exists():
            yield self._check_leader(log)
        elif not self.has_tokens and not reporting(self.home):
            yield Finding("It is running, without Slack.")
        elif wait_until(lambda: connected(self.home), _TIME_TO_CONNECT):
            yield Finding("It is running, and connected to Slack.")
        elif reporting(self.home):
            yield fault(f"It is running, but not connected to Slack, so it takes no commands. See why: {log}")
        else:
            yield fault(f"It was started without Slack's tokens, so it takes no commands. Restart it: {restart}")
