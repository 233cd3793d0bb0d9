"""Words, quotes, options and colons, as keyboards and phones write them."""

import re

from msgspec import Struct

from onelane.jobs.config.names import excerpt
from onelane.jobs.model.command import Refusal

GAP = r"\s\u200b-\u200f\u2060\ufeff"  # spaces, and the invisible marks that come along with a paste
DASHES = "-‐‑–—−"

_SHORT_OPTIONS = {"y": "yes", "m": "message"}
_CLOSERS = {'"': '"', **dict.fromkeys("“”„", '”“"'), **dict.fromkeys("'‘’‚", "'’‘"), "«": "»"}

_SPACE = re.compile(f"[{GAP}]*")
_WORD = re.compile(f"[^{GAP}]+")
_WORD_BEFORE_COLON = re.compile(f"[^{GAP}][^{GAP}:]*")
_COLON = re.compile(f"(?<![{GAP}]):|:(?![^{GAP}])")
_OPTION = re.compile(rf"[{DASHES}]{{1,2}}([A-Za-z][A-Za-z-]*+)(?:=|(?!\w))")
_PARAM = re.compile(r"\w+=")
_FORMATTED = re.compile(r"([`*])([^`*]+)\1")
_NEEDS_NO_QUOTES = re.compile(r"\w(?:[\w./:@+-]*\w)?")


class Word(Struct, frozen=True):
    text: str
    start: int
    quoted: bool = False


class Scanner:
    """A place in a line. It only moves forward, so reading takes time in proportion to the text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def more(self) -> bool:
        """Move to the next word, if there is one."""
        self.take(_SPACE)
        return self._at < len(self._text)

    def rest(self) -> str:
        rest, self._at = self._text[self._at :], len(self._text)
        return rest

    def after(self, mark: str) -> bool:
        return self._text.endswith(mark, 0, self._at)

    def at_quote(self) -> bool:
        return self._text[self._at : self._at + 1] in _CLOSERS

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
        start = self._at
        param = self.take(_PARAM)
        if self.at_quote():
            return Word((param[0] if param else "") + self._quoted(), start, quoted=True)
        found = (_WORD_BEFORE_COLON if stop_at_colon else _WORD).match(self._text, start)
        text = _without_punctuation(found[0], is_value=bool(param)) if found else ""
        self._at = start + len(text)
        formatted = _FORMATTED.fullmatch(text)
        return Word(formatted[2] if formatted else text, start)

    def _quoted(self) -> str:
        r"""A quote closes only at the end of a word, so "don't" survives. Straight double quotes know `\"`."""
        opener = self._text[self._at]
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
