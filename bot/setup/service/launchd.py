"""The bot as a launchd agent."""

import os
import plistlib
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from onelane.bot.setup.service.control import ServiceError, comes_true, run, succeeds

_NO_SESSION = "That needs you to be logged in at this Mac's screen, and onelane to be allowed under Login Items."
_PROTECTED = ("~/Desktop", "~/Documents", "~/Downloads", "~/Library/Mobile Documents", "~/Library/CloudStorage")


class Launchd:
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
        run("launchctl", "bootstrap", self._domain, str(self.file), remedy=_NO_SESSION)

    def uninstall(self) -> None:
        self._unload()
        self.file.unlink()

    def active(self) -> bool:
        with suppress(ServiceError):
            return '"PID" =' in run("launchctl", "list", self._name, remedy="")
        return False

    def obstacles(self, folders: Sequence[Path]) -> Iterator[str]:
        """What may keep the service from its work in these folders, each with its remedy."""
        for folder, protected in product(folders, _PROTECTED):
            if _folded(folder).is_relative_to(_folded(Path(protected).expanduser())):
                yield (
                    f"{folder} is in {protected}, which macOS closes to a service even if Terminal may read it. "
                    f"Move it elsewhere, or give Full Disk SlackTokens to {os.path.realpath(sys.executable)}."
                )

    def path(self) -> str | None:
        """The PATH that the installed agent sets."""
        path: str | None = plistlib.loads(self.file.read_bytes()).get("EnvironmentVariables", {}).get("PATH")
        return path

    def _unload(self) -> None:
        if succeeds("launchctl", "print", self._target):
            # It can return, and even fail, while the bot is still on its way out.
            succeeds("launchctl", "bootout", self._target)
            if not comes_true(lambda: not succeeds("launchctl", "print", self._target)):
                raise ServiceError(f"launchd has not stopped the bot. See why: launchctl bootout {self._target}")


def _folded(path: Path) -> Path:
    """The same for every way to write it on a Mac's disk, which ignores case."""
    return Path(os.path.realpath(path).casefold())
