"""Read a line as a command. Whatever is in doubt runs nothing, and is offered back in its nearest sure form."""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import islice
from math import ceil
from typing import Any

from msgspec.structs import replace

from onelane.jobs.commands.format import line, offer
from onelane.jobs.commands.resolve import resolve
from onelane.jobs.commands.suggest import is_greeting, looks_like_ref, rearranged, with_message
from onelane.jobs.commands.tokenize import DASHES, Parts, Scanner, Word, split_parts, split_verb
from onelane.jobs.commands.verbs import SYNONYMS, TERMINAL_ONLY, VERBS
from onelane.jobs.config.schema import Config
from onelane.jobs.config.values import RESERVED, is_name, is_ref
from onelane.jobs.model import Command, Offer, Refusal, unique
from onelane.jobs.text import excerpt, find, nearest, seconds

_LONGEST = 40_000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_HELP = Command("help")
_WORDS_IN_A_TIME = 10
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
    command = _read(verb, rest, config, here)
    _check_length(line(command))  # or a job could run that can never be retried
    return command


def _check_length(text: str) -> None:
    if len(text) > _LONGEST:
        raise Refusal(f"That is over the limit of {_LONGEST:,} characters in a command. Shorten it.")


def _read(verb: str, text: str, config: Config, here: str | None) -> Command:
    if "prompt" in VERBS[verb].takes:
        return resolve(_with_prompt(verb, text, config, here), config, here)
    parts = split_parts(verb, text)
    words = deque(parts.words)
    command, guess = _take_arguments(verb, words, config)
    command, others = _with_options(command, parts, config)
    if words or others or guess:
        stray = text[words[0].start :].strip() if words else others[0] if others else guess
        whole = None if others else rearranged(command, [word.text for word in words], config)
        if not whole and not others and not words[0].quoted:
            whole = with_message(command, stray, config)
        meant = whole or (command if VERBS[verb].reads else None)  # only one that changes nothing may lose some words
        raise Refusal(
            f'"{excerpt(stray)}" does not fit, so nothing was done. Write `{VERBS[verb].usage}`.',
            *(_offers(lambda: resolve(meant, config, here)) if meant else ()),
        )
    command = resolve(command, config, here)
    if parts.question and not VERBS[verb].reads:
        raise Refusal("That reads as a question, so nothing was done. Did you mean to do it?", offer(command))
    return command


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


def _take_arguments(verb: str, words: deque[Word], config: Config) -> tuple[Command, str]:
    """Take the words that fit. Return their command, and any length of time that it took without a `for`."""
    takes = VERBS[verb].takes
    fields: dict[str, Any] = {}
    guess = ""
    if "job" in takes and (words or not VERBS[verb].optional):
        fields["job"] = _job_number(verb, words.popleft().text if words else "")
    opens_with_time = "duration" in takes and _leading_time(words) and not find(words[0].text, config.projects)
    kind = _kind_of_next(words, config) if "project" in takes and not opens_with_time else None
    if kind and (kind != "target" or "target" not in takes):
        fields["project"] = words.popleft().text
    if {"task", "schedule", "lock"} & set(takes) and words and ("lock" in takes or "=" not in words[0].text):
        fields["name"] = words.popleft().text
    if "target" in takes and (_skip_keyword("to", words, before=_could_be_name) or _kind_of_next(words, config)):
        fields["target"] = words.popleft().text
    if "from job" in takes and _skip_keyword("from", words, before=lambda word: word.removeprefix("#").isdecimal()):
        fields["job"] = _job_number(verb, words.popleft().text)
    if {"ref", "pin"} & set(takes) and _skip_keyword("at", words, before=_is_pin if "pin" in takes else bool):
        fields["ref"] = _ref(words.popleft().text)
    if "duration" in takes and ((marked := _skip_keyword("for", words)) or _leading_time(words)):
        written = " ".join(words.popleft().text for _ in range(_leading_time(words) or len(words)))
        fields["seconds"] = _seconds(written)
        guess = "" if marked else written
    if "params" in takes:
        fields["params"] = _params(words)
    return Command(verb, **fields), guess


def _with_options(command: Command, parts: Parts, config: Config) -> tuple[Command, list[str]]:
    """Add the message and the options that the verb takes. Return the command, and those that it does not take."""
    verb, strays = VERBS[command.verb], []
    if "message" in verb.takes:
        command = replace(command, text=parts.prose)
    elif parts.prose:
        strays.append(parts.prose)
    for option, value in parts.options.items():
        if option not in verb.all_options or (value and option in ("yes", "reentrant")):
            strays.append(f"--{option}={value}" if value else f"--{option}")
        elif option == "limit":
            command = replace(command, limit=_limit(value))
        elif option == "from":
            command = replace(command, start=_start(value, config))
        else:
            command = replace(command, **{option: True})
    return command, strays


