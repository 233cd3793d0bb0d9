"""Reading `.env`. No error here ever shows what a line holds."""

import re
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream

from onelane.jobs.config.files import read_text
from onelane.jobs.config.settings import ConfigError

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def read_env(home: Path) -> dict[str, str]:
    """The values in the home's `.env` alone. Nothing is interpolated, so a `$` in a secret stays a `$`."""
    file = home / ".env"
    values = {}
    for name, value, (written, first_line), unreadable in parse_stream(StringIO(read_text(file) or "")):
        if name is None and not unreadable:
            continue
        # The parser counts the blank lines above an entry as part of it.
        number = first_line + written.removesuffix(written.lstrip()).count("\n")
        if name is None or value is None or not VARIABLE.fullmatch(name) or "\0" in value:
            raise ConfigError(
                f"{file}, line {number}: this is not NAME=value. "
                "A name has only letters, digits and _, and a quote needs its closing quote."
            )
        if value.startswith(("“", "”", "‘", "’", "„")):
            raise ConfigError(f"{file}, line {number}: the value is in curly quotes. Use straight quotes, or none.")
        values[name] = value
    return values
