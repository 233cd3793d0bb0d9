"""Adding to `onelane.toml` and `.env`. What is there stays, and a file is replaced whole or not at all."""

import codecs
import os
import re
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path

import tomlkit
from tomlkit.items import Table

from onelane.bot.config import examine, load
from onelane.jobs import paths
from onelane.jobs.config.env import read_text
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError

_NEW_CONFIGURATION = """\
# onelane's configuration. `onelane doctor` checks it, and a running bot picks up edits by itself.
# docs/configuration.md, in onelane's source, shows every key.

[slack]
# The bot obeys only `users`, and tells anyone their ID on `whoami`. Schedules and terminal jobs report to `channel`.
users = []
"""
_NEW_ENV = "# Slack's tokens, and the secrets that steps list, as NAME=value.\n"


def start_configuration(home: Path) -> Config:
    """Create the home and its `onelane.toml` if they are missing, and load it."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not paths.config(home).exists():
        _save_configuration(home, _NEW_CONFIGURATION)
    return load(home)


def add_tables(home: Path, tables: str) -> Config:
    return _save_configuration(home, f"{_lines_of(paths.config(home))}\n{tables}")


def add_to_slack(home: Path, *, users: Sequence[str] = (), channel: str | None = None) -> Config:
    """List more users, and set the channel unless there is one."""
    before, document = load(home), tomlkit.parse(_lines_of(paths.config(home)))
    slack = document.setdefault("slack", tomlkit.table())
    # The comments above the next heading count as this table's end, and new keys must not go below them.
    body, end = slack.value.body if isinstance(slack, Table) else [], []
    while body and body[-1][0] is None:
        end.append(body.pop())
    if unlisted := [user for user in dict.fromkeys(users) if user not in before.slack.users]:
        if not isinstance(slack.get("users"), list):  # one entry alone needs no brackets
            slack["users"] = list(before.slack.users)
        slack["users"].extend(unlisted)
    if channel and not before.slack.channel:
        slack["channel"] = channel
    body.extend(reversed(end))
    return _save_configuration(home, tomlkit.dumps(document))


def set_variable(home: Path, name: str, value: str) -> None:
    """Set a variable in `.env`. An earlier value stays, as a comment."""
    file = paths.env(home)
    text = re.sub(rf"(?m)^(?=[ \t]*(?:export +)?{name}[ \t]*=)", "# ", _lines_of(file) or _NEW_ENV)
    replace_file(file, f"{text}{name}={value}\n", 0o600)


def _save_configuration(home: Path, text: str) -> Config:
    file = paths.config(home)
    try:
        config = examine(home, text).whole()
    except ConfigError as error:
        raise ConfigError(f"That was not saved, because the configuration would be refused. {error}") from None
    replace_file(file, text, stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o600)
    return config


def _lines_of(file: Path) -> str:
    """The file's text with a final newline, so that lines can be added."""
    text = read_text(file)
    return text.removesuffix("\n") + "\n" if text else ""


def replace_file(file: Path, text: str, mode: int) -> None:
    """Replace a file atomically. Its line endings and byte-order mark stay, and so does a link into dotfiles."""
    file = file.resolve()
    old = file.read_bytes() if file.exists() else b""
    encoding = "utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"
    with tempfile.TemporaryDirectory(dir=file.parent) as private:
        with open(Path(private, "draft"), "w", encoding=encoding, newline="\r\n" if b"\r\n" in old else "\n") as draft:
            draft.write(text)
            draft.flush()
            os.fchmod(draft.fileno(), mode)
            os.fsync(draft)
        os.replace(draft.name, file)
