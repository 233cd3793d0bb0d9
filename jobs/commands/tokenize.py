"""Split a line into its verb, words, options and prose, however keyboards and phones write them."""

import re

from msgspec import Struct

from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.model import Refusal
from onelane.jobs.text import excerpt

GAP = r"\s\u200b-\u200f\u2060\ufeff"  # spaces, and the invisible marks that come along with a paste
DASHES = "-‐‑–—−"

_SHORT_OPTIONS = {"y": "yes", "m": "message"}
_CLOSERS = {'"': '"', **dict.fromkeys("“”„", '”“"'), **dict.fromkeys("'‘’‚", "'’‘"), "«": "»"}

_SPACE = re.compile(f"[{GAP}]*")
_WORD = re.compile(f"[^{GAP}]+")
INNER_COLON = re.compile(r"(?<=[0-9]):(?=[0-9])")  # as in 17:00, where it starts no prose
LINK = re.compile(f"https?://[^{GAP}]*[^{GAP}:]")
_WORD_BEFORE_COLON = re.compile(f"{LINK.pattern}|[^{GAP}](?:[^{GAP}:]|{INNER_COLON.pattern})*+")
_COLON = re.compile(f"(?<![{GAP}]):|:(?![^{GAP}])")
_OPTION = re.compile(rf"[{DASHES}]{{1,2}}([A-Za-z][A-Za-z-]*+)(?:=|(?!\w))")
_PARAM = re.compile(r"\w+=")
_FORMATTED = re.compile(r"([`*])([^`*]+)\1")
_NEEDS_NO_QUOTES = re.compile(r"\w(?:[\w./:@+-]*\w)?")
_PREAMBLE = re.compile(rf"\A(?:[{GAP}]*(?:[/@]?onelane|please)[,:]?(?![^{GAP}]))*[{GAP}]*", re.IGNORECASE)
_FORMATTING = (
    re.compile(r"\A(```|`)([^`]+)\1"),
    re.compile(r"\A(\*\*?)([^*]+)\1"),
    re.compile(r"\A(_)(.+)_(?=[.!?]?\s*\Z)", re.DOTALL),  # only around the whole line, since names have `_` in them
)
_FIRST_WORD = re.compile(f"[^{GAP}:]*")
_PUNCTUATION = re.compile(f"[.!?,]++(?![^{GAP}:])")
_OPTIONS_WITH_VALUES = ("limit", "from")


class Word(Struct, frozen=True):
    text: str
    start: int
    quoted: bool = False


class Scanner:
    """A place in a line. It only moves forward, so reading takes time in proportion to the text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.position = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.position):
            self.position = found.end()
        return found

    def more(self) -> bool:
        """Move to the next word, if there is one."""
        self.take(_SPACE)
        return self.position < len(self._text)

    def rest(self) -> str:
        rest, self.position = self._text[self.position :], len(self._text)
        return rest

    def after(self, mark: str) -> bool:
        return self._text.endswith(mark, 0, self.position)

    def at_quote(self) -> bool:
        return self._text[self.position : self.position + 1] in _CLOSERS

    def colon(self) -> bool:
        """Pass the colon that comes before prose. One that opens a word, as in ` :)` or ` :rocket:`, is not that."""
        return bool(self.take(_COLON))

    def option(self) -> str | None:
        """Pass an option, whichever dash a phone gave it, and return its long name."""
        found = self.take(_OPTION)
        return _SHORT_OPTIONS.get(found[1].lower(), found[1].lower()) if found else None

    def word(self, *, stop_at_colon: bool = False) -> Word:
        """Pass one word, which may be `"in quotes"` or `name="in quotes"`, and stop before its punctuation."""
        self.more()
        start = self.position
        param = self.take(_PARAM)
        if self.at_quote():
            return Word((param[0] if param else "") + self._quoted(), start, quoted=True)
        found = (_WORD_BEFORE_COLON if stop_at_colon else _WORD).match(self._text, start)
        text = _without_punctuation(found[0], is_value=bool(param)) if found else ""
        self.position = start + len(text)
        formatted = _FORMATTED.fullmatch(text)
        return Word(formatted[2] if formatted else text, start)

    def _quoted(self) -> str:
        r"""A quote closes only at the end of a word, so "don't" survives. Straight double quotes know `\"`."""
        opener = self._text[self.position]
        character = r"(?:\\.|[^\\])" if opener == '"' else "."
        found = self.take(re.compile(f".({character}*?)[{_CLOSERS[opener]}](?=[.!?,]*+(?![^{GAP}]))", re.DOTALL))
        if not found:
            raise Refusal(f"The quote that opens {excerpt(self.rest())} is never closed. Close it, and send it again.")
        return re.sub(r'\\(["\\])', r"\1", found[1]) if opener == '"' else found[1]


def quote(text: str) -> str:
    """Any text as one word that reads back exactly."""
    return text if _NEEDS_NO_QUOTES.fullmatch(text) and text.lower() != "please" else in_quotes(text)


def in_quotes(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _without_punctuation(word: str, *, is_value: bool) -> str:
    """A value loses only what ends a sentence, so `dir=..` and `say=hi!` stay whole."""
    if is_value:
        return word[:-1] if word[-1] == "." and word[-2].isalnum() else word.rstrip("?")
    return word.rstrip(".!?,") or word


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
        start = scanner.position
        if mark := scanner.take(_PUNCTUATION):
            parts.question |= "?" in mark[0]
        elif (option := scanner.option()) == "message":
            _add_prose(parts, scanner.word().text if scanner.more() and scanner.at_quote() else scanner.rest())
        elif option == "since":  # its time may be several words, like any other
            parts.words.append(Word("--since", start))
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
