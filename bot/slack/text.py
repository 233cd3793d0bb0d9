"""Slack's markup, turned back into what was typed."""

import re

_MARKUP = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")


def plain(text: str) -> str:
    """Unwrap links and mentions, then decode the three entities that Slack writes."""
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
