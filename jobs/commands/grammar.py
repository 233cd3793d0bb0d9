"""Give each word of a line its place in a command. Names stay as they were typed, for `resolve.py` to look up."""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import islice
from math import ceil
from typing import Any, NamedTuple

from onelane.jobs.commands.suggest import looks_like_ref, target_names
from onelane.jobs.commands.tokenize import Parts, Word
from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.config.names import RESERVED, find, is_name, is_ref, nearest
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.text import excerpt, seconds

_WORDS_IN_A_TIME = 10


class Draft(NamedTuple):
    command: Command
    words: list[Word]  # those that found no place in it
    others: list[str]  # the prose and options that found none
    guess: str  # a length of time that it took, although `for` was missing


def draft(verb: str, parts: Parts, config: Config) -> Draft:
    words = deque(parts.words)
    takes = VERBS[verb].takes
    fields: dict[str, Any] = {}
    strays, guess = [], ""
    if "job" in takes and (words or not VERBS[verb].optional):
        fields["job"] = job_number(verb, words.popleft().text if words else "")
    opens_with_time = "duration" in takes and _leading_time(words) and not find(words[0].text, config.projects)
    kind = _kind_of_next(words, config) if "project" in takes and not opens_with_time else None
    if kind and (kind != "target" or "target" not in takes):
        fields["project"] = words.popleft().text
    if {"task", "schedule", "lock"} & set(takes) and words and ("lock" in takes or "=" not in words[0].text):
        fields["name"] = words.popleft().text
    if "target" in takes and (_skip_keyword("to", words, before=_could_be_name) or _kind_of_next(words, config)):
        fields["target"] = words.popleft().text
    if "from job" in takes and _skip_keyword("from", words, before=lambda word: word.removeprefix("#").isdecimal()):
        fields["job"] = job_number(verb, words.popleft().text)
    if ("ref" in takes and _skip_keyword("at", words)) or (
        "pin" in takes and _skip_keyword("at", words, before=_is_pin)
    ):
        fields["ref"] = _ref(words.popleft().text)
    if "duration" in takes and ((marked := _skip_keyword("for", words)) or _leading_time(words)):
        written = " ".join(words.popleft().text for _ in range(_leading_time(words) or len(words)))
        fields["seconds"] = _seconds(written)
        guess = "" if marked else written
    if "params" in takes:
        fields["params"] = _params(words)

    if "message" in takes:
        fields["text"] = parts.prose
    elif parts.prose:
        strays.append(parts.prose)
    for option, value in parts.options.items():
        if option not in VERBS[verb].all_options or (value and option in ("yes", "reentrant")):
            strays.append(f"--{option}={value}" if value else f"--{option}")
        elif option == "limit":
            fields["limit"] = _limit(value)
        elif option == "from":
            fields["start"] = _start(value, config)
        else:
            fields[option] = True
    return Draft(Command(verb, **fields), list(words), strays, guess)


def job_number(verb: str, word: str) -> int:
    if number := re.fullmatch(r"#?([0-9]{1,15})", word):
        return int(number[1])
    fault = f'"{excerpt(word)}" is not a job\'s number.' if word else "Which job?"
    where = "changes" if VERBS[verb].on_a_change else "history"
    raise Refusal(
        f"{fault} Write `{VERBS[verb].usage}`, with the number on its card for N.", Offer(where, Command(where))
    )


def _kind_of_next(words: deque[Word], config: Config) -> str | None:
    """Whether the next word is meant as a "project", as a "target", or as some "name" that does not exist."""
    if not words or not _could_be_name(words[0].text):
        return None
    kinds = dict.fromkeys(target_names(config), "target") | dict.fromkeys(config.projects, "project")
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
