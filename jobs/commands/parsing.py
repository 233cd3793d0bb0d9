"""Read a line as a command. Whatever is in doubt runs nothing, and is offered back in its nearest sure form."""

import re
from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from onelane.jobs.commands.arguments import job_number, take_arguments, with_options
from onelane.jobs.commands.format import line, offer
from onelane.jobs.commands.resolve import resolve
from onelane.jobs.commands.suggest import is_greeting, mentions_time, rearranged, verb_meant, with_message
from onelane.jobs.commands.tokenize import DASHES, Scanner, split_parts, split_verb
from onelane.jobs.commands.verbs import SYNONYMS, TERMINAL_ONLY, VERBS
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Command, Offer, Refusal, unique
from onelane.jobs.text import excerpt, find, listed, nearest

_LONGEST = 40_000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_HELP = Command("help")
_SWITCH = re.compile(rf"[{DASHES}]{{1,2}}(yes|y|reentrant)(?![^\s:])", re.IGNORECASE)
# A name or a number that opens the text. There is no `rest` if it is only part of a word, as in "site's".
_OPENING = re.compile(r"[`*]?(?P<word>#?\w(?:[\w.-]*[\w-])?)(?:[`*]?[,.!?]?(?![^\s:])(?P<rest>.*))?", re.DOTALL)


class NotACommand(Refusal):
    """The first word is no verb, so the text may be meant for an agent."""


def parse(text: str, config: Config, here: str | None = None) -> Command:
    """Read a line, or raise Refusal. `here` is the project that the channel, folder or task names."""
    _check_length(text)
    if _UNSTORABLE.search(text):
        raise Refusal("That has a NUL or a broken character in it. Type it again as plain text.")
    if len(config.projects) == 1:
        (here,) = config.projects
    here = find(here or "", config.projects)
    verb, rest = split_verb(text)
    if verb in ("", "--help", "-h") and not rest.strip().strip(".!?"):
        return _HELP
    if verb not in VERBS:
        raise _not_a_command(verb, rest, config, here)
    try:
        command = _read(verb, rest, config, here)
    except Refusal as refusal:
        if verb not in SYNONYMS:
            raise
        # `revert production` is meant as a rollback.
        others = _offers(lambda: _read(SYNONYMS[verb], rest, config, here))
        raise Refusal(str(refusal), *refusal.offers, *others) from None
    _check_length(line(command))  # or a job could run that can never be retried
    return command


def _check_length(text: str) -> None:
    if len(text) > _LONGEST:
        raise Refusal(f"That is over the limit of {_LONGEST:,} characters in a command. Shorten it.")


def _read(verb: str, text: str, config: Config, here: str | None) -> Command:
    if VERBS[verb].prompts:
        return resolve(_with_prompt(verb, text, config, here), config, here)
    parts = split_parts(verb, text)
    if not parts.options.keys().isdisjoint(("help", "h")):
        return Command("help", name=verb)
    words = deque(parts.words)
    command, guess = take_arguments(VERBS[verb], words, config)
    command, others = with_options(command, parts, config)
    if command.source and "source" not in VERBS[verb].takes:
        fault, readings = _not_a_branch(command, command.source, config)
        kept = [] if words or others else readings
        raise Refusal(fault, *(each for meant in kept for each in _offers(partial(resolve, meant, config, here))))
    if words or others or guess:
        stray = text[words[0].start :].strip() if words else others[0] if others else guess
        whole = None if others else rearranged(command, [word.text for word in words], config)
        if not whole and not others and not words[0].quoted and not command.until:
            whole = with_message(command, stray, config)
        meant = whole or (command if VERBS[verb].reads else None)  # only one that changes nothing may lose some words
        raise Refusal(
            f'"{excerpt(stray)}" does not fit, so nothing was done. Write `{VERBS[verb].usage}`.'
            + (_about_times(verb) if command.when or mentions_time(excerpt(stray)) else ""),
            *(_offers(lambda: resolve(meant, config, here)) if meant else ()),
        )
    command = resolve(command, config, here)
    if parts.question and not VERBS[verb].reads:
        raise Refusal("That reads as a question, so nothing was done. Did you mean to do it?", offer(command))
    return command


