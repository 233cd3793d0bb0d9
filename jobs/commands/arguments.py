"""A terminal's arguments as a line, with the quoting that the shell removed put back."""

import re
from collections.abc import Sequence

from onelane.jobs.commands.scanner import DASHES, in_quotes, quote
from onelane.jobs.commands.verbs import VERBS

_SWITCHES = ("--yes", "-y", "--reentrant")
_MESSAGE_OPTIONS = ("-m", "--message")


def from_arguments(argv: Sequence[str]) -> str:
    """The line that means what these arguments mean. One argument alone is a whole line."""
    arguments = list(argv)
    switches = []
    # Switches move to just after the verb, since at the end of the line they would be read as part of its prose.
    while len(arguments) > 1 and arguments[0] in _SWITCHES:
        switches.append(arguments.pop(0))
    while len(arguments) > 1 and arguments[-1] in _SWITCHES and arguments[-2] not in _MESSAGE_OPTIONS:
        switches.append(arguments.pop())
    if not arguments:
        return ""
    first, *rest = arguments
    verb = VERBS.get(first.lower())
    if verb and "prompt" in verb.takes:
        rest = _with_prompt(rest)
    elif verb and "message" in verb.takes:
        rest = _with_message(rest)
    elif verb:
        rest = [quote(argument) if "lock" in verb.takes else _word(argument) for argument in rest]
    joined = " ".join([first, *rest])
    return re.sub(r"[^\s:]+", lambda word: " ".join([word[0], *switches]), joined, count=1)


def _with_prompt(arguments: list[str]) -> list[str]:
    """In `ask site "…"` the quotes show where the prompt starts, and a colon is how a line says that."""
    *head, prompt = arguments or [""]
    subjects = [word for word in head if word not in _SWITCHES]
    was_quoted = _is_phrase(prompt) or prompt.startswith((":", *DASHES))
    # A colon may be there already, as in `ask site: "…"` or `ask "site: …"`.
    is_marked = re.match(r"[\w.-]*:" if subjects else r"[\w.-]+:", " ".join([*subjects, prompt]))
    if was_quoted and len(subjects) <= 1 and not is_marked and not any(map(_is_phrase, subjects)):
        return [" ".join(head) + ":", prompt]
    return arguments


def _with_message(arguments: list[str]) -> list[str]:
    words: list[str] = []
    for index, argument in enumerate(arguments):
        previous = words[-1] if words else ""
        if argument.startswith("--message="):
            words.append(in_quotes(argument.partition("=")[2]))
        elif previous in _MESSAGE_OPTIONS or (_is_phrase(argument) and previous.lower() != "for"):
            words.append(in_quotes(argument))
        elif ":" in argument:
            return words + arguments[index:]
        else:
            words.append(argument)
    return words


def _word(argument: str) -> str:
    if named := re.fullmatch(r"([\w-]+=)(.*)", argument, re.DOTALL):
        return named[1] + quote(named[2])
    return in_quotes(argument) if _is_phrase(argument) else argument


def _is_phrase(argument: str) -> bool:
    return argument.split() != [argument]
