"""The state of the workspace, and the rules for writing to it."""

import itertools
import secrets
import threading
import time
from dataclasses import dataclass, field, replace

from tests.support.slack_stand_in import limits
from tests.support.slack_stand_in.messages import BOT_USER, Message, Version, walk

SCOPES = {"commands", "chat:write", "app_mentions:read", "im:history", "files:write", "usergroups:read", "users:read"}
SCOPES |= {"channels:read", "groups:read", "files:read"}


class Refusal(Exception):
    """Slack's `ok: false`. A `breach` says how the client itself broke a rule."""

    def __init__(self, error, *, breach=None, status=200, retry_after=None, **details):
        self.error, self.breach, self.status = error, breach, status
        self.retry_after, self.details = retry_after, details


@dataclass
class Call:
    method: str
    args: dict
    error: str | None = None
    at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class File:
    sequence: int
    name: str
    content: str
    channel: str | None
    thread: str | None
    title: str | None
    comment: str | None


@dataclass
class ResponseUrl:
    channel: str
    user: str
    original: Message | None
    issued_at: float
    uses: int = 0


class Workspace:
    """Whoever changes it, or iterates over one of its dictionaries, holds `lock`."""

    def __init__(self, url):
        self.url = url
        self.lock = threading.RLock()
        self.tokens = {kind: f"{kind}-1-{secrets.token_hex(12)}" for kind in ("xoxb", "xapp")}
        self.revoked = False
        self.bot_name = "onelane"
        self.scopes = set(SCOPES)
        self.users = {"U0ANN": "Ann", "U0BOB": "Bob", "U0EVE": "Eve", BOT_USER: "onelane"}
        self.timezones = {}  # by user, the one in their profile
        self.groups = {"S0ONCALL": []}
        self.channels = {"C0DEPLOYS": True, "C0SITE": True, "C0OTHER": False}
        self.archived = set()
        self.posted = {}  # ts: Message, in order of posting
        self.threads = set()  # the ts of each message that has a reply
        self.homes = {}
        self.uploads = {}
        self.said = []  # the messages of people and of other apps, as events
        self.shared = {}  # by key, what Slack says of a shared file
        self.downloads = {}  # by key, a shared file's bytes, or a coroutine function that answers for it
        self.response_urls = {}
        self.files, self.calls, self.violations = [], [], []
        self.throttled = 0
        self.skipped = 0
        self.sequence = itertools.count(1)
        self._microseconds = 0

    def now(self):
        return time.monotonic() + self.skipped

    def new_ts(self, age=0):
        with self.lock:
            self._microseconds = max(self._microseconds + 1, time.time_ns() // 1000)
            return "{}.{:06}".format(*divmod(self._microseconds - round(age * 1e6), 10**6))

    def new_response_url(self, channel, user, original=None):
        key = secrets.token_hex(12)
        with self.lock:
            self.response_urls[key] = ResponseUrl(channel, user, original, self.now())
        return f"{self.url}/response_url/{key}"

    def open_direct(self, user):
        channel = "D" + user[1:]
        with self.lock:
            self.channels[channel] = True
        return channel

    def writable(self, channel):
        if channel in self.users:
            raise Refusal("channel_not_found", breach=f"{channel} is a user, and this needs a conversation ID")
        if channel not in self.channels:
            raise Refusal("channel_not_found")
        if channel in self.archived:
            raise Refusal("is_archived")
        if not self.channels[channel]:
            raise Refusal("not_in_channel")
        return channel

    def check(self, text, blocks, *, longest=limits.POST_TEXT, most=limits.MESSAGE_BLOCKS, error="invalid_blocks"):
        if len(text) > longest:
            raise Refusal("msg_too_long", breach=f"text of {len(text)} characters, over {longest}")
        if breaches := list(limits.block_breaches(blocks, most)):
            raise Refusal(error, breach="; ".join(breaches), response_metadata={"messages": breaches})
        self.violations.extend(limits.pings(text, blocks))

    def post(self, channel, args, *, visible_to=None):
        thread = args.get("thread_ts") or None
        broadcast = bool(thread and args.get("reply_broadcast") and not visible_to)
        body = self._body(args, limits.POST_TEXT)
        ts = self.new_ts()
        self.posted[ts] = Message(
            Version(
                next(self.sequence), channel, ts, **body, thread_ts=thread, broadcast=broadcast, visible_to=visible_to
            )
        )
        if thread and not visible_to:
            self.threads.add(thread)
        elif thread and thread not in self.threads:  # Slack says "ok", and shows it to nobody
            self.violations.append(f"an ephemeral message in a thread that has no replies: {self.posted[ts]}")
            return self.posted.pop(ts)
        return self.posted[ts]

    def update(self, message, args):
        if message is None or message.deleted:
            raise Refusal("message_not_found")
        body = self._body(args, limits.UPDATE_TEXT)
        if any(walk(message.blocks, "rich_text")) != any(walk(body["blocks"], "rich_text")):
            raise Refusal("block_mismatch", breach="rich_text must be in every version of a message or in none")
        message.versions.append(replace(message.versions[-1], sequence=next(self.sequence), **body))

    def _body(self, args, longest):
        text, blocks = args.get("text") or "", args.get("blocks") or []
        if not text and not blocks:
            raise Refusal("no_text", breach="neither text nor blocks")
        self.check(text, blocks, longest=longest)
        if not (metadata := args.get("metadata")):
            return {"text": text, "blocks": blocks}
        if not {"event_type", "event_payload"} <= set(metadata):
            raise Refusal("invalid_metadata_format", breach="metadata needs event_type and event_payload")
        return {"text": text, "blocks": blocks, "metadata": metadata}
