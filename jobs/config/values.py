"""The kinds of value in `onelane.toml`. Each function takes what TOML read, or raises ValueError with the remedy."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, get_args
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from tzlocal import get_localzone

from onelane.jobs.config import cron
from onelane.jobs.config.env import DATABASE, VARIABLE
from onelane.jobs.model import FORGE_NAMES, ForgeKind, MergeMethod
from onelane.jobs.model.access import AGENTS
from onelane.jobs.text import excerpt, find, nearest, one_of, seconds

# These have a meaning of their own where a command expects a project or a target.
RESERVED = ("to", "at", "for", "please")

_NAME = re.compile(r"\w[\w.-]{0,99}")
_REF = re.compile(r"\w[\w./+@#=-]{0,254}")
_NEVER_IN_REF = re.compile(r"\.\.|//|/\.|\.lock(/|$)|[./]$")
_SHORTEST_POLL = 0.1
T = TypeVar("T")

PRESETS = ("claude", "codex")


def is_name(text: str) -> bool:
    """Whether this may be a name. A leading `-` would read as an option, and a final `.` as the end of a sentence."""
    return bool(_NAME.fullmatch(text)) and not text.endswith(".")


def is_ref(text: str) -> bool:
    """Whether this could be a branch, tag or commit, and could never be an option, a range or a forced refspec."""
    return bool(_REF.fullmatch(text)) and not _NEVER_IN_REF.search(text)


def several(parse: Callable[[object], T]) -> Callable[[object], tuple[T, ...]]:
    """A list of values, where one alone needs no brackets."""
    return lambda value: tuple(map(parse, value if isinstance(value, list) else [value]))


def one_or_more(parse: Callable[[object], T]) -> Callable[[object], tuple[T, ...]]:
    def parse_list(value: object) -> tuple[T, ...]:
        if value == []:
            raise ValueError("the list is empty. Give at least one entry.")
        return several(parse)(value)

    return parse_list


def literal(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be text. Put it in quotes.")
    if "\0" in value:
        raise ValueError("holds a NUL character. Remove it.")
    return value


def literal_or_number(value: object) -> str:
    return str(value) if type(value) is int else literal(value)


def text(value: object) -> str:
    if written := literal(value).strip():
        return written
    raise ValueError("is empty. Fill it in, or remove it.")


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false, without quotes.")
    return value


def count(value: object) -> int:
    if type(value) is not int or value < 1:
        raise ValueError("must be a whole number from 1 up, without quotes.")
    return value


def duration(value: object) -> float:
    return seconds(str(value))


def time_limit(value: object) -> float:
    if length := duration(value):
        return length
    raise ValueError('a limit of zero would stop every job at once. Give a time such as "2h".')


def name(value: object) -> str:
    if not is_name(written := literal(value)):
        raise ValueError(
            f'"{excerpt(written)}" cannot be a name. '
            'Use up to 100 letters, digits, ".", "_" and "-", with no "." or "-" first and no "." last.'
        )
    return written


def variable(value: object) -> str:
    # The value is not shown: people write the secret itself where its name belongs.
    if not VARIABLE.fullmatch(written := text(value)):
        raise ValueError("a variable's name has only letters, digits and _, and no digit first, as in API_TOKEN.")
    return written


def secret(value: object) -> str:
    if (written := variable(value)).upper().startswith("SLACK_"):
        raise ValueError(f"steps never get SLACK_ variables. If {written} is not the bot's own, rename it in .env.")
    if written == DATABASE:
        raise ValueError(f"steps never get {DATABASE}. An `onelane` that they start reads it from .env by itself.")
    return written


def listen(value: object) -> tuple[str, int]:
    """A host and a port. The host is never implied, since the usual default would open the port to every network."""
    found = re.fullmatch(r"(?:([\w.-]{1,63})|\[([0-9a-fA-F:.]+)\]):([0-9]{1,5})", str(value), re.ASCII)
    if not found or not 0 < int(found[3]) < 65536:
        raise ValueError(f'"{excerpt(str(value))}" is not an address and a port. Write it as "127.0.0.1:8787".')
    return found[1] or found[2], int(found[3])


def user(value: object) -> str:
    return _slack_id(value, "UWS", "user or user-group", "U0123ABCD. The bot tells anyone theirs on `whoami`.")


def user_or_agents(value: object) -> str:
    return AGENTS if value == AGENTS else user(value)


def channel(value: object) -> str:
    return _slack_id(value, "CGD", "channel", "C0123ABCD. In Slack, tap the channel's name: its ID is at the bottom.")


def _slack_id(value: object, initials: str, kind: str, example: str) -> str:
    written = text(value)
    # Without a digit, a word in lower case is a name: "sam" and "general" start as IDs do.
    is_word = written.isalpha() and not written.isupper()
    if is_word or not re.fullmatch(f"[{initials}][A-Z0-9]+", written.upper()):
        raise ValueError(f'"{excerpt(written)}" is not a {kind} ID. Use the ID, which looks like {example}')
    return written.upper()


def folder(value: object) -> Path:
    written = text(value)
    path = Path(os.path.expanduser(written))
    if not path.is_absolute():
        raise ValueError(f'"{written}" is not a full path. Start it with / or ~/, and use no variables.')
    return Path(os.path.realpath(path))


def inner_path(value: object) -> str:
    path = Path(written := text(value))
    if path.is_absolute() or written.startswith("~") or not path.parts or {"..", ".git"}.intersection(path.parts):
        raise ValueError(f'"{excerpt(written)}" is not inside the project\'s folder. Give a path such as "web/.env".')
    if "*" in written:
        raise ValueError(f'"{excerpt(written)}" is a pattern. Name each file or folder.')
    return str(path)


def patterns(value: object) -> tuple[str, ...]:
    """Patterns as in `.gitignore`. One that could match nothing would keep `--if-changed` from ever deploying."""
    from pathspec import PathSpec  # slow to import, and only monorepos need it

    for pattern in (written := one_or_more(text)(value)):
        with suppress(ValueError, re.error):
            is_from_top = {".", "..", "~"}.isdisjoint(pattern.lstrip("!").split("/"))
            if is_from_top and PathSpec.from_lines("gitignore", [pattern]).patterns[0].include is not None:
                continue
        raise ValueError(f'"{excerpt(pattern)}" is not a pattern. Write it as in .gitignore, such as "/web/".')
    if all(pattern.startswith("!") for pattern in written):
        raise ValueError('these only leave files out, so none is left. Put one such as "*" or "/web/" first.')
    return written


def branch(value: object) -> str:
    if not is_ref(written := text(value)) or written == "HEAD":
        raise ValueError(f'"{excerpt(written)}" is not the name of a branch. Give one such as "main".')
    return written


def url(value: object) -> str:
    written = text(value)
    with suppress(ValueError):
        parts = urlsplit(written)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(written.split()) == 1:
            return written
    raise ValueError('must be an http:// or https:// address, such as "https://example.com/healthz".')


def forge_kind(value: object) -> ForgeKind:
    written = text(value).lower()
    if (kind := "gitea" if written == "forgejo" else written) in FORGE_NAMES:
        return kind
    raise ValueError('must be "github", "gitea" (which is Forgejo too) or "gitlab".')


def api(value: object) -> str:
    if re.search("[@?#]", written := url(value)):
        raise ValueError('must have no user, token or query in it, as in "https://git.example.com/api/v1".')
    return written


def repository(value: object) -> str:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)+", written := text(value)) or {".", ".."}.intersection(written.split("/")):
        raise ValueError('must be an owner and a name, such as "acme/site".')
    return written.removesuffix(".git")


def token_name(value: object) -> str:
    # Most tokens would pass for a variable's name, and would then be stored with every job.
    if not (written := secret(value)).isupper():
        raise ValueError('names a variable, in capitals, such as "SITE_TOKEN". Put the token itself in .env.')
    return written


def merge_method(value: object) -> str:
    if found := find(text(value), get_args(MergeMethod)):
        return found
    raise ValueError('must be "merge", "squash" or "rebase".')


def poll(value: object) -> float:
    if (length := duration(value)) >= _SHORTEST_POLL:
        return length
    raise ValueError(f'must be at least "{_SHORTEST_POLL}s". Give a time such as "30s".')


def timezone(value: object) -> ZoneInfo:
    written = text(value)
    try:
        return ZoneInfo(written)
    except (KeyError, ValueError, OSError):
        zones = sorted(available_timezones())
    if spelled := find(written, zones):
        return ZoneInfo(spelled)
    cities = {zone.rpartition("/")[2]: zone for zone in zones}
    near = nearest(written.rpartition("/")[2], cities)
    remedy = f'Did you mean "{cities[near]}"?' if near else 'Give a name such as "Europe/Berlin" or "UTC".'
    raise ValueError(f'"{excerpt(written)}" is not a time zone. {remedy}')


def local_timezone() -> ZoneInfo:
    try:
        return get_localzone()
    except (LookupError, ValueError, OSError):
        raise ValueError('the machine\'s is unknown. Set one, such as timezone = "Europe/Berlin".') from None


def cron_expression(value: object) -> str:
    cron.validate(written := text(value))
    return written


def hours(value: object) -> str:
    cron.validate(written := text(value), never="open")
    return written


def preset(value: object) -> str:
    if found := find(written := text(value), PRESETS):
        return found
    raise ValueError(
        f'"{excerpt(written)}" is not a preset. Use {one_of(PRESETS)}, or agent = {{ command = "…" }} for another.'
    )


def model(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\w\S*", value) or not value.isprintable():
        raise ValueError('must be the name of a model, in quotes, such as "sonnet".')
    return value


def dollars(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0.01 <= value <= 1e6:
        raise ValueError("must be a number of US dollars from 0.01 up, without quotes or a sign, such as 5.")
    return float(value)


def shell_line(value: object) -> str:
    if isinstance(value, dict):
        raise ValueError('takes only shell lines, in quotes. { do = "…" } belongs in the steps of a task.')
    if "\N{NO-BREAK SPACE}" in (written := text(value)):
        raise ValueError("has a no-break space, which the shell takes for a letter. Type its spaces again.")
    return written


def rollback(value: object) -> tuple[str, ...] | bool:
    return value if isinstance(value, bool) else one_or_more(shell_line)(value)


def checks(value: object) -> tuple[str, ...] | bool:
    if value == [] or value in ("true", "false"):
        raise ValueError('must be true for all checks, or false, without quotes, or names such as ["test", "build"].')
    return value if isinstance(value, bool) else several(text)(value)


def choices(value: object) -> tuple[str, ...] | None:
    """A parameter's choices, of which the first is the default. None takes any text."""
    if value == "text":
        return None
    if not isinstance(value, list):
        raise ValueError('must be a list of choices, such as ["changed", "all"], or "text" to take any text.')
    options = one_or_more(lambda option: text(literal_or_number(option)))(value)
    if len({option.casefold() for option in options}) < len(options):
        raise ValueError("two choices are the same, or differ only in case. Remove one.")
    return options
