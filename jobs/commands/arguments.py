"""Put a line's words and options in the places that its verb has for them. Names are looked up afterwards."""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import islice, takewhile
from math import ceil
from typing import Any

from msgspec.structs import replace

from onelane.jobs.commands import times
from onelane.jobs.commands.format import offer
from onelane.jobs.commands.suggest import could_be_branch, looks_like_ref
from onelane.jobs.commands.tokenize import Parts, Word
from onelane.jobs.commands.verbs import SWITCHES, VERBS, Verb
from onelane.jobs.config.schema import Config
from onelane.jobs.config.values import RESERVED, is_name, is_ref
from onelane.jobs.model import Command, Refusal
from onelane.jobs.text import excerpt, find, nearest, seconds

Fields = dict[str, Any]  # of a command

_MOST_SEARCHED = 100  # words, for a time or a pull request
_COMMIT_ID = re.compile(r"[0-9a-fA-F]{7,64}")
_PULL_REQUEST = re.compile(r"(?:pr|mr|pull request)(?: [#!]?|#)(?P<number>[1-9][0-9]{0,8})", re.IGNORECASE)
_LINK = re.compile(r"(?P<link>https?://[!-~]+?/(?:pulls?|merge_requests)/(?P<number>[1-9][0-9]{0,8}))(?:[/?#]\S*)?")


def take_arguments(verb: Verb, words: deque[Word], config: Config) -> tuple[Command, str]:
    """Take the words that fit. Return their command, and any time that it took without its keyword."""
    takes = verb.takes
    fields, guess = _take_time(verb, words)
    if "pr" in takes:
        fields |= _take_pull_request(words)
    if "job" in takes and (words or not verb.optional):
        fields["job"] = job_number(verb.name, words.popleft().text if words else "")
    if "verb" in takes and words and _could_be_name(words[0].text):
        fields["name"] = words.popleft().text.lower()
    if (
        "commit" in takes
        and words
        and _COMMIT_ID.fullmatch(words[-1].text)
        and not find(words[-1].text, config.projects)
    ):
        fields["ref"] = words.pop().text.lower()
    if "project" in takes and _names_project(verb, words, config):
        fields["project"] = words.popleft().text
    if {"task", "schedule", "lock"} & set(takes) and words and ("lock" in takes or "=" not in words[0].text):
        fields["name"] = words.popleft().text
    if "target" in takes:
        fields |= _take_from(verb, words, config) or _take_source(verb, words, config, "project" in fields)
        fields |= _take_targets(verb, words, config)
        fields |= {} if "source" in fields else _take_from(verb, words, config)
    if "from job" in takes and _skip_keyword("from", words, before=lambda word: word.removeprefix("#").isdecimal()):
        fields["job"] = job_number(verb.name, words.popleft().text)
    takes_ref = {"ref", "pin"} & set(takes) and "ref" not in fields
    if takes_ref and _skip_keyword("at", words, before=_is_pin if "pin" in takes or "pr" in fields else bool):
        fields["ref"] = _ref(words.popleft().text)
    takes_length = "duration" in takes and "until" not in fields
    if takes_length and ((marked := _skip_keyword("for", words)) or _leading_time(words)):
        written = " ".join(words.popleft().text for _ in range(_leading_time(words) or len(words)))
        fields["seconds"] = _seconds(written)
        guess = "" if marked else written
    if "params" in takes:
        fields["params"] = _params(words)
    return Command(verb.name, **fields), guess


def _take_time(verb: Verb, words: deque[Word]) -> tuple[Fields, str]:
    """Take a time, wherever it stands. Return its field, and its words again if they lacked the keyword."""
    keywords = dict.fromkeys(("at", "in", "on") if "time" in verb.takes else (), "when")
    keywords |= dict.fromkeys(("until", "till") if "duration" in verb.takes else (), "until")
    keywords |= dict.fromkeys(("since", "--since") if "since" in verb.options else (), "since")
    searched = list(islice(words, _MOST_SEARCHED if keywords else 0))
    texts = [word.text.lower() for word in searched]
    for index, keyword in enumerate(texts):
        marked = keyword in keywords
        if not marked and ("time" not in verb.takes or texts[index - 1 : index] == ["at"]):
            continue
        start = index + marked
        if keyword == "at" and searched[start:] and searched[start].quoted and is_ref(searched[start].text):
            continue
        for end in range(min(start + times.MOST_WORDS, len(texts)), start, -1):
            written = " ".join(texts[start:end])
            is_sure = marked or (times.has_hour(written) and any(map(str.isdigit, written)))  # `noon` may be a name
            if is_sure and times.fits(keyword.removeprefix("--") if marked else "on", written):
                field = keywords[keyword] if marked else "when"
                if field != "since" and not times.has_hour(written):
                    raise Refusal(f"A day needs an hour, so nothing was done. Write `{keyword} {written} 9:00`.")
                _remove(words, index, end)
                return {field: written.upper() if times.is_iso(written) else written}, "" if marked else written
        if marked and keyword == "--since":
            raise Refusal("--since takes a time that has passed, such as tuesday, 3d, 9:00 or jan 31.")
    return {}, ""


