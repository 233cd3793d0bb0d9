"""`ask` and `revise`, whose prose may follow the last word with nothing to mark where it starts."""

import re

from msgspec.structs import replace

from onelane.jobs.commands.grammar import job_number
from onelane.jobs.commands.scanner import DASHES, Scanner
from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.commands.writing import offer
from onelane.jobs.config.names import excerpt, find, nearest
from onelane.jobs.config.settings import Config
from onelane.jobs.model.command import Command, Refusal

_SWITCH = re.compile(rf"[{DASHES}]{{1,2}}(yes|y|reentrant)(?![^\s:])", re.IGNORECASE)
# A name or a number that opens the text. It stays in the prose if it is part of a longer word, as in "site's".
_OPENING = re.compile(r"[`*]?(?P<word>#?\w(?:[\w.-]*[\w-])?)(?P<end>[`*]?[,.!?]?(?![^\s:]))?")


def draft_prompt(verb: str, text: str, config: Config, here: str | None) -> Command:
    """The command that `text` completes. Its project is None if the line names none."""
    whole, marked = _with_prose(Command(verb=verb), text)
    prose = whole.text or ""
    opening = None if marked else _OPENING.match(prose)
    stands_alone = opening and opening["end"] is not None
    named, marked = _with_prose(whole, prose[opening.end() :]) if opening and stands_alone else (whole, False)
    first = opening["word"] if opening else ""
    project = find(first, config.projects)

    if verb == "revise":
        command = replace(named, job=job_number(verb, first if stands_alone else ""))
    elif project and stands_alone and (marked or here in (None, project) or not named.text):
        command = replace(named, project=project)
    elif (meant := project or nearest(first, config.projects)) and meant != here and named.text:
        as_prose = [replace(whole, project=name) for name in ([here] if here else config.projects)]
        raise Refusal(
            f'Does "{excerpt(first)}" mean the project {meant}, or is it part of your request?',
            *dict.fromkeys(map(offer, [replace(named, project=meant), *as_prose])),
        )
    else:
        command = whole
    if not command.text:
        raise Refusal(f"What should the agent do? Write `{VERBS[verb].usage}`, with your request for TEXT.")
    return command


def _with_prose(command: Command, text: str) -> tuple[Command, bool]:
    """Add the switches that open a text and the prose after them, and tell whether a colon marked its start."""
    scanner = Scanner(text)
    while scanner.more() and (switch := scanner.take(_SWITCH)):
        command = replace(command, reentrant=True) if switch[1].lower() == "reentrant" else replace(command, yes=True)
    marked = scanner.colon()
    return replace(command, text=scanner.rest().strip()), marked
