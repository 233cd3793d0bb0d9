"""Cron expressions, with exactly crontab's meaning."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice

from cronsim import CronSim, CronSimError

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = {
    "minute": "0-59",
    "hour": "0-23",
    "day of the month": "1-31",
    "month": "1-12 or jan-dec",
    "day of the week": "0-7 or sun-sat",
}
# The calendar repeats every 28 years and cronsim searches 50, so any start tells whether an expression ever fires.
_ANY_TIME = datetime(2001, 1, 1, tzinfo=UTC)


def validate(expression: str, never: str = "run") -> None:
    """Raise ValueError, naming the value and the remedy, unless the expression is crontab's and can fire."""
    fields = _expand(expression).split()
    # cronsim would read a sixth field as seconds, where crontab reads it as the command.
    if len(fields) != len(_FIELDS):
        raise ValueError(
            f'"{expression}" is not a cron expression. Give five fields ({", ".join(_FIELDS)}), '
            f'such as "0 3 * * 1-5", or one of {", ".join(_MACROS)}.'
        )
    for place, (name, allowed) in enumerate(_FIELDS.items()):
        if not _fires(" ".join(field if index == place else "*" for index, field in enumerate(fields))):
            raise ValueError(f'"{expression}" has "{fields[place]}" as its {name}. Use * or {allowed}, low to high.')
    if not _fires(" ".join(fields)):
        raise ValueError(f'"{expression}" would never {never}, because no such date exists. Change its day or month.')


def times_after(expression: str, after: datetime) -> Iterator[datetime]:
    """The times at which a valid expression fires, in the zone of `after` and strictly later than it."""
    latest = after.timestamp()
    for time in CronSim(_expand(expression), after):
        # Asked during the second pass of a repeated hour, cronsim answers with times from the first.
        if time.timestamp() > latest:
            latest = time.timestamp()
            yield time


def matches(expression: str, moment: datetime) -> bool:
    """Whether a valid expression names the minute that the clock shows at this moment."""
    minute = moment.replace(second=0, microsecond=0, tzinfo=None)
    return next(CronSim(_expand(expression), minute - timedelta(seconds=1)), None) == minute


def next_match(expression: str, after: datetime) -> datetime | None:
    """The next minute that it names. One that the clock skips in spring still fires, but does not count."""
    return next((time for time in islice(times_after(expression, after), 100) if matches(expression, time)), None)


def explain(expression: str) -> str:
    """A valid expression in English: `At 03:00 on Monday through Friday`."""
    return CronSim(_expand(expression), _ANY_TIME).explain()


def _expand(expression: str) -> str:
    return _MACROS.get(expression.strip().lower(), expression)


def _fires(expression: str) -> bool:
    try:
        return next(CronSim(expression, _ANY_TIME), None) is not None
    except CronSimError:
        return False
