"""Hide secrets in text: values that are known, and whatever has the shape of a credential."""

import codecs
import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import lru_cache
from html.entities import codepoint2name
from typing import NamedTuple

from onelane.jobs.secrets.detect import is_issued, looks_random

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

# Masked, but no reason to refuse a commit: sites publish some of these on purpose, and docs are full of the others.
_DOUBTFUL_SHAPES = (
    ("a Google API key", r"AIza[A-Za-z0-9_-]{35}"),
    (
        "a JSON web token",
        r"eyJ(?<![A-Za-z0-9_-]...)[A-Za-z0-9_-]{8,2000}+\.eyJ[A-Za-z0-9_-]{8,8000}+\.[A-Za-z0-9_-]{8,2000}",
    ),
    ("an Authorization header", r"uthorization: (?:Bearer|Basic|[Tt]oken) (?P<secret>[A-Za-z0-9._~+/=-]{8,4000})"),
    ("a URL's password", r"://(?P<secret>[^\s/:@\"<>]{0,250}+:[^\s/\"<>]{1,1000}|(?!git@)[^\s/:@\"<>]{16,1000}+)@"),
    ("a URL's password", r"://(?:(?<=http://)|(?<=https://))(?P<secret>[^\s/:@\"<>]{1,15}+)@"),
)
_TOKENS = [(kind, re.compile(shape)) for kind, shape in TOKEN_SHAPES]
_DOUBTFUL = [(kind, re.compile(shape)) for kind, shape in _DOUBTFUL_SHAPES]

_LONGEST_SHAPE = 16_384
_KEY = re.compile(
    KEY_HEADER + r"(?P<body>(?:[^-]|-(?!----)){0,16000}+)(?P<end>-{5,6}END [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,6}-----)?"
)
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{20,}")

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,2000}+(?:\x07|\x1b\\)|[ -/]{0,4}[0-~])")
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|\][^\x07\x1b\n]{0,2000}+\x1b?|[ -/]{0,4})\Z")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
_ASCII_CONTROL = dict.fromkeys(code for code in range(128) if _CONTROL.match(chr(code)))

_NEVER_ESCAPED = re.compile(r"([A-Za-z0-9_.-]+)")
_MOST_ESCAPED = 64  # a value with more such characters is a document, whose secret parts are known one by one
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{0,76}")
_URL_SAFE = str.maketrans("+/", "-_")

Span = tuple[int, int]


class _Forms(NamedTuple):
    """A secret as programs print it."""

    literal: frozenset[str]
    escaped: re.Pattern[str] | None
    anchor: str  # a part that no escaping changes, and that is much quicker to look for
    base64: frozenset[str]  # pieces, of which each line of its base64 holds one


class Masker:
    """Replaces the given secrets, in any of their encodings, and anything shaped like a credential."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets: dict[str, _Forms] = {}
        self.reach = _LONGEST_SHAPE  # no secret is longer than this
        for secret in secrets:
            self.add(secret)

    def add(self, secret: str) -> None:
        """Mask this too from now on, also in the streams that are open."""
        if secret not in self._secrets:
            forms = self._secrets[secret] = _forms(secret)
            self.reach = max([self.reach, *(3 * len(form) for form in forms.literal)])

    def mask(self, text: str) -> str:
        """Return the text without its secrets, and without the control codes that could split one."""
        text = _strip_controls(text)
        return _mask_spans(text, self.find(text))

    def holds_secret(self, text: str) -> bool:
        return bool(self.find(_strip_controls(text)))

    def stream(self) -> "Stream":
        return Stream(self)

    def find(self, text: str) -> list[Span]:
        """Return where the secrets are. Spans may overlap."""
        spans = list(_private_keys(text))
        for _, shape in _TOKENS:
            spans += (match.span() for match in shape.finditer(text) if is_issued(match[0]))
        for _, shape in _DOUBTFUL:
            spans += (match.span(match.lastgroup or 0) for match in shape.finditer(text))
        for forms in self._secrets.values():
            spans += _occurrences(forms.literal, text)
            if forms.escaped and forms.anchor in text:
                spans += (match.span() for match in forms.escaped.finditer(text))
            spans += (_whole_base64(span, text) for span in _occurrences(forms.base64, text))
        return spans


class Stream:
    """Masks a program's output as it comes. Text is held until its line ends, or is too long to be part of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._escape = ""  # the start of a control code whose end has not come yet
        self._buffer = ""
        self._carried: list[Span] = []  # secrets found in the held text, which may start in what has gone out

    def feed(self, data: bytes) -> str:
        text = self._escape + self._decoder.decode(data)
        unfinished = _UNFINISHED_ESCAPE.search(text, max(0, len(text) - 2100))
        self._escape = unfinished[0] if unfinished else ""
        self._buffer += _strip_controls(text.removesuffix(self._escape))
        return self._emit(self._safe_length())

    def close(self) -> str:
        self._buffer += _strip_controls(self._escape + self._decoder.decode(b"", final=True))
        self._escape = ""
        return self._emit(len(self._buffer))

    def _safe_length(self) -> int:
        """Return how much of the buffer can go out: whole lines, up to a private key that is still coming."""
        buffer, reach = self._buffer, self._masker.reach
        end = len(buffer)
        for key in _KEY.finditer(buffer, max(0, end - reach)):
            if not key["end"] and len(buffer) - key.end() < 60:  # its last line may still be on the way
                end = key.start()
                break
        length = max(buffer.rfind("\n", 0, end), buffer.rfind("\r", 0, end)) + 1
        return len(buffer) - reach if len(buffer) - length > 4 * reach else length

    def _emit(self, length: int) -> str:
        if not length:
            return ""
        spans = {*self._carried, *self._masker.find(self._buffer)}
        text, self._buffer = self._buffer[:length], self._buffer[length:]
        self._carried = [(start - length, end - length) for start, end in spans if end > length]
        return _mask_spans(text, (span for span in spans if span[0] < length))


