"""`ask` and `revise`, whose prose follows the last word with nothing to mark where it starts."""

import re

from msgspec.structs import replace

from onelane.jobs.commands.grammar import job_number
from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.commands.words import Scanner
from onelane.jobs.commands.writing import offer
from onelane.jobs.config.names import excerpt, find, nearest
from onelane.jobs.config.settings import Config
from onelane.jobs.model.command import Command, Refusal

_SWITCH = re.compile(r"(?:--?|[–—])(yes|y|reentrant)(?![^\s:])", re.IGNORECASE)
_SUBJECT = re.compile(r"[`*]?(#?\w(?:[\w.-]*[\w-])?)[`*]?[,.!?]?(?![^\s:])")
_COLON = re.compile(r":(?![\w+-]+:|//)")


def draft_prompt(verb: str, text: str, config: Config, here: str | None) -> Command:
    """The command that `text` completes. Its project is None if the line names none."""
    scanner = Scanner(text)
    whole, marked = _switches(scanner, Command(verb=verb))
    whole = replace(whole, text=scanner.rest().strip())

    scanner = Scanner(whole.text or "")
    subject = None if marked else scanner.take(_SUBJECT)
    first = subject[1] if subject else ""
    named, marked = _switches(scanner, whole)
    named = replace(named, text=scanner.rest().strip())

    if verb == "revise":
        command = replace(named, job=job_number(verb, first))
    else:
        command = _choose(first, marked, named, whole, config, here)
    if not command.text:
        raise Refusal(f"What should the agent do? Write `{VERBS[verb].usage}`, with your request for TEXT.")
    return command


def _switches(scanner: Scanner, command: Command) -> tuple[Command, bool]:
    """Pass any switches, and tell whether a colon followed them."""
    while scanner.more() and (switch := scanner.take(_SWITCH)):
        command = replace(command, reentrant=True) if switch[1].lower() == "reentrant" else replace(command, yes=True)
    return command, bool(scanner.take(_COLON))


def _choose(first: str, marked: bool, named: Command, whole: Command, config: Config, here: str | None) -> Command:
    """Decide whether the first word is the project (`named`) or starts the prose (`whole`), or ask."""
    exact = find(first, config.projects)
    if exact and (marked or here in (None, exact) or not named.text):
        return replace(named, project=exact)
    meant = exact or nearest(first, config.projects)
    if not meant or len(config.projects) == 1 or not named.text:
        return whole
    as_prose = [replace(whole, project=name) for name in ([here] if here else config.projects)]
    raise Refusal(
        f'Does "{excerpt(first)}" mean the project {meant}, or is it part of your request?',
        *map(offer, [replace(named, project=meant), *as_prose]),
    )
