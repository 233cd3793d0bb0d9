"""A line as its verb, words, options and prose, less the politeness and formatting around them."""

import re

from msgspec import Struct

from onelane.jobs.commands.scanner import GAP, Scanner, Word
from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.model.command import Refusal

_PREAMBLE = re.compile(rf"\A(?:[{GAP}]*(?:[/@]?onelane|please)[,:]?(?![^{GAP}]))*[{GAP}]*", re.IGNORECASE)
_FORMATTING = (
    re.compile(r"\A(```|`)([^`]+)\1"),
    re.compile(r"\A(\*\*?)([^*]+)\1"),
    re.compile(r"\A(_)(.+)_(?=[.!?]?\s*\Z)", re.DOTALL),  # only around the whole line, since names have `_` in them
)
_FIRST_WORD = re.compile(f"[^{GAP}:]*")
_PUNCTUATION = re.compile(f"[.!?,]++(?![^{GAP}:])")
_OPTIONS_WITH_VALUES = ("limit", "from")


class Parts(Struct, kw_only=True):
    """What follows the verb."""

    words: list[Word] = []
    options: dict[str, str] = {}
    prose: str | None = None  # exactly as typed
    question: bool = False


def split_verb(text: str) -> tuple[str, str]:
    """The first word that counts, in lower case, and all that follows it."""
    text = _PREAMBLE.sub("", text, count=1)
    # Formatting nests in any order, so each kind is tried again after the others.
    for formatting in _FORMATTING * 2:
        text = _PREAMBLE.sub("", formatting.sub(r"\2", text, count=1), count=1)
    first = _FIRST_WORD.match(text)
    verb = first[0].rstrip(".!?,") if first else ""
    return verb.lower(), text[len(verb) :]


def split_parts(verb: str, text: str) -> Parts:
    """Take apart what follows a verb that has no prompt."""
    takes = VERBS[verb].takes
    colon_starts_prose = VERBS[verb].heeds_colon
    parts = Parts()
    scanner = Scanner(text)
    while scanner.more():
        if mark := scanner.take(_PUNCTUATION):
            parts.question |= "?" in mark[0]
        elif (option := scanner.option()) == "message":
            _add_prose(parts, scanner.word().text if scanner.more() and scanner.at_quote() else scanner.rest())
        elif option:
            parts.options[option] = scanner.word().text if option in _OPTIONS_WITH_VALUES or scanner.after("=") else ""
        elif colon_starts_prose and scanner.colon():
            _add_prose(parts, scanner.rest())
        else:
            opens_quote = scanner.at_quote()
            word = scanner.word(stop_at_colon=colon_starts_prose)
            # Empty quotes stay a word, which fits nowhere: in a script they are a variable that was never set.
            if opens_quote and word.text and "message" in takes:
                _add_prose(parts, word.text)
            else:
                parts.words.append(word)
    if parts.words and not parts.words[-1].quoted and parts.words[-1].text.lower() == "please":
        parts.words.pop()
    return parts


def _add_prose(parts: Parts, prose: str) -> None:
    if parts.prose is not None:
        raise Refusal("That has two messages. Give one, after a colon at the end.")
    parts.prose = prose.strip() or None
