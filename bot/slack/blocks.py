"""Render replies as Slack blocks, within Slack's limits. Only here is text escaped for Slack."""

import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import quote

from onelane.bot.reply import Buttons, Footnote, Heading, Hyperlink, Output, Part, Patch, Prose, Reply, Text
from onelane.bot.slack import markdown
from onelane.jobs.commands import VERBS, line
from onelane.jobs.model.access import is_group
from onelane.jobs.model.command import Offer
from onelane.jobs.text import shorten

Block = dict[str, Any]

_MAX_SECTION = 2900
_MAX_PROSE = 5000  # tables and links grow when laid out, and past this would crowd out a diff and its buttons
_MAX_LABEL = 75
_MAX_VALUE = 2000
_MAX_IN_A_ROW = 25
_SURE_TO_FIT = re.compile(r".{1,500}", re.DOTALL)  # a section, however much of it has to be escaped
_INVISIBLE = "\u200d"
_EMPHASIS = re.compile(r"(?<![^\W_])([*_~])(?=\S[^\n]{0,200}?\1)")


class Limits(NamedTuple):
    blocks: int
    characters: int


MESSAGE = Limits(50, 11_000)  # Slack refuses a message of much more text than this, whatever its blocks
HOME = Limits(100, 60_000)


def payload(reply: Reply, message: int = 0, spent: Sequence[str] = (), limits: Limits = MESSAGE) -> dict[str, Any]:
    """A reply's `text` and `blocks`. A row of buttons names its message and itself, so that a tap can mark it used."""
    pings = "".join(f"<!subteam^{who}> " if is_group(who) else f"<@{who}> " for who in reply.mention[:30])
    headline = pings + fit(reply.headline, 1500)
    blocks = [_section(headline)]
    used = len(headline)
    for block in _blocks(reply.parts, message, spent):
        used += len(block["text"]["text"]) if "text" in block else 0
        if len(blocks) >= limits.blocks - 2 or used > limits.characters:
            blocks.append(_context("… There is more than Slack can show. Name a project, or use a terminal."))
            break
        if limits is HOME and blocks[-1]["type"] == "actions":
            blocks.append({"type": "divider"})
        if "block_id" in block:
            block["block_id"] += f":{len(blocks)}"
        blocks.append(block)
    return {"text": headline, "blocks": blocks}


def escape(text: str) -> str:
    """Make Slack show a text as it is. Backticks in ones and twos are left, since they only change the typeface."""
    return _EMPHASIS.sub(rf"{_INVISIBLE}\1{_INVISIBLE}", _literal(text))


def fit(text: str, length: int) -> str:
    """Escape, then shorten without cutting through an entity."""
    return re.sub(r"&\w*…$", "…", shorten(escape(text[: length + 1]), length))


def link(label: str, url: str) -> str:
    address = quote(url[:_MAX_VALUE], safe="%/:?#[]@!$&'()*+,;=~").replace("&", "&amp;")
    if not re.match(r"https?://", url) or len(address) >= _MAX_VALUE:
        return fit(url, _MAX_VALUE)
    return f"<{address}|{fit(label, 300)}>"


def _literal(text: str) -> str:
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Slack looks for a bare @channel in the fallback text too, which has no `verbatim`.
    unpinged = re.sub(r"@(?=channel|here|everyone)", f"@{_INVISIBLE}", escaped)
    return re.sub(r"`{3,}", lambda fence: _INVISIBLE.join(fence[0]), unpinged)


def _blocks(parts: Sequence[Part], message: int, spent: Sequence[str]) -> Iterator[Block]:
    for flowing, run in groupby(parts, lambda part: isinstance(part, Text | Heading | Hyperlink)):
        if flowing:
            yield from map(_section, _pack([_line(part) for part in run]))
            continue
        for part in run:
            match part:
                case Footnote():
                    yield _context(fit(part.text, _MAX_SECTION))
                case Output() if part.text.strip():
                    yield _section(_fenced_tail(part.text))
                case Prose():
                    sections = _pack(list(_prose(part.text)))
                    yield from map(_section, sections if len("".join(sections)) <= _MAX_PROSE else _fenced(part.text))
                case Patch():
                    yield from map(_section, _fenced(part.text))
                case Buttons():
                    yield from _rows(part.offers, message, spent)


