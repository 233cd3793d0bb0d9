"""Write a command as a line, a title or a button."""

from collections.abc import Callable

from onelane.jobs.commands.tokenize import quote
from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.model import Command, Line, Offer
from onelane.jobs.text import excerpt


def line(command: Command | Line) -> str:
    """The line that reads back as exactly this command, wherever it is typed."""
    if isinstance(command, str):
        return command
    words = _words(command, quote)
    if command.job is not None and "from job" in VERBS[command.verb].takes:
        words += ["from", str(command.job)]
    if command.limit is not None:
        words += ["--limit", str(command.limit)]
    if command.start is not None:
        words += ["--from", quote(command.start)]
    return _finish(words, command, command.text)


def title(command: Command) -> str:
    """A short name for a command, without its prose or options: `deploy site to staging at v1`."""
    return " ".join(_words(command, excerpt))


def offer(command: Command) -> Offer:
    """A button that gives this command, which may still be incomplete."""
    return Offer(_finish([title(command)], command, excerpt(command.text or "")), command)


def _finish(words: list[str], command: Command, prose: str | None) -> str:
    switches = ["--yes"] * command.yes + ["--reentrant"] * command.reentrant
    # Nothing after the colon is interpreted, so prose needs no escaping.
    return " ".join(words + switches) + (f": {prose}" if prose else "")


def _words(command: Command, show: Callable[[str], str]) -> list[str]:
    words, goes_back = [command.verb], "from job" in VERBS[command.verb].takes
    if command.job is not None and not goes_back:
        words.append(str(command.job))
    if command.name is not None:
        words.append(show(command.name))
    elif command.project is not None:
        words.append(command.project)
    if command.target is not None:
        words += [command.target] if goes_back else ["to", command.target]
    if command.ref is not None:
        words += ["at", show(command.ref)]
    if command.seconds is not None:
        words += ["for", *_exactly(round(command.seconds))]
    return words + [f"{name}={show(value)}" for name, value in command.params.items()]


def _exactly(seconds: int) -> list[str]:
    amounts = {"d": seconds // 86400, "h": seconds // 3600 % 24, "m": seconds // 60 % 60, "s": seconds % 60}
    return [f"{amount}{unit}" for unit, amount in amounts.items() if amount]
