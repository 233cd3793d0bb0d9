"""A line as words, options and prose, with what phones do to it undone. Prose is left as it was typed."""

import re

from msgspec import Struct

from onelane.jobs.commands.verbs import VERBS
from onelane.jobs.config.names import excerpt
from onelane.jobs.model.command import Refusal

_GAP = r"\s\u200b-\u200f\u2060\ufeff"  # spaces, and the invisible marks that come along with a paste
_DASHES = "-‐‑–—−"
_SHORT_OPTIONS = {"y": "yes", "m": "message"}
_CLOSERS = {'"': '"', **dict.fromkeys("“”„", '”“"'), **dict.fromkeys("'‘’‚", "'’‘"), "«": "»"}

_SPACE = re.compile(f"[{_GAP}]*")
_WORD = re.compile(f"[^{_GAP}]+")
_WORD_BEFORE_COLON = re.compile(f"[^{_GAP}][^{_GAP}:]*")
_EMOJI = re.compile(f"(?<=[{_GAP}]):[\\w+-]+:")
_OPTION = re.compile(f"[{_DASHES}]{{1,2}}([A-Za-z]+)(?:=|(?![\\w-]))")
_PARAM = re.compile(r"\w+=")
_PUNCTUATION = re.compile(f"([.!?,]+)(?![^{_GAP}])")
_PREAMBLE = re.compile(f"(?:[{_GAP}]*(?:[/@]?onelane|please)[,:]?(?![^{_GAP}]))*[{_GAP}]*", re.IGNORECASE)
_FORMATTED = re.compile(r"(```|`|\*)([^`*]+)\1|_(.+)_(?=[.!?]?\s*\Z)|(```|`)([^`]+)\4", re.DOTALL)
_PLAIN = re.compile(r"\w(?:[\w./:@+-]*\w)?")


class Word(Struct, frozen=True):
    text: str
    quoted: bool = False


class Parts(Struct, kw_only=True):
    """What follows the verb."""

    words: list[Word] = []
    options: dict[str, str] = {}
    prose: str | None = None
    question: bool = False


def split_verb(text: str) -> tuple[str, str]:
    """The first word that counts, in lower case, and all that follows it."""
    text = _without_preamble(text)
    for _ in ("bold", "italic", "code"):
        if formatted := _FORMATTED.match(text):
            text = _without_preamble((formatted[2] or formatted[3] or formatted[5]) + text[formatted.end() :])
    first = _WORD_BEFORE_COLON.match(text)
    verb = first[0].rstrip(".!?,") if first else ""
    return verb.lower(), text[len(verb) :]


def split_parts(verb: str, text: str) -> Parts:
    """Take apart what follows a verb that has no prompt."""
    parts = Parts()
    takes_message = "message" in VERBS[verb].takes
    scanner = Scanner(text)
    while scanner.more():
        if mark := scanner.take(_PUNCTUATION):
            parts.question |= "?" in mark[0]
        elif option := scanner.option():
            if option == "message" and takes_message:
                _add_message(parts, scanner.word().text if scanner.at_quote() else scanner.rest())
            else:
                valued = option in ("limit", "from") or scanner.after("=")
                parts.options[option] = scanner.word().text if valued else ""
        elif takes_message and scanner.at_quote():
            _add_message(parts, scanner.word().text)
        elif takes_message and scanner.colon():
            _add_message(parts, scanner.rest())
        else:
            parts.words.append(scanner.word(stop_at_colon=takes_message))
    if parts.words and not parts.words[-1].quoted and parts.words[-1].text.lower() == "please":
        parts.words.pop()
    return parts


def quote(text: str) -> str:
    """Write any text as one word that reads back exactly."""
    return text if _PLAIN.fullmatch(text) and text.lower() != "please" else in_quotes(text)


def in_quotes(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


class Scanner:
    """A place in a line, which only moves forward."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def more(self) -> bool:
        """Move to the next word, if there is one."""
        self.take(_SPACE)
        return self._at < len(self._text)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def after(self, mark: str) -> bool:
        return self._text.endswith(mark, 0, self._at)

    def at_quote(self) -> bool:
        return self.more() and self._text[self._at] in _CLOSERS

    def colon(self) -> bool:
        """Pass the colon that comes before prose. One that opens an emoji is no such colon."""
        found = self._text.startswith(":", self._at) and not _EMOJI.match(self._text, self._at)
        self._at += found
        return found

    def option(self) -> str | None:
        """Pass an option, whichever dash a phone gave it, and return its long name."""
        found = self.take(_OPTION)
        return _SHORT_OPTIONS.get(found[1].lower(), found[1].lower()) if found else None

    def rest(self) -> str:
        rest, self._at = self._text[self._at :], len(self._text)
        return rest

    def word(self, *, stop_at_colon: bool = False) -> Word:
        """Pass one word, which may be `"in quotes"` or `name="in quotes"`, and stop before its punctuation."""
        if not self.more():
            return Word("")
        start = self._at
        param = self.take(_PARAM)
        if self._text[self._at : self._at + 1] in _CLOSERS:
            return Word((param[0] if param else "") + self._quoted(), quoted=True)
        self._at = start
        found = self.take(_EMOJI) or self.take(_WORD_BEFORE_COLON if stop_at_colon else _WORD)
        assert found
        text = _without_punctuation(found[0], is_value=bool(param))
        if not self._text.startswith(":", self._at) or "?" in found[0]:
            self._at = start + len(text)
        formatted = _FORMATTED.fullmatch(text)
        return Word((formatted and (formatted[2] or formatted[5])) or text)

    def _quoted(self) -> str:
        """A quote closes only at the end of a word, so "don't" survives. Straight double quotes know `\\"`."""
        opener = self._text[self._at]
        character = r"(?:\\.|[^\\])" if opener == '"' else "."
        found = self.take(re.compile(f".({character}*?)[{_CLOSERS[opener]}](?=[.!?,]*+(?![^{_GAP}]))", re.DOTALL))
        if not found:
            raise Refusal(f"The quote that opens {excerpt(self.rest())} is never closed. Close it, and send it again.")
        return re.sub(r'\\(["\\])', r"\1", found[1]) if opener == '"' else found[1]


def _without_preamble(text: str) -> str:
    scanner = Scanner(text)
    scanner.take(_PREAMBLE)
    return scanner.rest()


def _without_punctuation(word: str, *, is_value: bool) -> str:
    """A value loses only the one mark that ends a sentence, so `dir=..` and `say=hi!` stay whole."""
    if is_value:
        return word[:-1] if word[-1] in ".?" and word[-2].isalnum() else word
    return word.rstrip(".!?,") or word


def _add_message(parts: Parts, message: str) -> None:
    if parts.prose is not None:
        raise Refusal("That has two messages. Give one, after a colon at the end.")
    parts.prose = message.strip() or None
