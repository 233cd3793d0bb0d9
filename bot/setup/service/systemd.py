"""The bot as a systemd user unit."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from onelane.bot.setup.service.control import ServiceError, run, succeeds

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
_NO_SESSION = (
    "That needs a login session of your own: log in directly, not through su or sudo. "
    "Where there is no systemd, have another supervisor run `onelane serve`."
)


class Systemd:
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
        return succeeds("systemctl", "--user", "is-active", self.file.name)

    def obstacles(self, folders: Sequence[Path]) -> Iterator[str]:
        """What may keep the service from its work in these folders, each with its remedy."""
        if self.file.exists() and not _lingers():
            yield "Lingering is off, so logging out stops the bot and its jobs. Run: loginctl enable-linger"

    def path(self) -> str | None:
        """The PATH that the installed unit sets."""
        found = re.search(r'(?m)^Environment="PATH=(.*)"$', self.file.read_text(encoding="utf-8"))
        return re.sub(r"\\x(..)|%%", lambda it: chr(int(it[1], 16)) if it[1] else "%", found[1]) if found else None


def _lingers() -> bool:
    with suppress(ServiceError):  # as for a user who neither lingers nor is logged in
        return "Linger=yes" in run("loginctl", "show-user", str(os.getuid()), "--property=Linger", remedy="")
    return False


def _systemctl(*arguments: str) -> None:
    run("systemctl", "--user", *arguments, remedy=_NO_SESSION)


def _quoted(word: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda it: f"\\x{ord(it[0]):02x}", word).replace("%", "%%")
    return f'"{escaped}"'