def credential_in(text: str) -> str | None:
    """Return the kind of a credential in a typed text, if it has one that is no mere example."""
    if any(_KEY_LINE.search(key["body"]) for key in _KEY.finditer(text)):
        return "a private key"
    for shapes, is_real in ((_TOKENS, is_issued), (_DOUBTFUL, looks_random)):
        for kind, shape in shapes:
            if any(is_real(match[match.lastgroup or 0]) for match in shape.finditer(text)):
                return kind
    return None


@lru_cache(maxsize=1024)
def _forms(secret: str) -> _Forms:
    data = secret.encode(errors="replace")
    secret = _strip_controls(data.decode())
    pieces = _NEVER_ESCAPED.split(secret)
    escaped = None
    if 0 < len("".join(pieces[::2])) <= _MOST_ESCAPED:
        parts = (
            re.escape(piece) if odd % 2 else "".join(map(_escape_pattern, piece)) for odd, piece in enumerate(pieces)
        )
        escaped = re.compile("".join(parts))
    literal = frozenset({secret, json.dumps(secret)[1:-1]} - {""})
    return _Forms(literal, escaped, max(pieces[1::2], key=len, default=""), frozenset(_base64_pieces(data)))


def _escape_pattern(character: str) -> str:
    """Match one character as a shell, a URL, JSON, a string literal or HTML escapes it, even twice over."""
    data, units, code = character.encode(), character.encode("utf-16-be").hex(" ", 2).split(), ord(character)
    codes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in data),
        "".join(rf"\\{{1,2}}(?:x{byte:02x}|{byte:03o})" for byte in data),
        "".join(rf"\\{{1,2}}u{unit}" for unit in units),
        rf"\\x{code:02x}|&#0*{code};|&#x0*{code:x};|&{codepoint2name.get(code, 'apos')};",
    ]
    special = {"'": r"""'\\{1,2}''|'"'"'|''|""", '"': '""|', " ": r"\+|", "$": r"\$\$|", "\n": r"\\n|", "\t": r"\\t|"}
    itself = r"\\{1,4}" if character == "\\" else rf"\\{{0,3}}{re.escape(character)}"
    return f"(?:{special.get(character, '')}(?i:{'|'.join(codes)})|{itself})"


def _base64_pieces(data: bytes) -> Iterator[str]:
    """Yield pieces of a secret's base64, in the three alignments that a prefix such as `user:` can give it."""
    for shift, unsure in enumerate((0, 2, 3)):
        own = b64encode(bytes(shift) + data).decode()[unsure : (shift + len(data)) * 4 // 3]
        pieces = [own] if len(own) <= 24 else [own[:16], own[-12:], *re.findall(".{32}", own[16:])]
        if len(own) >= 5:
            yield from (*pieces, *(piece.translate(_URL_SAFE) for piece in pieces))


def _occurrences(values: Iterable[str], text: str) -> Iterator[Span]:
    for value in values:
        end = 0
        while (start := text.find(value, end)) >= 0:
            end = start + len(value)
            yield start, end


def _whole_base64(span: Span, text: str) -> Span:
    start, end = span
    before, after = _BASE64.match(text[max(0, start - 76) : start][::-1]), _BASE64.match(text, end)
    assert before and after
    padding = text[after.end() : after.end() + 2]
    return start - before.end(), after.end() + len(padding) - len(padding.lstrip("="))


def _private_keys(text: str) -> Iterator[Span]:
    for key in _KEY.finditer(text):
        if key["end"]:
            yield key.span()
        else:  # cut short, or only mentioned: what follows may be ordinary output
            yield from (line.span() for line in _KEY_LINE.finditer(text, *key.span("body")))


def _strip_controls(text: str) -> str:
    text = _ESCAPE.sub("", text)
    # `translate` is ten times faster than the pattern on ASCII, and slower on anything else.
    return text.translate(_ASCII_CONTROL) if text.isascii() else _CONTROL.sub("", text)


def _mask_spans(text: str, spans: Iterable[Span]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += text[position:start], MASK
        position = max(position, end)
    return "".join([*pieces, text[position:]])