def _line(part: Part) -> str:
    if isinstance(part, Hyperlink):
        return link(part.label, part.url)
    assert isinstance(part, Text | Heading)
    return f"\n*{fit(part.text, 300)}*" if isinstance(part, Heading) else fit(part.text, _MAX_SECTION)


def _prose(text: str) -> Iterator[str]:
    for piece in markdown.read(text):
        if isinstance(piece, str):
            yield from _fenced(piece)
        else:
            yield from _pack([text for span in piece for text in _span(span)], between="") or [""]


def _span(span: markdown.Span) -> list[str]:
    match span.kind:
        case "markup":
            return [span.text]
        case "link":
            return [link(span.text, span.url)]
        case "code":
            return [f"`{_literal(text)}`" for text in _SURE_TO_FIT.findall(span.text)]
    return [escape(text) for text in _SURE_TO_FIT.findall(span.text)]


def _fenced(text: str) -> list[str]:
    """Fence all of a preformatted text, in as many sections as it takes."""
    lines = [_literal(piece) for line in text.split("\n") for piece in _SURE_TO_FIT.findall(line) or [""]]
    return [f"```\n{section}\n```" for section in _pack(lines)]


def _pack(lines: list[str], between: str = "\n") -> list[str]:
    """Join lines into as few sections as they fit in."""
    sections: list[str] = []
    for text in lines:
        if sections and len(sections[-1]) + len(text) < _MAX_SECTION:
            sections[-1] += between + text
        else:
            sections.append(text)
    return [section.strip("\n") for section in sections if section.strip()]


def _fenced_tail(text: str) -> str:
    escaped = _literal(text[-_MAX_SECTION:])
    if len(escaped) > _MAX_SECTION:
        escaped = "…" + re.sub(r"^\w*;", "", escaped[-_MAX_SECTION:])
    return "```" + re.sub(r"^(?=`)|(?<=`)\Z", _INVISIBLE, escaped) + "```"


def _rows(offers: Sequence[Offer], message: int, spent: Sequence[str]) -> Iterator[Block]:
    row = f"{zlib.crc32(repr([line(offer.command) for offer in offers]).encode()):08x}"
    # A line that is too long for a button is left out, since a shortened one would be another command.
    shown = [
        offer for offer in offers if len(line(offer.command)) <= _MAX_VALUE and (row not in spent or _only_reads(offer))
    ]
    for start in range(0, len(shown), _MAX_IN_A_ROW):
        elements = [_button(offer, number) for number, offer in enumerate(shown[start : start + _MAX_IN_A_ROW])]
        yield {"type": "actions", "block_id": f"{message}:{row}", "elements": elements}


def _only_reads(offer: Offer) -> bool:
    verb = VERBS.get(offer.verb)
    return bool(verb and verb.reads)


def _button(offer: Offer, number: int) -> Block:
    label = offer.label.replace("<", "‹").replace(">", "›")
    text = {"type": "plain_text", "text": shorten(label, _MAX_LABEL)}
    style = VERBS[offer.verb].style if not number and offer.verb in VERBS else None
    button = {"type": "button", "action_id": f"line-{number}", "text": text, "value": line(offer.command)}
    return button | ({"style": style} if style else {})


def _section(text: str) -> Block:
    return {"type": "section", "text": _mrkdwn(text)}


def _context(text: str) -> Block:
    return {"type": "context", "elements": [_mrkdwn(text)]}


def _mrkdwn(text: str) -> Block:
    return {"type": "mrkdwn", "text": text, "verbatim": True}
