"""What the bot wrote, as a person reads it."""

import re
from dataclasses import dataclass
from functools import cached_property

TEAM, APP, BOT, BOT_USER = "T0TEAM", "A0ONELANE", "B0BOT", "U0BOT"


def walk(tree, *types):
    """Yield the Block Kit objects of these types, at any depth, in reading order."""
    if isinstance(tree, dict):
        if tree.get("type") in types:
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from walk(branch, *types)


def markup(text, blocks):
    """The texts in which Slack acts on `<…>`."""
    return [text, *(node.get("text", "") for node in walk(blocks, "mrkdwn"))]


def present(**fields):
    """Slack leaves out a field that has no value."""
    return {name: value for name, value in fields.items() if value}


def unescape(text):
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


@dataclass(frozen=True, repr=False)
class Version:
    """A message at one moment. A Home view is one without a channel."""

    sequence: int  # Orders all versions of all messages, and files.
    channel: str | None
    ts: str
    text: str
    blocks: list
    thread_ts: str | None = None
    broadcast: bool = False
    visible_to: str | None = None
    metadata: dict | None = None

    @cached_property
    def content(self):
        """The fallback text, then every text in the blocks, button labels included."""
        lines = [unescape(self.text)]
        for node in walk(self.blocks, "mrkdwn", "plain_text", "text", "link"):
            text = node.get("text") or node["url"]
            # The leaves of rich text are literal, so an entity there is what the reader sees.
            lines.append(text if node["type"] in ("text", "link") else unescape(text))
        return "\n".join(filter(None, lines))

    @cached_property
    def buttons(self):
        """Label: value."""
        return {unescape(button["text"]["text"]): button.get("value") for button in walk(self.blocks, "button")}

    @cached_property
    def mentions(self):
        """The set of user IDs."""
        written = re.findall(r"<@(\w+)[|>]", "\n".join(markup(self.text, self.blocks)))
        return {*written, *(node["user_id"] for node in walk(self.blocks, "user"))}

    def as_json(self):
        """The message as Slack shows it to the bot."""
        author = {"user": BOT_USER, "bot_id": BOT, "app_id": APP, "team": TEAM}
        extras = present(blocks=self.blocks, thread_ts=self.thread_ts, metadata=self.metadata)
        return {"type": "message", "ts": self.ts, "text": self.text, **author, **extras}

    def __repr__(self):
        place = [
            self.channel or "Home",
            self.ts,
            self.thread_ts and f"in thread {self.thread_ts}",
            self.broadcast and "broadcast",
            self.visible_to and f"only for {self.visible_to}",
        ]
        return f"[{' · '.join(filter(None, place))}] " + self.content.replace("\n", "\n    ")


class Message:
    """A message through all its updates. It has the attributes of its newest version."""

    def __init__(self, first):
        self.versions = [first]
        self.deleted = False

    def __getattr__(self, name):
        return getattr(self.versions[-1], name)

    def __repr__(self):
        return "(deleted) " * self.deleted + repr(self.versions[-1])
