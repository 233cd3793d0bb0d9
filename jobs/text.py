"""Words for people and from them: lengths of time, counts, lists, shortened text and misspelt names."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime
from difflib import get_close_matches
from zlib import crc32

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_PART = r"([0-9]{1,6}(?:\.[0-9]{1,6})?)\s*([a-z]+)\s*"
_LONGEST = 366 * 86400
_MOST_CHOICES = 10
_REFERENCE = r"(?:[#!]|GH-|issues/|work_items/)(?=[0-9])"
_REPOSITORY = r"(?<![\w./-])(?:https?://\S*?|[\w./-]*)"  # of a reference, as in acme/site#7
_ACTIVE_WORD = rf"`?((?:{_REPOSITORY})?{_REFERENCE}[0-9]\w*|(?<!\w)@\w(?:[\w./-]*\w)?)`?"
_SKIP_CI = r"\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]"


def seconds(text: str) -> float:
    """Read `90s`, `1h 30m` or `an hour`. A bare number other than 0 is refused: it could mean any unit."""
    written = re.sub(r"^(half )?an? (?=[a-z]{3})", lambda it: "0.5" if it[1] else "1", text.strip().lower())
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


def full_time(moment: datetime) -> str:
    """Write a time so that nobody can mistake it: `Fri 1 Jan 2027, 09:00 CET`."""
    return f"{moment:%a} {moment.day} {moment:%b %Y, %H:%M %Z}"


def counted(number: int, noun: str) -> str:
    """`1 file`, `4 files`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 3, *, joiner: str = "and", total: int = 0) -> str:
    """`a`, `a and b`, `a, b, c and 2 more`. Give the `total` if `names` is only the start of the list."""
    more = (total or len(names)) - most
    shown = [*names[:most], f"{more:,} more"] if more > 0 else names
    return f" {joiner} ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def and_more(total: int, shown: int) -> list[str]:
    """The line that ends a list which was cut short, or none if it is whole."""
    return [f"… and {total - shown:,} more"] if total > shown else []


def one_of(names: Collection[str]) -> str:
    """`a, b or c`, cut short if there are many."""
    shown = list(names)
    if len(shown) > _MOST_CHOICES:
        shown[_MOST_CHOICES - 1 :] = [f"one of {len(shown) - _MOST_CHOICES + 1} more"]
    return listed(shown, _MOST_CHOICES, joiner="or")


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def excerpt(text: str, length: int = 40) -> str:
    """The start of someone's text, on one line, short enough to show back to them."""
    return shorten(" ".join(text.split()), length)


def inert(subject: str) -> str:
    """A commit's subject on which a forge does not act: `#7` and `@ann` are quoted, and [skip ci] is (skip ci).

    It stays in git's history, so nothing that cannot be seen is added.
    """
    quoted = re.sub(_ACTIVE_WORD, r"`\1`", subject, flags=re.IGNORECASE)
    return re.sub(_SKIP_CI, r"(\1)", quoted, flags=re.IGNORECASE)


def without_references(text: str) -> str:
    """Text that reads the same, and in which GitLab finds no `#7`, as it would even in a code fence."""
    return re.sub(_REFERENCE, "\\g<0>\N{WORD JOINER}", text, flags=re.IGNORECASE)


def short(commit: str) -> str:
    return commit[:7]


def checksum(facts: object) -> str:
    """Eight characters that change when the facts do. They are stored, in questions and on buttons."""
    return f"{crc32(repr(facts).encode()):08x}"


def find(word: str, names: Collection[str]) -> str | None:
    """The name that a word spells, in any case."""
    folded = word.casefold()
    return next((name for name in names if name.casefold() == folded), None)


def nearest(word: str, names: Collection[str]) -> str | None:
    """The name that a word probably misspells or shortens."""
    typed = word[:200].casefold()
    folded = {name.casefold(): name for name in names}
    longer = [name for name in folded if len(typed) > 2 and name.startswith(typed)]
    matches = get_close_matches(typed, folded, n=1, cutoff=0.7) or longer
    return folded[matches[0]] if matches else None
