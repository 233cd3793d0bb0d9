"""`onelane service`: have systemd or launchd keep `serve` running."""

import os
import platform
import plistlib
import re
import shlex
import subprocess
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from onelane.bot.config import has_work_without_slack, load
from onelane.bot.slack.manifest import TOKENS
from onelane.jobs import paths
from onelane.jobs.config.env import read_env
from onelane.jobs.errors import ConfigError, OnelaneError
from onelane.jobs.run import host
from onelane.jobs.waiting import wait_until

_TIMEOUT = 20  # for the bot to start or stop
_UNIT = """\
# `onelane service install` writes this file anew. Put changes of your own in `systemctl --user edit {name}`.
[Unit]
Description=onelane
StartLimitIntervalSec=0

[Service]
# Through sh, since systemd refuses some characters in a program's path. The colon keeps each $ as it is.
ExecStart=:/bin/sh -c 'exec "$0" "$@"' {command}
{environment}
SyslogIdentifier=onelane
Restart=always
RestartSec=5
# A bad configuration or token would be as bad at the next start.
RestartPreventExitStatus=2
# Running jobs outlive the bot, and the bot outlives a job that runs out of memory.
KillMode=process
OOMPolicy=continue

[Install]
WantedBy=default.target
"""
_SYSTEMD_REMEDY = (
    "That needs a login session of your own: log in directly, not through su or sudo. "
    "Where there is no systemd, have another supervisor run `onelane serve`."
)
_LAUNCHD_REMEDY = "That needs you to be logged in at this Mac's screen, and onelane to be allowed under Login Items."
_PROTECTED = ("~/Desktop", "~/Documents", "~/Downloads", "~/Library/Mobile Documents", "~/Library/CloudStorage")


def service_of(home: Path) -> "Systemd | Launchd":
    """The home's own service, under this machine's service manager."""
    name = "onelane" if home == Path.home() / ".onelane" else f"onelane-{zlib.crc32(bytes(home)):08x}"
    return Launchd(name) if platform.system() == "Darwin" else Systemd(name)


def install(home: Path) -> int:
    service, earlier = service_of(home), host.bot_pid(home)
    if not has_work_without_slack(load(home)) and not all(map(read_env(home).get, TOKENS)):
        raise ConfigError(
            f"{paths.env(home)} lacks Slack's tokens, and there is no schedule. Run `onelane init` first."
        )
    if earlier and not service.active():
        raise ConfigError(f"onelane serve is already running, as process {earlier}. Stop it, and try again.")
    # A relative entry would let a repository's files stand in for programs.
    path = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, os.get_exec_path())))
    service.install([sys.executable, "-P", "-m", "onelane.bot.cli", "serve"], {"PATH": path, "ONELANE_HOME": str(home)})
    if not wait_until(lambda: host.bot_pid(home) not in (None, earlier), _TIMEOUT):
        raise OnelaneError(f"{service.file} is installed, but the bot has not started. See why: {service.log}")
    print(f"Installed {service.file}, with this terminal's PATH. After changing PATH, install it again.")
    return status(home)


def uninstall(home: Path) -> None:
    service = service_of(home)
    if service.file.exists():
        service.uninstall()
        print(f"Stopped the bot and removed {service.file}. Running jobs go on, and {home} is kept.")
    else:
        print(f"No service is installed for {home}.")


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


