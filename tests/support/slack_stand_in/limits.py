"""Slack's limits on what is sent, and on how fast."""

import re
from collections import defaultdict, deque

from tests.support.slack_stand_in.messages import markup, walk

ACKNOWLEDGE_SECONDS = 3
RESPONSE_URL_USES, RESPONSE_URL_SECONDS = 5, 30 * 60
POST_TEXT, UPDATE_TEXT = 40_000, 4_000
MESSAGE_BLOCKS, HOME_BLOCKS = 50, 100
POST_BURST = 5
CONNECTIONS = 10
PER_MINUTE = {"chat.update": 50, "usergroups.users.list": 20, "views.publish": 100, "users.info": 100}
PER_MINUTE["apps.connections.open"] = 30  # Tier 1, which is one a minute with bursts of no stated size

# Type, path, greatest length, whether it is required. Nothing that is present may be empty.
LENGTHS = [
    ("section", "text.text", 3000, False),
    ("section", "fields", 10, False),
    ("header", "text.text", 150, True),
    ("actions", "elements", 25, True),
    ("context", "elements", 10, True),
    ("button", "text.text", 75, True),
    ("button", "value", 2000, False),
    ("button", "action_id", 255, False),
    ("mrkdwn", "text", 3000, True),
    ("plain_text", "text", 3000, True),
    ("text", "text", POST_TEXT, True),
]
BLOCK_TYPES = {"actions", "context", "divider", "header", "image", "input", "markdown", "rich_text", "section"}
PING = re.compile(r"<!(?:channel|here|everyone|subteam\^)[^>]*>")


def block_breaches(blocks, most):
    """Yield each reason that Slack would have to refuse these blocks."""
    if not isinstance(blocks, list) or not all(isinstance(b, dict) and b.get("type") in BLOCK_TYPES for b in blocks):
        yield "blocks must be a list of known blocks"
        return
    if len(blocks) > most:
        yield f"{len(blocks)} blocks, over {most}"
    for kind, path, longest, required in LENGTHS:
        for value in walk(blocks, kind):
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if value is None and not required:
                continue
            if not isinstance(value, str | list) or not 0 < len(value) <= longest:
                yield f"{kind} {path} must have a length of 1 to {longest}: {value!r:.80}"
    for section in walk(blocks, "section"):
        if not section.get("text") and not section.get("fields"):
            yield "section has neither text nor fields"
        if any(len(field.get("text", "")) > 2000 for field in section.get("fields") or []):
            yield "section field is over 2000"
    for node in walk(blocks, "header", "button"):
        if not any(walk(node.get("text"), "plain_text")):
            yield f"{node['type']} text must be plain_text"
    yield from _repeats(blocks, "block_id")
    for block in walk(blocks, "actions"):
        yield from _repeats(block.get("elements") or [], "action_id")


def _repeats(nodes, key):
    ids = [node[key] for node in nodes if key in node]
    return [f"{key} {name!r} is repeated" for name in sorted(set(ids)) if ids.count(name) > 1]


def pings(text, blocks):
    """Yield whatever could notify a crowd. Slack accepts all of it, which is the danger."""
    for ping in PING.findall("\n".join(markup(text, blocks))):
        yield f"unescaped {ping}"
    for node in walk(blocks, "broadcast", "usergroup"):
        yield f"rich text pings a {node['type']}"
    for node in walk(blocks, "mrkdwn"):
        if node.get("verbatim") is not True:
            yield f"mrkdwn without verbatim: {node['text']!r:.80}"


class RateLimits:
    """A token bucket for the posts to each channel, and a sliding minute for each other method."""

    def __init__(self):
        self._full_at = {}
        self._recent = defaultdict(deque)

    def spend(self, method, channel, now):
        """Count a call and return 0, or return the seconds until it would be allowed."""
        if method == "chat.postMessage":
            # A token comes back each second, so the time at which the bucket is full again is its whole state.
            owed = max(self._full_at.get(channel, now) - now, 0)
            if owed > POST_BURST - 1:
                return owed - (POST_BURST - 1)
            self._full_at[channel] = now + owed + 1
        elif method in PER_MINUTE:
            recent = self._recent[method]
            while recent and recent[0] <= now - 60:
                recent.popleft()
            if len(recent) == PER_MINUTE[method]:
                return recent[0] + 60 - now
            recent.append(now)
        return 0
