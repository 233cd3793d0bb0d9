"""Times as people write them: find one among a line's words, and work out which moment it means.

General date parsers guess at what is missing or ambiguous. Here that is a refusal, which offers each reading.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from msgspec.structs import replace

from onelane.jobs.model import Command, Offer, Refusal
from onelane.jobs.text import full_time, seconds

MOST_WORDS = 10
_FURTHEST = timedelta(days=366)
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}

MONTH = rf"(?:{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?"
_WEEKDAY = r"(?:(?:next|this|last) )?(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?)"
_NTH = r"[0-9]{1,2}(?:st|nd|rd|th)?"
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_IN_NUMBERS = r"[0-9]{1,2}[/.][0-9]{1,2}(?:[/.][0-9]{2,4})?"
_DATE = rf"{_ISO_DATE}|{_IN_NUMBERS}|(?:{MONTH} {_NTH}|{_NTH} {MONTH})(?: [0-9]{{4}})?"
_DAY = rf"(?P<day>{'|'.join(_NAMED_DAYS)}|{_WEEKDAY}|{_DATE})"
_CLOCK = r"(?P<clock>[0-9]{1,2}(?::[0-9]{2})? ?[ap]\.?m|[0-9]{1,2}:[0-9]{2}|noon|midnight)(?P<utc> utc)?"

_ISO = re.compile(rf"{_ISO_DATE}t[0-9]{{2}}:[0-9:.]+(?:z|[+-][0-9:]+)?", re.IGNORECASE)
_CLOCK_FIRST = re.compile(rf"{_CLOCK}(?: (?:on )?{_DAY})?")
_DAY_FIRST = re.compile(rf"{_DAY}(?: (?P<at>at )?{_CLOCK})?")


def is_length(words: str) -> bool:
    with suppress(ValueError):
        return seconds(words) >= 0
    return False


def is_iso(words: str) -> bool:
    return bool(_ISO.fullmatch(words))


def fits(after: str, words: str) -> bool:
    """Whether words in lower case are a time after this keyword.

    A tag may be named like a day, so in `at 2030-01-31` and `at friday at 17:00` the first `at` starts no time.
    """
    if after == "in":
        return is_length(words)
    if after == "since" and is_length(words.removesuffix(" ago")):
        return True
    if day_first := _DAY_FIRST.fullmatch(words):
        return after != "at" or bool(day_first["clock"] and not day_first["at"])
    return is_iso(words) or bool(_CLOCK_FIRST.fullmatch(words))


def has_hour(words: str) -> bool:
    return not (day_first := _DAY_FIRST.fullmatch(words)) or bool(day_first["clock"])


def keyword(words: str) -> str:
    """The word that starts this time in a job's line."""
    return "in" if is_length(words) else "on" if _DAY_FIRST.fullmatch(words) else "at"


def readable(words: str) -> str:
    """A time for a button's label."""
    with suppress(ValueError):
        if is_iso(words):
            return full_time(datetime.fromisoformat(words)).strip()
    return words


def fix_times(command: Command, now: datetime) -> Command:
    """The command with ISO times in place of words, which are read in the zone of `now`. It may raise Refusal."""
    if command.when:
        at_once = Offer("Do it now", replace(command, when=None))
        return _fixed_ahead(command.when, now, lambda when: replace(command, when=when), at_once)
    if command.until:
        return _fixed_ahead(command.until, now, lambda until: replace(command, until=until))
    if command.since:
        moment = _readings(command.since, now, ahead=False)[0]
        if moment.timestamp() > now.timestamp():
            raise Refusal(f"{full_time(moment)} is still to come. Give a time that has passed, such as `--since 3d`.")
        return replace(command, since=_iso(moment))
    return command


def _fixed_ahead(words: str, now: datetime, having: Callable[[str], Command], *instead: Offer) -> Command:
    """The command with the one moment to come that the words mean."""

    def offers(moments: Sequence[datetime]) -> list[Offer]:
        return [Offer(full_time(moment), having(_iso(moment))) for moment in moments]

    readings = _readings(words, now, ahead=True)
    to_come = [moment for moment in readings if moment.timestamp() > now.timestamp()]
    if not to_come:
        names_no_day = (found := _CLOCK_FIRST.fullmatch(words)) and not found["day"]
        tomorrow = _readings(f"{words} tomorrow", now, ahead=True) if names_no_day else []
        passed = f"{full_time(readings[-1])} has passed, so nothing was done. It is now {full_time(now)}."
        raise Refusal(passed, *offers(tomorrow), *instead)
    if len(to_come) > 1:
        either = " or ".join(map(full_time, to_come))
        raise Refusal(f'"{words}" could be {either}, so nothing was done. Which is it?', *offers(to_come))
    if to_come[0] - now > _FURTHEST:
        raise Refusal(f"{full_time(to_come[0])} is more than a year away. Give an earlier time.")
    return having(_iso(to_come[0]))


