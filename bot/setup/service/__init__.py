"""`onelane service`: have systemd or launchd keep `serve` running."""

import os
import platform
import sys
import zlib
from pathlib import Path

from onelane.bot.config import load
from onelane.bot.setup.service.control import ServiceError, comes_true
from onelane.bot.setup.service.launchd import Launchd
from onelane.bot.setup.service.systemd import Systemd
from onelane.bot.slack.api import TOKENS
from onelane.jobs import paths
from onelane.jobs.config.env import read_env
from onelane.jobs.errors import ConfigError
from onelane.jobs.run import host


def service_of(home: Path) -> Systemd | Launchd:
    """Each home has a service of its own."""
    name = "onelane" if home == Path.home() / ".onelane" else f"onelane-{zlib.crc32(bytes(home)):08x}"
    return Launchd(name) if platform.system() == "Darwin" else Systemd(name)


def install(home: Path) -> int:
    service, earlier = service_of(home), host.bot_pid(home)
    if not load(home).schedules and not all(map(read_env(home).get, TOKENS)):
        raise ConfigError(
            f"{paths.env(home)} lacks Slack's tokens, and there is no schedule. Run `onelane init` first."
        )
    if earlier and not service.active():
        raise ConfigError(f"onelane serve is already running, as process {earlier}. Stop it, and try again.")
    # A relative entry would let a repository's files stand in for programs.
    path = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, os.get_exec_path())))
    service.install([sys.executable, "-P", "-m", "onelane.bot.cli", "serve"], {"PATH": path, "ONELANE_HOME": str(home)})
    if not comes_true(lambda: host.bot_pid(home) not in (None, earlier)):
        raise ServiceError(f"{service.file} is installed, but the bot has not started. See why: {service.log}")
    print(f"Installed {service.file}, with this terminal's PATH. After changing PATH, install it again.")
    return status(home)


def uninstall(home: Path) -> int:
    service = service_of(home)
    if service.file.exists():
        service.uninstall()
        print(f"Stopped the bot and removed {service.file}. Running jobs go on, and {home} is kept.")
    else:
        print(f"No service is installed for {home}.")
    return 0


def status(home: Path) -> int:
    service, bot = service_of(home), host.bot_pid(home)
    if not service.file.exists():
        by_hand = f" `onelane serve` runs without one, as process {bot}." if bot else ""
        print(f"No service is installed for {home}.{by_hand} To add one: onelane service install")
        return 1
    active = service.active()
    if active and bot:
        print(f"The bot is running, as process {bot}.")
    elif bot:
        print(f"The service is stopped. `onelane serve` runs without it, as process {bot}.")
    else:
        print("The bot is not running. Run `onelane doctor`, and then `onelane service install` to start it.")
    print(f"Its log: {service.log}\n\n{service.ADVICE}")
    return 0 if active and bot else 1