def _take_pull_request(words: deque[Word]) -> Fields:
    texts = [word.text for word in islice(words, _MOST_SEARCHED)]
    for index, text in enumerate(texts):
        if link := _LINK.fullmatch(text):
            _remove(words, index, index + 1)
            return {"pr": int(link["number"]), "link": link["link"]}
        for end in range(index + 1, min(index + 3, len(texts)) + 1):
            if named := _PULL_REQUEST.fullmatch(" ".join(texts[index:end])):
                _remove(words, index, end)
                return {"pr": int(named["number"])}
    return {}


def _remove(words: deque[Word], start: int, end: int) -> None:
    for _ in range(start, end):
        del words[start]


def _names_project(verb: Verb, words: deque[Word], config: Config) -> bool:
    """Whether the next word is meant as the project, however it is spelled."""
    kind = _kind_of_next(words, config)
    if kind and "duration" in verb.takes and _leading_time(words) and not find(words[0].text, config.projects):
        return False
    if kind and _branch_comes_next(verb, words) and not find(words[0].text, config.projects):
        return False
    return bool(kind) and (kind != "target" or "target" not in verb.takes)


def _branch_comes_next(verb: Verb, words: deque[Word]) -> bool:
    """Whether the words go on like `feature/x to staging`."""
    return "ref" in verb.takes and "source" not in verb.takes and _before_to(words) and could_be_branch(words[0].text)


def _before_to(words: deque[Word]) -> bool:
    return len(words) > 2 and words[1].text.lower() == "to" and _could_be_name(words[2].text)


def _take_from(verb: Verb, words: deque[Word], config: Config) -> Fields:
    """Take `from staging`. That is the source, even for a verb that has only a ref and is refused."""
    fits = _could_be_name if "source" in verb.takes else lambda word: bool(find(word, config.target_names()))
    return {"source": words.popleft().text} if "ref" in verb.takes and _skip_keyword("from", words, before=fits) else {}


def _take_source(verb: Verb, words: deque[Word], config: Config, has_project: bool) -> Fields:
    """Take what stands before `to`. A verb with no source takes it as its ref, unless it looks like a name."""
    kind = _kind_of_next(words, config)
    if "source" in verb.takes:
        return {"source": words.popleft().text} if kind else {}
    if not _branch_comes_next(verb, words) or find(words[0].text, config.projects):
        return {}
    in_doubt = kind == "target" or (kind == "project" and not has_project)
    return {"source" if in_doubt else "ref": words.popleft().text}


def _take_targets(verb: Verb, words: deque[Word], config: Config) -> Fields:
    kinds = ("target",) if verb.optional_target and not verb.reads else ("target", "project", "name")
    if not (_skip_keyword("to", words, before=_could_be_name) or _kind_of_next(words, config) in kinds):
        return {}
    target, names = words.popleft().text, config.target_names()
    also: list[str] = []
    while "targets" in verb.takes:
        # The commas of `web, api and docs` are gone by now, so a list is known by its `and`.
        between = sum(1 for _ in takewhile(lambda word: find(word.text, names), words))
        conjunction, last, *_ = [*(word.text for word in islice(words, between, between + 2)), "", ""]
        if conjunction.lower() != "and" or not nearest(last, names):
            break
        del words[between]
        also += [words.popleft().text for _ in range(between + 1)]
    return {"target": target, "also": tuple(also)}


def with_options(command: Command, parts: Parts, config: Config) -> tuple[Command, list[str]]:
    """Add the message and the options that the verb takes. Return the command, and those that it does not take."""
    verb, strays = VERBS[command.verb], []
    if "message" in verb.takes:
        command = replace(command, text=parts.prose)
    elif parts.prose:
        strays.append(parts.prose)
    for option, value in parts.options.items():
        if option not in verb.all_options or (value and option in SWITCHES):
            strays.append(f"--{option}={value}" if value else f"--{option}")
        elif option == "limit":
            command = replace(command, limit=_limit(value))
        elif option == "from":
            command = replace(command, start=_start(value, config))
        else:
            command = replace(command, **{SWITCHES[option]: True})
    return command, strays


def job_number(verb: str, word: str) -> int:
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
    """Whether a word can name the freeze, question or head that a button is for. `unfreeze at 5pm` has a time."""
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
    texts = [word.text for word in islice(words, times.MOST_WORDS)]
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
