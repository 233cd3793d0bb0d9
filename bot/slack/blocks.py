"""Render replies as Slack blocks, within Slack's limits."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from onelane.bot.reply import Buttons, Footnote, Heading, Hyperlink, Output, Part, Patch, Prose, Reply, Text
from onelane.bot.slack.mrkdwn import MAX_SECTION, fenced, fenced_tail, fit, from_markdown, link, pack
from onelane.jobs.commands import VERBS, line
from onelane.jobs.model import Offer, is_group
from onelane.jobs.text import checksum, shorten

Block = dict[str, Any]

_MAX_LABEL = 75
_MAX_VALUE = 2000
_MAX_IN_A_ROW = 25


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


def _blocks(parts: Sequence[Part], message: int, spent: Sequence[str]) -> Iterator[Block]:
    for flowing, run in groupby(parts, lambda part: isinstance(part, Text | Heading | Hyperlink)):
        if flowing:
            yield from map(_section, pack([_line(part) for part in run]))
            continue
        for part in run:
            match part:
                case Footnote():
                    yield _context(fit(part.text, MAX_SECTION))
                case Output() if part.text.strip():
                    yield _section(fenced_tail(part.text))
                case Prose():
                    yield from map(_section, from_markdown(part.text))
                case Patch():
                    yield from map(_section, fenced(part.text))
                case Buttons():
                    yield from _rows(part.offers, message, spent)


def _line(part: Part) -> str:
    if isinstance(part, Hyperlink):
        return link(part.label, part.url)
    assert isinstance(part, Text | Heading)
    return f"\n*{fit(part.text, 300)}*" if isinstance(part, Heading) else fit(part.text, MAX_SECTION)


def _rows(offers: Sequence[Offer], message: int, spent: Sequence[str]) -> Iterator[Block]:
    row = checksum([line(offer.command) for offer in offers])
    usable = [offer for offer in offers if row not in spent or VERBS[offer.verb].reads]
    # A line that is too long for a button is left out, since a shortened one would be another command.
    shown = [offer for offer in usable if len(line(offer.command)) <= _MAX_VALUE]
    for start in range(0, len(shown), _MAX_IN_A_ROW):
        elements = [_button(offer, number) for number, offer in enumerate(shown[start : start + _MAX_IN_A_ROW])]
        yield {"type": "actions", "block_id": f"{message}:{row}", "elements": elements}


def _button(offer: Offer, number: int) -> Block:
    label = offer.label.replace("<", "‹").replace(">", "›")
    text = {"type": "plain_text", "text": shorten(label, _MAX_LABEL)}
    style = None if number else VERBS[offer.verb].style
    button = {"type": "button", "action_id": f"line-{number}", "text": text, "value": line(offer.command)}
    return button | ({"style": style} if style else {})


def _section(text: str) -> Block:
    return {"type": "section", "text": _mrkdwn(text)}


def _context(text: str) -> Block:
    return {"type": "context", "elements": [_mrkdwn(text)]}


def _mrkdwn(text: str) -> Block:
    return {"type": "mrkdwn", "text": text, "verbatim": True}
