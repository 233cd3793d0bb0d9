"""Read a line as a command. Whatever is in doubt runs nothing, and is offered back in its nearest sure form."""

import re
from collections.abc import Callable

from onelane.jobs.commands.format import line, offer
from onelane.jobs.commands.grammar import Draft, draft
from onelane.jobs.commands.prompts import draft_prompt
from onelane.jobs.commands.resolve import resolve
from onelane.jobs.commands.suggest import is_greeting, rearranged, with_message
from onelane.jobs.commands.tokenize import split_parts, split_verb
from onelane.jobs.commands.verbs import SYNONYMS, TERMINAL_ONLY, VERBS
from onelane.jobs.config.names import find, nearest
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.text import excerpt

_LONGEST = 40_000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_HELP = Command("help")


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
    command = _read(verb, rest, config, here)
    _check_length(line(command))  # or a job could run that can never be retried
    return command


def _check_length(text: str) -> None:
    if len(text) > _LONGEST:
        raise Refusal(f"That is over the limit of {_LONGEST:,} characters in a command. Shorten it.")


def _read(verb: str, text: str, config: Config, here: str | None) -> Command:
    if "prompt" in VERBS[verb].takes:
        return resolve(draft_prompt(verb, text, config, here), config, here)
    parts = split_parts(verb, text)
    command, words, others, guess = drafted = draft(verb, parts, config)
    if words or others or guess:
        stray = text[words[0].start :].strip() if words else others[0] if others else guess
        meant = _suggestion(drafted, stray, config)
        raise Refusal(
            f'"{excerpt(stray)}" does not fit, so nothing was done. Write `{VERBS[verb].usage}`.',
            *(_offers(lambda: resolve(meant, config, here)) if meant else ()),
        )
    command = resolve(command, config, here)
    if parts.question and not VERBS[verb].reads:
        raise Refusal("That reads as a question, so nothing was done. Did you mean to do it?", offer(command))
    return command


def _suggestion(drafted: Draft, stray: str, config: Config) -> Command | None:
    """What to offer for a line with stray words. Only a command that changes nothing may do without some."""
    command, words, others, _ = drafted
    whole = None if others else rearranged(command, [word.text for word in words], config)
    if not whole and not others and not words[0].quoted:
        whole = with_message(command, stray, config)
    return whole or (command if VERBS[command.verb].reads else None)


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
        verb = _verb_meant(word)
        remedy = f"Did you mean `{verb}`?" if verb else "Say `help` to see what I can do."
    offers = _offers(lambda: _read(verb, rest, config, here)) if verb else ()
    return NotACommand(f'"{excerpt(word or rest)}" is not a command. {remedy}', *(offers or [offer(_HELP)]))


def _verb_meant(word: str) -> str:
    """Empty if there is none. `undeploy` is spelled much like `deploy`, and means its opposite."""
    verb = SYNONYMS.get(word) or nearest(word, VERBS) or ""
    return "" if word.startswith("un") and word not in SYNONYMS and not verb.startswith("un") else verb


def _offers(attempt: Callable[[], Command]) -> tuple[Offer, ...]:
    """The command that a corrected line gives, or the choices that it still leaves."""
    try:
        return (offer(attempt()),)
    except Refusal as refusal:
        return refusal.offers
