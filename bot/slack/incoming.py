"""Read a message that Slack has sent: its text as it was typed, its files, and all else that it shows."""

import re
from collections.abc import Iterator
from typing import Any

from onelane.jobs.model import Attachment

Payload = dict[str, Any]

TYPED = (None, "thread_broadcast", "file_share")  # every other subtype is an edit, a preview or a notice
_MARKUP = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_WORDS = ("pretext", "title", "title_link", "text", "value", "url")


def files_of(message: Payload) -> tuple[Attachment, ...]:
    return tuple(map(attachment, message.get("files") or ()))


def attachment(file: Payload) -> Attachment:
    """One of Slack's files. An external one gets no address: its sender chose that, and could name an API method."""
    url = "" if file.get("is_external") else file.get("url_private") or ""
    return Attachment(file.get("name") or file.get("title") or "", url, file.get("size") or 0, file.get("id") or "")


def words_in(part: object) -> Iterator[str]:
    """The text in blocks and attachments, which is where most alerts have theirs."""
    if isinstance(part, list):
        for item in part:
            yield from words_in(item)
    elif isinstance(part, dict) and part.get("type") != "actions":
        yield from (as_typed(part[key]) for key in _WORDS if isinstance(part.get(key), str))
        yield from words_in(list(part.values()))


def as_typed(text: str) -> str:
    """Turn Slack's markup back into what was typed: unwrap links and mentions, then decode its three entities."""
    # `html.unescape` knows too many entities: it would corrupt `&copy=2` in an address.
    return _MARKUP.sub(_unwrap, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _unwrap(markup: re.Match[str]) -> str:
    address, label = markup.groups()
    if address.startswith(("@", "#")):
        return address[0] + (label or address).removeprefix(address[0])
    if address.startswith("!"):
        return label or "@" + address[1:].removeprefix("subteam^")
    if not label or "…" in label:  # Slack shortens the label of a long pasted address
        return address.removeprefix("mailto:").removeprefix("tel:")
    if label.lower() in address.lower() or address.startswith("tel:"):
        return label
    # Someone put a link on these words, and an agent or a commit message needs where it leads.
    return f"{label} ({address})"
