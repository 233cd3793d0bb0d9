"""Lengths of time, as people write and read them."""

import re

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_PART = r"([0-9]{1,6}(?:\.[0-9]{1,6})?)\s*([a-z]+)\s*"
_LONGEST = 366 * 86400


def seconds(text: str) -> float:
    """Read `90s`, `1h 30m` or `2 hours`. A bare number other than 0 is refused: it could mean any unit."""
    written = text.strip().lower()
    if written == "0":
        return 0.0
    parts = re.findall(_PART, written) if re.fullmatch(f"(?:{_PART})+", written) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f'"{text}" is not a length of time. Give a number and a unit, such as "30s", "10m" or "2h".')
    total = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if total > _LONGEST:
        raise ValueError(f'"{text}" is more than a year. Give a shorter time.')
    return total


def span(length: float) -> str:
    """Write a length of time in its two largest units: `48s`, `2m 10s`, `3h`."""
    whole = max(0, round(length))
    for large, large_name, small, small_name in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if whole >= large:
            rest = whole % large // small
            return f"{whole // large}{large_name}" + (f" {rest}{small_name}" if rest else "")
    return f"{whole}s"
