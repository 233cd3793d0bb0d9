"""Hide secrets in text: values that are known, and whatever has the shape of a credential."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

MASK = "[secret]"

# Each pattern opens with a literal, which `re` finds many times faster than a choice, and every repeat is bounded.
TOKEN_SHAPES = (
    ("a Slack token", r"xox[abeprs]-[0-9]{1,20}-[A-Za-z0-9-]{10,250}"),
    ("a Slack token", r"xapp-[0-9]-[A-Za-z0-9-]{20,250}"),
    ("a Slack webhook", r"hooks\.slack\.com/(?:services|workflows|triggers)/[A-Za-z0-9/]{30,250}"),
    ("a GitHub token", r"gh[opsur]_[A-Za-z0-9]{36,250}"),
    ("a GitHub token", r"github_pat_[A-Za-z0-9_]{50,250}"),
    ("a GitLab token", r"glpat-[A-Za-z0-9_-]{20,250}"),
    ("an AWS key", r"A[KS]IA(?<![A-Za-z0-9+/]....)[A-Z0-9]{16}(?<!EXAMPLE)(?![A-Za-z0-9+/])"),
    ("a Stripe key", r"sk_live_[A-Za-z0-9]{20,250}"),
    ("a Stripe key", r"rk_live_[A-Za-z0-9]{20,250}"),
    ("an API key", r"sk-(?<![A-Za-z0-9_-]...)(?:(?:ant|proj|svcacct)-[A-Za-z0-9_-]{30,250}|[A-Za-z0-9]{40,250})"),
    ("an npm token", r"npm_[A-Za-z0-9]{36,250}"),
    ("a PyPI token", r"pypi-AgE[A-Za-z0-9_-]{50,1000}"),
    ("a Vercel token", r"vc[piark]_[A-Za-z0-9]{40,250}"),
    ("a DigitalOcean token", r"do[opr]_v1_[a-f0-9]{64}"),
    ("a SendGrid key", r"SG\.[A-Za-z0-9_-]{22}\.[A-Za-z0-9_-]{43}"),
)
KEY_HEADER = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"

# Hidden, but no reason to refuse a commit: sites publish some of these on purpose, and docs are full of the others.
_DOUBTFUL_SHAPES = (
    r"AIza[A-Za-z0-9_-]{35}",
    r"eyJ(?<![A-Za-z0-9_-]...)[A-Za-z0-9_-]{8,2000}+\.eyJ[A-Za-z0-9_-]{8,8000}+\.[A-Za-z0-9_-]{8,2000}",
    r"uthorization: (?:Bearer|Basic|[Tt]oken) (?P<secret>[A-Za-z0-9._~+/=-]{8,4000})",
    r"://(?P<secret>[^\s/:@\"<>]{0,250}+:[^\s/\"<>]{1,1000}|(?!git@)[^\s/:@\"<>]{16,1000}+)@",
    r"://(?:(?<=http://)|(?<=https://))(?P<secret>[^\s/:@\"<>]{1,15}+)@",
)
_SHAPES = [re.compile(shape) for shape in (*(shape for _, shape in TOKEN_SHAPES), *_DOUBTFUL_SHAPES)]

_LONGEST_SHAPE = 16_384
_KEY = re.compile(
    KEY_HEADER + r"(?P<body>(?:[^-]|-(?!----)){0,16000}+)(?P<end>-{5,6}END [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,6}-----)?"
)
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{20,}")

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,2000}+(?:\x07|\x1b\\)|[ -/]{0,4}[0-~])")
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|\][^\x07\x1b\n]{0,2000}+\x1b?|[ -/]{0,4})\Z")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
_ASCII_CONTROL = dict.fromkeys(code for code in range(128) if _CONTROL.match(chr(code)))

Span = tuple[int, int]


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._values = {form for secret in secrets for form in _forms(secret) if form}
        self.reach = max([_LONGEST_SHAPE, *map(len, self._values)])  # no secret is longer than this

    def mask(self, text: str) -> str:
        """The text without its secrets, and without the control codes that could split one."""
        text = _plain(text)
        return _cover(text, self.find(text))

    def holds_secret(self, text: str) -> bool:
        return bool(self.find(_plain(text)))

    def stream(self) -> "Stream":
        return Stream(self)

    def find(self, text: str) -> list[Span]:
        """Where the secrets are. Spans may overlap."""
        spans = list(_keys(text))
        for shape in _SHAPES:
            spans += (match.span(match.lastgroup or 0) for match in shape.finditer(text))
        for value in self._values:
            end = 0
            while (start := text.find(value, end)) >= 0:
                end = start + len(value)
                spans.append((start, end))
        return spans


class Stream:
    """Masks a program's output as it comes. Text is held until its line ends, or is too long to be part of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._escape = ""  # the start of a control code whose end has not come yet
        self._held = ""
        self._carried: list[Span] = []  # secrets found in the held text, which may start in what has gone out

    def feed(self, data: bytes) -> str:
        text = self._escape + self._decoder.decode(data)
        unfinished = _UNFINISHED_ESCAPE.search(text, max(0, len(text) - 2100))
        self._escape = unfinished[0] if unfinished else ""
        self._held += _plain(text.removesuffix(self._escape))
        return self._release(self._safe_length())

    def close(self) -> str:
        self._held += _plain(self._escape + self._decoder.decode(b"", final=True))
        self._escape = ""
        return self._release(len(self._held))

    def _safe_length(self) -> int:
        held, reach = self._held, self._masker.reach
        end = len(held)
        for key in _KEY.finditer(held, max(0, end - reach)):
            if not key["end"] and len(held) - key.end() < 60:  # its last line may still be on the way
                end = key.start()
                break
        length = max(held.rfind("\n", 0, end), held.rfind("\r", 0, end)) + 1
        return len(held) - reach if len(held) - length > 4 * reach else length

    def _release(self, length: int) -> str:
        if not length:
            return ""
        spans = {*self._carried, *self._masker.find(self._held)}
        text, self._held = self._held[:length], self._held[length:]
        self._carried = [(start - length, end - length) for start, end in spans if end > length]
        return _cover(text, (span for span in spans if span[0] < length))


def _forms(secret: str) -> set[str]:
    """A secret as programs print it. One of several lines is known line by line, however they are then prefixed."""
    secret = _plain(secret.encode(errors="replace").decode())
    lines = [line.strip() for line in secret.splitlines()]
    return {secret, quote(secret, safe=""), json.dumps(secret)[1:-1], *(line for line in lines if len(line) >= 4)}


def _keys(text: str) -> Iterator[Span]:
    for key in _KEY.finditer(text):
        if key["end"]:
            yield key.span()
        else:  # cut short, or only mentioned: what follows may be ordinary output
            yield from (line.span() for line in _KEY_LINE.finditer(text, *key.span("body")))


def _plain(text: str) -> str:
    text = _ESCAPE.sub("", text)
    # `translate` is ten times faster than the pattern on ASCII, and slower on anything else.
    return text.translate(_ASCII_CONTROL) if text.isascii() else _CONTROL.sub("", text)


def _cover(text: str, spans: Iterable[Span]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += text[position:start], MASK
        position = max(position, end)
    return "".join([*pieces, text[position:]])