class Systemd:
    """The bot as a systemd user unit."""

    ADVICE = (
        "To keep it running after you log out, and to start it at boot: loginctl enable-linger\n"
        "A machine that sleeps answers nobody. To keep it awake: sudo systemctl mask sleep.target\n"
        "The service does not have this terminal's ssh-agent (SSH_AUTH_SOCK). `onelane doctor` tries git without it."
    )

    def __init__(self, name: str) -> None:
        self._name = name
        self.file = Path.home() / ".config/systemd/user" / f"{name}.service"
        self.log = f"journalctl --user --unit {name} --follow"

    def install(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        _systemctl("daemon-reload")  # first, so that nothing is left behind where there is no systemd
        unit = _UNIT.format(
            name=self._name,
            command=" ".join(map(_quoted, command)),
            environment="\n".join(f"Environment={_quoted(f'{name}={value}')}" for name, value in environment.items()),
        )
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_text(unit, encoding="utf-8")
        _systemctl("enable", str(self.file))  # by its path, which systemd finds whatever its XDG_CONFIG_HOME
        _systemctl("restart", self.file.name)

    def uninstall(self) -> None:
        _systemctl("stop", self.file.name)
        _systemctl("disable", self.file.name)
        self.file.unlink()
        _systemctl("daemon-reload")

    def active(self) -> bool:
        return _query("systemctl", "--user", "is-active", self.file.name) is not None

    def obstacles(self, folders: Sequence[Path]) -> Iterator[str]:
        """What may keep the service from its work in these folders, each with its remedy."""
        show = ("loginctl", "show-user", str(os.getuid()), "--property=Linger")  # fails for a user with no session
        if self.file.exists() and "Linger=yes" not in (_query(*show) or ""):
            yield "Lingering is off, so logging out stops the bot and its jobs. Run: loginctl enable-linger"

    def path(self) -> str | None:
        """The PATH that the installed unit sets."""
        found = re.search(r'(?m)^Environment="PATH=(.*)"$', self.file.read_text(encoding="utf-8"))
        return re.sub(r"\\x(..)|%%", lambda it: chr(int(it[1], 16)) if it[1] else "%", found[1]) if found else None


def _systemctl(*arguments: str) -> None:
    _run("systemctl", "--user", *arguments, remedy=_SYSTEMD_REMEDY)


def _quoted(word: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda it: f"\\x{ord(it[0]):02x}", word).replace("%", "%%")
    return f'"{escaped}"'


class Launchd:
    """The bot as a launchd agent."""

    ADVICE = (
        "It runs while you are logged in. Lock the screen instead of logging out, and turn on automatic login.\n"
        "A Mac that sleeps answers nobody. To keep it awake on mains power: sudo pmset -c sleep 0\n"
        "The service has only macOS's own ssh-agent (SSH_AUTH_SOCK). Keep git's key in the keychain: UseKeychain yes."
    )

    def __init__(self, name: str) -> None:
        self._name = name
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{name}"
        self._log_file = Path.home() / "Library/Logs" / f"{name}.log"
        self.file = Path.home() / "Library/LaunchAgents" / f"{name}.plist"
        self.log = f"tail -f {shlex.quote(str(self._log_file))}"

    def install(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        agent = {
            "Label": self._name,
            # launchd tells only success from failure, so a bad configuration must look like success to stay stopped.
            "ProgramArguments": [*command, "--misconfigured-exit=0"],
            "KeepAlive": {"SuccessfulExit": False},
            "RunAtLoad": True,
            "AbandonProcessGroup": True,  # running jobs outlive the bot
            "ProcessType": "Interactive",  # or builds would be throttled
            "EnvironmentVariables": dict(environment),
            "StandardOutPath": str(self._log_file),
            "StandardErrorPath": str(self._log_file),
        }
        self._unload()
        for file in (self.file, self._log_file):
            file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_bytes(plistlib.dumps(agent))
        self.file.chmod(0o644)  # launchd refuses a file that the group may write
        _run("launchctl", "bootstrap", self._domain, str(self.file), remedy=_LAUNCHD_REMEDY)

    def uninstall(self) -> None:
        self._unload()
        self.file.unlink()

    def active(self) -> bool:
        return '"PID" =' in (_query("launchctl", "list", self._name) or "")

    def obstacles(self, folders: Sequence[Path]) -> Iterator[str]:
        """What may keep the service from its work in these folders, each with its remedy."""
        for folder, protected in product(folders, _PROTECTED):
            if _folded(folder).is_relative_to(_folded(Path(protected).expanduser())):
                yield (
                    f"{folder} is in {protected}, which macOS closes to a service even if Terminal may read it. "
                    f"Move it elsewhere, or give Full Disk Access to {os.path.realpath(sys.executable)}."
                )

    def path(self) -> str | None:
        """The PATH that the installed agent sets."""
        path: str | None = plistlib.loads(self.file.read_bytes()).get("EnvironmentVariables", {}).get("PATH")
        return path

    def _unload(self) -> None:
        if _query("launchctl", "print", self._target) is not None:
            # It can return, and even fail, while the bot is still on its way out.
            _query("launchctl", "bootout", self._target)
            if not wait_until(lambda: _query("launchctl", "print", self._target) is None, _TIMEOUT):
                raise OnelaneError(f"launchd has not stopped the bot. See why: launchctl bootout {self._target}")


def _folded(path: Path) -> Path:
    """One spelling for every way to write a path on a Mac's disk, which ignores case."""
    return Path(os.path.realpath(path).casefold())


def _query(*command: str) -> str | None:
    """What a command prints, or None if it fails."""
    with suppress(OnelaneError):
        return _run(*command, remedy="")
    return None


def _run(*command: str, remedy: str) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise OnelaneError(f"This machine has no {command[0]}. Have its own supervisor run `onelane serve`.") from None
    if done.returncode:
        raise OnelaneError(f"`{shlex.join(command)}` failed: {done.stderr.strip()}\n{remedy}")
    return done.stdout
