"""Write a command as a line, a title or a button."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from onelane.jobs.commands import times
from onelane.jobs.commands.tokenize import in_quotes, quote
from onelane.jobs.commands.verbs import SWITCHES, VERBS
from onelane.jobs.model import Command, Line, Offer
from onelane.jobs.text import excerpt, short


def line(command: Command | Line) -> str:
    """The line that reads back as exactly this command, wherever it is typed."""
    if isinstance(command, str):
        return command
    words = _words(command, quote, link=command.link) + _times(command, str)
    if command.job is not None and "from job" in VERBS[command.verb].takes:
        words += ["from", str(command.job)]
    if command.limit is not None:
        words += ["--limit", str(command.limit)]
    if command.start is not None:
        words += ["--from", quote(command.start)]
    return _finish(words, command, command.text)


def title(command: Command) -> str:
    """A short name for a command, without its prose, time or options: `deploy site to staging at v1`."""
    is_id = re.fullmatch("[0-9a-f]{40,64}", command.ref or "")
    return " ".join(_words(replace(command, ref=short(is_id[0])) if is_id else command, excerpt))


def offer(command: Command) -> Offer:
    """A button that gives this command, which may still be incomplete."""
    words = [title(command), *_times(command, times.readable)]
    return Offer(_finish(words, command, excerpt(command.text or "")), command)


def _finish(words: list[str], command: Command, prose: str | None) -> str:
    switches = [f"--{name}" for name, field in SWITCHES.items() if getattr(command, field)]
    # Nothing after the colon is interpreted, so prose needs no escaping.
    return " ".join(words + switches) + (f": {prose}" if prose else "")


def _words(command: Command, show: Callable[[str], str], link: str | None = None) -> list[str]:
    verb = VERBS[command.verb]
    words, goes_back = [verb.name], "from job" in verb.takes
    if command.job is not None and not goes_back:
        words.append(str(command.job))
    if command.name is not None:
        words.append(show(command.name))
    elif command.project is not None:
        words.append(command.project)
    if command.pr is not None:
        words.append(link or f"pr {command.pr}")
    if command.source is not None:
        words.append(command.source)
    if command.target is not None:
        words += ["to"] * bool(verb.plan and not goes_back) + [" and ".join(command.targets)]
    if command.ref is not None:
        ref = in_quotes(command.ref) if times.fits("at", command.ref.lower()) else show(command.ref)
        words += [ref] if "commit" in verb.takes else ["at", ref]
    if command.seconds is not None:
        words += ["for", *_exactly(round(command.seconds))]
    return words + [f"{name}={show(value)}" for name, value in command.params.items()]


def _times(command: Command, show: Callable[[str], str]) -> list[str]:
    keywords = {command.when: times.keyword(command.when or ""), command.until: "until", command.since: "--since"}
    return [f"{keyword} {show(words)}" for words, keyword in keywords.items() if words]


def _exactly(seconds: int) -> list[str]:
    amounts = {"d": seconds // 86400, "h": seconds // 3600 % 24, "m": seconds // 60 % 60, "s": seconds % 60}
    return [f"{amount}{unit}" for unit, amount in amounts.items() if amount]