def _not_a_branch(command: Command, word: str, config: Config) -> tuple[str, list[Command]]:
    """Why a word in a branch's place runs nothing, and its readings. It names a target, or looks like some name."""
    targets, plain = config.target_names(), replace(command, source=None)
    meant = find(word, targets) or nearest(word, [*config.projects, *targets]) or word
    if meant in targets:
        kind, readings = "target", [] if command.pr else [replace(command, verb="promote", source=meant)]
    else:
        kind, readings = "project", [replace(plain, project=meant)]
    if find(word, targets):
        remedy = f"To deploy what it has, promote it. For a branch of that name, write `at {word}`."
        return f"{word} is a target, so nothing was done. {remedy}", readings
    readings += [] if command.ref or command.pr else [replace(plain, ref=word)]
    return f'"{excerpt(word)}" could be a branch or the {kind} {meant}, so nothing was done.', readings


def _about_times(name: str) -> str:
    verb = VERBS[name]
    if "time" in verb.takes:
        return " A time goes like `at 17:00`, `in 2 hours` or `on friday 9:00`, in your own zone or with UTC after it."
    timed = [f"`{other.name}`" for other in VERBS.values() if "time" in other.takes]
    return f" Only {listed(timed)} can wait for a time." if verb.plan else ""


def _not_a_command(word: str, rest: str, config: Config, here: str | None) -> NotACommand:
    before_name, _, after_name = rest.partition("@onelane")
    mentioned, second = split_verb(after_name.lstrip(",:")), split_verb(rest)
    if mentioned[0] in VERBS:
        verb, rest = mentioned if is_greeting(word + before_name, config) else ("", rest)
        remedy = "Start with my name, and put the command after it."
    elif task := find(word, config.tasks):
        verb, rest, remedy = "run", f" {task}{rest}", f"Did you mean `run {task}`?"
    elif word in TERMINAL_ONLY:
        return NotACommand(f"`{word}` works only in a terminal, as `onelane {word}`.", offer(_HELP))
    else:
        if (phrase := f"{word} {second[0]}") in SYNONYMS:
            word, rest = phrase, second[1]
        verb = verb_meant(word)
        remedy = f"Did you mean `{verb}`?" if verb else "Say `help` to see what I can do."
    offers = _offers(lambda: _read(verb, rest, config, here)) if verb else ()
    return NotACommand(f'"{excerpt(word or rest)}" is not a command. {remedy}', *(offers or [offer(_HELP)]))


def _offers(attempt: Callable[[], Command]) -> tuple[Offer, ...]:
    """The command that a corrected line gives, or the choices that it still leaves."""
    try:
        return (offer(attempt()),)
    except Refusal as refusal:
        return refusal.offers


def _with_prompt(verb: str, text: str, config: Config, here: str | None) -> Command:
    """Read what follows a verb that takes a prompt. The project is None if the line names none."""
    whole, marked = _with_prose(Command(verb), text)
    opening = _OPENING.match(whole.text or "")
    if "job" in VERBS[verb].takes:  # after a colon, a number is prose
        command = replace(whole, job=job_number(verb, "")) if marked else _revision(whole, opening)
    else:
        command = _request(whole, opening, config, here) if opening and not marked else whole
    if not command.text:
        raise Refusal(f"What should the agent do? Write `{VERBS[verb].usage}`, with your request for TEXT.")
    return command


def _revision(whole: Command, opening: re.Match[str] | None) -> Command:
    if not opening or opening["rest"] is None:
        return replace(whole, job=job_number(whole.verb, whole.text or ""))
    return replace(_with_prose(whole, opening["rest"])[0], job=job_number(whole.verb, opening["word"]))


def _request(whole: Command, opening: re.Match[str], config: Config, here: str | None) -> Command:
    """Take the opening word as the project or as prose, and ask when the two readings lead to different projects."""
    word, rest = opening.groups()
    named, marked = (whole, False) if rest is None else _with_prose(whole, rest)
    project = find(word, config.projects)
    if project and rest is not None and (marked or here in (None, project) or not named.text):
        return replace(named, project=project)
    meant = project or nearest(word, config.projects)
    if meant in (None, here) or not named.text:
        return whole
    as_prose = [replace(whole, project=name) for name in ([here] if here else config.projects)]
    raise Refusal(
        f'Is this for the project {meant}, or is "{excerpt(word)}" only part of your request?',
        *unique([offer(each) for each in (replace(named, project=meant), *as_prose)]),
    )


def _with_prose(command: Command, text: str) -> tuple[Command, bool]:
    """Add the switches that open a text and the prose after them, and tell whether a colon marked its start."""
    scanner = Scanner(text)
    while scanner.more() and (switch := scanner.take(_SWITCH)):
        command = replace(command, reentrant=True) if switch[1].lower() == "reentrant" else replace(command, yes=True)
    marked = scanner.colon()
    return replace(command, text=scanner.rest().strip()), marked