def _iso(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")


def _readings(words: str, now: datetime, *, ahead: bool) -> list[datetime]:
    """Every moment that the words could mean, the earliest first."""
    if is_length(length := words.removesuffix(" ago")):
        return [datetime.fromtimestamp(now.timestamp() + seconds(length) * (1 if ahead else -1), now.tzinfo)]
    try:
        if is_iso(words):
            given = datetime.fromisoformat(words)
            return [given.astimezone(now.tzinfo)] if given.tzinfo else _on_the_clock(given.replace(tzinfo=now.tzinfo))
        found = _CLOCK_FIRST.fullmatch(words) or _DAY_FIRST.fullmatch(words)
        assert found, words
        local = now.astimezone(UTC) if found["utc"] else now
        days, clock = _days(found["day"] or "today", local.date(), ahead=ahead), _clock(found["clock"] or "0:00")
        if found["clock"] == "midnight" and ahead:  # it ends today, but may start or end a day that is named
            ending = [day + timedelta(1) for day in days]
            days = sorted(days + ending) if found["day"] else ending
        moments = [moment for day in days for moment in _on_the_clock(datetime.combine(day, clock, local.tzinfo))]
    except (ValueError, OverflowError):
        raise Refusal(f'There is no such time as "{words}". Give one such as 17:00, 5pm or jan 31 9:00.') from None
    return [moment.astimezone(now.tzinfo) for moment in moments]


def _on_the_clock(moment: datetime) -> list[datetime]:
    """When clocks show this time: twice on the night when they go back, and never when they skip it."""
    if moment.astimezone(UTC).astimezone(moment.tzinfo).time() != moment.time():
        raise Refusal(f"Clocks in {moment.tzinfo} skip {moment:%H:%M} that night. Give another time.")
    again = moment.replace(fold=1)
    return [moment] if again.utcoffset() == moment.utcoffset() else [moment, again]


def _clock(words: str) -> time:
    if words in ("noon", "midnight"):
        return time(12 if words == "noon" else 0)
    hour, minute, *_ = [*map(int, re.findall("[0-9]+", words)), 0]
    if not words.endswith("m"):
        return time(hour, minute)
    if not 1 <= hour <= 12:
        raise ValueError(words)
    return time(hour % 12 + 12 * ("p" in words), minute)


def _days(words: str, today: date, *, ahead: bool) -> list[date]:
    if words in _NAMED_DAYS:
        return [today + timedelta(_NAMED_DAYS[words])]
    if re.fullmatch(_WEEKDAY, words):
        return _weekdays(words, today, ahead=ahead)
    if re.fullmatch(_ISO_DATE, words):
        return [date.fromisoformat(words)]
    if not (month := re.search(MONTH, words)):
        raise Refusal(f'"{words}" could have the day or the month first. Write it as jan 31, or as 2030-01-31.')
    number = _MONTHS.index(month[0][:3]) + 1
    day, *year = map(int, re.findall("[0-9]+", words))
    if year:
        return [date(year[0], number, day)]
    if not ahead:
        return [date(today.year - ((number, day) > (today.month, today.day)), number, day)]
    # The nearer year, so that a slip of a day is refused as past, and is not put off for a year.
    return [date(today.year + round((today.month - number) / 12), number, day)]


def _weekdays(words: str, today: date, *, ahead: bool) -> list[date]:
    """People differ on `next friday`, and on `friday` when it is one. So looking ahead, those give two days."""
    which, _, name = words.rpartition(" ")
    weekday = _WEEKDAYS.index(name[:3])
    to_come, gone = (weekday - today.weekday()) % 7, (today.weekday() - weekday) % 7
    if which == "last":
        return [today - timedelta(gone or 7)]
    if which == "next":
        return [today + timedelta(days) for days in sorted({to_come or 7, to_come + 7})]
    if not ahead:
        return [today - timedelta(gone)]
    return [today + timedelta(days) for days in ([to_come] if to_come or which else [0, 7])]