def _job_number(verb: str, word: str) -> int:
    if number := re.fullmatch(r"#?([0-9]{1,15})", word):
        return int(number[1])
    fault = f'"{excerpt(word)}" is not a job\'s number.' if word else "Which job?"
    where = "changes" if VERBS[verb].on_a_change else "history"
    raise Refusal(f"{fault} Write `{VERBS[verb].usage}`, with the number on its card for N.", offer(Command(where)))


def _kind_of_next(words: deque[Word], config: Config) -> str | None:
    """Whether the next word is meant as a "project", as a "target", or as some "name" that does not exist."""
    if not words or not _could_be_name(words[0].text):
        return None
    kinds = dict.fromkeys(config.target_names(), "target") | dict.fromkeys(config.projects, "project")
    if meant := find(words[0].text, kinds) or nearest(words[0].text, kinds):
        return kinds[meant]
    if looks_like_ref(words[0].text):
        return None
    # Unknown words in a row are a sentence, not a project and a target.
    return "name" if len(words) == 1 or find(words[1].text, RESERVED) else None


def _could_be_name(word: str) -> bool:
    return is_name(word) and not find(word, RESERVED)


def _is_pin(word: str) -> bool:
    """Whether a word can name the freeze or question that a button is for. In `unfreeze at 5pm` it is a time."""
    return bool(re.fullmatch(r"[0-9a-f]{7,}|.*-[0-9a-f]{8}", word))


def _skip_keyword(keyword: str, words: deque[Word], *, before: Callable[[str], bool] = bool) -> bool:
    """Skip a keyword, if the right kind of word follows it."""
    found = len(words) > 1 and words[0].text.lower() == keyword and before(words[1].text)
    if found:
        words.popleft()
    return found


def _params(words: deque[Word]) -> dict[str, str]:
    params: dict[str, str] = {}
    while words and re.match(r"\w+=", words[0].text):
        name, _, value = words.popleft().text.partition("=")
        if name.casefold() in params:
            raise Refusal(f'"{excerpt(name)}" is given twice. Give it once.')
        params[name.casefold()] = value
    return params


def _ref(word: str) -> str:
    if not is_ref(word):
        raise Refusal(f'"{excerpt(word)}" is not a branch, tag or commit. Give one such as main, v1.2 or 3f2a9c1.')
    return word


def _leading_time(words: deque[Word]) -> int:
    """How many of the first words make a length of time."""
    texts = [word.text for word in islice(words, _WORDS_IN_A_TIME)]
    for count in range(len(texts), 0, -1):
        with suppress(ValueError):
            if seconds(excerpt(" ".join(texts[:count]))):
                return count
    return 0


def _seconds(written: str) -> float:
    try:
        length = seconds(excerpt(written))
    except ValueError as error:
        raise Refusal(f"{error} A reason goes after a colon: `freeze for 2h: demo`.") from None
    if not length:
        raise Refusal("That freeze would end at once. Give a longer time, or none to freeze until `unfreeze`.")
    return float(ceil(round(length, 6)))


def _limit(written: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", written) or not int(written):
        raise Refusal(f'--limit takes a number from 1 up, not "{excerpt(written)}". Try `history --limit 20`.')
    return int(written)


def _start(written: str, config: Config) -> str:
    """An ISO time with its offset, which is the configured zone's unless one was given."""
    try:
        start = datetime.fromisoformat(written.upper())
    except ValueError:
        raise Refusal(f'--from takes a time such as 2030-01-31T09:00, not "{excerpt(written)}".') from None
    if not 1970 <= start.year < 9000:
        raise Refusal(f"--from takes a year from 1970 to 8999, not {start.year}.")
    return start.replace(tzinfo=start.tzinfo or config.timezone).isoformat()


def _with_prompt(verb: str, text: str, config: Config, here: str | None) -> Command:
    """Read what follows a verb that takes a prompt. The project is None if the line names none."""
    whole, marked = _with_prose(Command(verb), text)
    opening = _OPENING.match(whole.text or "")
    if "job" in VERBS[verb].takes:  # after a colon, a number is prose
        command = replace(whole, job=_job_number(verb, "")) if marked else _revision(whole, opening)
    else:
        command = _request(whole, opening, config, here) if opening and not marked else whole
    if not command.text:
        raise Refusal(f"What should the agent do? Write `{VERBS[verb].usage}`, with your request for TEXT.")
    return command


def _revision(whole: Command, opening: re.Match[str] | None) -> Command:
    if not opening or opening["rest"] is None:
        return replace(whole, job=_job_number(whole.verb, whole.text or ""))
    return replace(_with_prose(whole, opening["rest"])[0], job=_job_number(whole.verb, opening["word"]))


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
