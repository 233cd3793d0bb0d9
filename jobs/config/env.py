"""Read the text of the home's files, and the values in `.env`. No error here ever shows a value."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from onelane.jobs import paths
from onelane.jobs.errors import ConfigError

DATABASE = "ONELANE_DATABASE"
_LARGEST = 1024 * 1024
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# python-dotenv is not used, because it takes backslashes out of a value even within single quotes.
_BLANK = r"[^\S\n]"
_LINE = re.compile(
    rf"""{_BLANK}*+(?:
        (?:export{_BLANK}+)? (?P<name>{VARIABLE.pattern}) {_BLANK}*+ = (?:
            {_BLANK}*+ (?: '(?P<single>[^'\0]*+)' | "(?P<double>(?:\\[^\0]|[^"\\\0])*+)" ) {_BLANK}*+ (?:\#.*)?
            | (?!{_BLANK}*+['"]) (?P<bare>[^\n\0]*+)
            | {_BLANK}*+ (?P<misquoted>['"].*)
        )
        | (?:\#.*)?
        | (?P<unreadable>.+)
    )(?:\n|\Z)""",
    re.VERBOSE,
)
_COMMENT = re.compile(r"\s#")
_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"n": "\n", '"': '"'}
_ESCAPES_ELSEWHERE = set("\\'abfrtv")


def read_text(file: Path) -> str | None:
    """The file's text, or None if there is no such file."""
    try:
        if file.stat().st_size > _LARGEST:
            raise ConfigError(f"{file} is over the limit of 1 MB. Move long scripts or values to files of their own.")
        return file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}. Make it a file that you may read.") from error


def read_env(home: Path) -> dict[str, str]:
    """The values in the home's `.env` alone. Nothing is interpolated, so a `$` in a secret stays a `$`."""
    values, fault = salvage_env(home)
    if fault:
        raise fault
    return values


def salvage_env(home: Path) -> tuple[dict[str, str], ConfigError | None]:
    """The values on the lines that can be read, and the first fault. A job needs only the names that it lists."""
    file = paths.env(home)
    try:
        text = read_text(file) or ""
    except ConfigError as error:
        return {}, error
    values: dict[str, str] = {}
    fault = None
    for line in _LINE.finditer(text):
        problem = _problem(line)
        if problem and not fault:
            number = text.count("\n", 0, line.start()) + 1
            fault = ConfigError(f"{file}, line {number}: {problem}")
        elif line["name"] and not problem:
            values[line["name"]] = _value(line)
    return values, fault


def value_of(name: str, stored: Mapping[str, str]) -> str:
    """A variable's value in the real environment, which wins, or in `.env` (`stored`). Empty if neither sets it."""
    return os.environ.get(name) or stored.get(name, "")


def database_address(home: Path) -> str | None:
    """The address of the PostgreSQL that several machines share, if one is set."""
    return os.environ.get(DATABASE) or salvage_env(home)[0].get(DATABASE) or None


def _problem(line: re.Match[str]) -> str | None:
    if line["unreadable"]:
        return "this is not NAME=value. A name has only letters, digits and _."
    if line["misquoted"]:
        return (
            f"the value of {line['name']} does not end at its closing quote. "
            "Close it, with a kind of quote that it does not hold."
        )
    if line["bare"] and line["bare"].lstrip().startswith(("“", "”", "‘", "’", "„")):
        return f"the value of {line['name']} is in curly quotes. Use straight quotes, or none."
    if _ESCAPES_ELSEWHERE.intersection(_ESCAPE.findall(line["double"] or "")):
        return (
            f"the value of {line['name']} has a backslash that could be an escape or a part of it. "
            "Put the value in single quotes, exactly as steps should get it."
        )
    return None


def _value(line: re.Match[str]) -> str:
    if line["double"] is not None:
        return _ESCAPE.sub(lambda escape: _ESCAPED.get(escape[1], escape[0]), line["double"])
    return line["single"] if line["single"] is not None else _COMMENT.split(line["bare"])[0].strip()
