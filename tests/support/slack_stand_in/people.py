"""What people do in Slack, as the payloads that the bot receives."""

import secrets

from tests.support.slack_stand_in.messages import APP, BOT_USER, TEAM, Message, present, unescape, walk
from tests.support.slack_stand_in.socket_mode import Delivery

ANN, DEPLOYS = "U0ANN", "C0DEPLOYS"


class People:
    """The half of `Slack` that acts. It needs `_workspace` and `_deliver` from the other half."""

    def command(self, text, *, user=ANN, channel=DEPLOYS, wait=True):
        payload = {
            "command": "/onelane",
            "text": text,
            "api_app_id": APP,
            "team_id": TEAM,
            "team_domain": "acme",
            "is_enterprise_install": "false",
            "channel_id": channel,
            "channel_name": _channel_name(channel),
            "user_id": user,
            "user_name": self._handle_of(user),
            "trigger_id": self._trigger_id(),
            "response_url": self._workspace.new_response_url(channel, user),
        }
        if channel == "D" + user[1:]:
            self._workspace.open_direct(user)
        return self._deliver(Delivery("slash_commands", payload, channel=channel), wait)

    def mention(self, text, *, user=ANN, channel=DEPLOYS, **options):
        """The mention goes in front, unless the text has it already."""
        return self._say({"type": "app_mention"}, _addressed(text), user, channel, **options)

    def direct(self, text, *, user=ANN, **options):
        channel = self._workspace.open_direct(user)
        return self._say({"type": "message", "channel_type": "im"}, text, user, channel, **options)

    def chat(self, text, *, user=ANN, channel=DEPLOYS, thread=None, **fields):
        """A message that is not for the bot, so that it gets no event. Return its ts."""
        message = {"type": "message", "user": user, "text": text, "channel": channel, "ts": self._workspace.new_ts()}
        self._workspace.said.append(message | present(thread_ts=thread) | fields)
        return message["ts"]

    def file(self, name, content, **fields):
        """An uploaded file, for a message's `files`. `content` may be a coroutine function that answers for it."""
        key = "F" + secrets.token_hex(5).upper()
        self._workspace.downloads[key] = content
        size = len(content) if isinstance(content, bytes) else 1
        file = {"id": key, "name": name, "size": size, "url_private": f"{self._workspace.url}/files-pri/{key}"} | fields
        self._workspace.shared[key] = file
        return file

    def edit(self, delivery, text, *, wait=True):
        """A mention is raised again with `edited` set. A direct message raises `message_changed`."""
        event, now = delivery.payload["event"], self._workspace.new_ts()
        edited = {"edited": {"user": event["user"], "ts": now}}
        if event["type"] == "app_mention":
            return self._event(event | edited | {"text": _addressed(text), "event_ts": now}, wait)
        return self._change(event, edited | {"text": text}, wait)

    def preview_link(self, delivery, *, wait=True):
        preview = {"id": 1, "title": "Example", "from_url": "https://example.com/"}
        return self._change(delivery.payload["event"], {"attachments": [preview]}, wait)

    def open_home(self, user=ANN, *, tab="home", wait=True):
        workspace = self._workspace
        event = {"type": "app_home_opened", "user": user, "channel": workspace.open_direct(user), "tab": tab}
        home = workspace.homes.get(user)
        return self._event(event | present(event_ts=workspace.new_ts(), view=home and _view(home)), wait)

    def redeliver(self, delivery, *, wait=True):
        """The same payload in a new envelope."""
        again = Delivery(
            delivery.kind, delivery.payload, channel=delivery.channel, ts=delivery.ts, attempt=delivery.attempt + 1
        )
        return self._deliver(again, wait)

    def tap(self, message, label, *, user=None, value=None, wait=True):
        """By default Ann taps, or the one person who can see it. `value` chooses among buttons of one label."""
        seen = message.versions[-1] if isinstance(message, Message) else message
        user = user or seen.visible_to or ANN
        assert seen.visible_to in (None, user), f"{user} cannot see {seen}"
        payload = {
            "type": "block_actions",
            "api_app_id": APP,
            "team": {"id": TEAM, "domain": "acme"},
            "enterprise": None,
            "is_enterprise_install": False,
            "user": {"id": user, "username": self._handle_of(user), "name": self._handle_of(user), "team_id": TEAM},
            "trigger_id": self._trigger_id(),
            "actions": [_action(seen, label, value) | {"action_ts": self._workspace.new_ts()}],
        }
        if seen.channel:
            payload |= self._in_message(seen, user)
        else:
            payload |= {"container": {"type": "view", "view_id": seen.ts}, "view": _view(seen)}
        return self._deliver(Delivery("interactive", payload, channel=seen.channel), wait)

    def _in_message(self, seen, user):
        workspace = self._workspace
        # With its first reply, a message gains a `thread_ts` of its own.
        thread = present(thread_ts=seen.ts if seen.ts in workspace.threads else seen.thread_ts)
        ephemeral = bool(seen.visible_to)
        container = {"type": "message", "message_ts": seen.ts, "channel_id": seen.channel, "is_ephemeral": ephemeral}
        return {
            "container": container | thread,
            "channel": {"id": seen.channel, "name": _channel_name(seen.channel)},
            "state": {"values": {}},
            "response_url": workspace.new_response_url(seen.channel, user, workspace.posted[seen.ts]),
            # Slack keeps no copy of an ephemeral message, so it has none to send back.
            **present(message=not ephemeral and seen.as_json() | thread),
        }

    def _say(self, kind, text, user, channel, *, thread=None, age=0, retry=False, bot=False, files=(), wait=True):
        ts = self._workspace.new_ts(age)
        event = kind | {"user": user, "text": text, "channel": channel, "team": TEAM, "ts": ts, "event_ts": ts}
        if thread:
            self._workspace.threads.add(thread)
        if bot:
            event |= {"user": "U0OTHERBOT", "bot_id": "B0OTHERBOT", "app_id": "A0OTHERBOT"}
        if files:
            event |= {"files": list(files)} | present(subtype=kind["type"] == "message" and "file_share")
        event |= present(thread_ts=thread)
        self._workspace.said.append(event)
        return self._event(event, wait, attempt=int(retry))

    def _change(self, event, changes, wait):
        now, channel = self._workspace.new_ts(), event["channel"]
        before = {key: event[key] for key in ("user", "text", "ts", "thread_ts") if key in event} | {"type": "message"}
        change = {"type": "message", "subtype": "message_changed", "hidden": True, "ts": now, "event_ts": now}
        place = {"channel": channel, "channel_type": event.get("channel_type", "channel")}
        return self._event(change | place | {"message": before | changes, "previous_message": before}, wait)

    def _event(self, event, wait, attempt=0):
        payload = {
            "type": "event_callback",
            "api_app_id": APP,
            "team_id": TEAM,
            "event": event,
            "event_id": "Ev" + secrets.token_hex(6).upper(),
            "event_time": int(float(event["event_ts"])),
            "authorizations": [{"enterprise_id": None, "team_id": TEAM, "user_id": BOT_USER, "is_bot": True}],
            "is_ext_shared_channel": False,
        }
        delivery = Delivery("events_api", payload, channel=event["channel"], ts=event.get("ts"), attempt=attempt)
        return self._deliver(delivery, wait)

    def _handle_of(self, user):
        return self._workspace.users.get(user, "guest").lower()

    def _trigger_id(self):
        return f"{self._workspace.new_ts()}.{secrets.token_hex(16)}"


def _addressed(text):
    return text if f"<@{BOT_USER}" in text else f"<@{BOT_USER}> {text}"


def _channel_name(channel):
    return "directmessage" if channel.startswith("D") else channel[2:].lower()


def _view(home):
    return {"id": home.ts, "type": "home", "team_id": TEAM, "blocks": home.blocks, "state": {"values": {}}}


def _action(seen, label, value):
    # Slack makes up the IDs that the bot left out.
    found = [
        {"action_id": "a+Id", **button, "block_id": block.get("block_id", f"b+{index}")}
        for index, block in enumerate(seen.blocks)
        for button in walk(block, "button")
        if unescape(button["text"]["text"]) == label and value in (None, button.get("value"))
    ]
    assert found, f"There is no button {label!r} on {seen}"
    values = {action.get("value") for action in found}
    assert len(values) == 1, f"Several buttons say {label!r}. Choose with value=, from {values}"
    return found[0]
