"""The Slack app that onelane needs: its tokens, its scopes, and a link that creates it."""

import json
import re
from urllib.parse import quote

TOKENS = {"SLACK_BOT_TOKEN": "xoxb-", "SLACK_APP_TOKEN": "xapp-"}  # and how each starts
SCOPES = {
    "commands": "take its slash command",
    "app_mentions:read": "take mentions",
    "im:history": "take direct messages",
    "chat:write": "post and update cards",
    "files:write": "send logs and diffs",
    "users:read": "show names",
    "usergroups:read": "see who is in a listed group",
    "channels:read": "check that it is in a public channel",
    "groups:read": "check that it is in a private channel",
}
# The bot works without these. A new app has the first, and the others only if its owner chooses.
FILE_SCOPES = {"files:read": "give agents the screenshots and files that are sent with a request"}
HISTORY_SCOPES = {
    "channels:history": "give agents the thread of an `ask` in a public channel",
    "groups:history": "do so in a private channel",
}
# With a channel's messages too, the bot would read everything there, and get each mention twice.
EVENTS = ("app_mention", "message.im", "app_home_opened")


def app_name(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 _-]{0,30}", name := str(value).strip()):
        raise ValueError('must be up to 31 letters, digits, spaces, - or _, such as "onelane-laptop".')
    return name


def slash_command(value: object) -> str:
    if not re.fullmatch(r"/[a-z0-9_-]{1,31}", command := "/" + str(value).removeprefix("/")):
        raise ValueError('must be up to 31 small letters, digits, - or _, such as "/laptop".')
    return command


def slug(name: str) -> str:
    """Write an app's name as Slack takes it for a bot user or a command."""
    return name.lower().replace(" ", "-")


def creation_link(name: str, command: str, *, history: bool = False) -> str:
    # With `should_escape`, Slack would rewrite links and names in the text, and it could not be had as typed.
    slash = {"command": command, "description": "Commit, deploy, status", "usage_hint": "help", "should_escape": False}
    home = {"home_tab_enabled": True, "messages_tab_enabled": True, "messages_tab_read_only_enabled": False}
    manifest = {
        "display_information": {"name": name, "description": "Commits and deploys take turns."},
        "features": {"app_home": home, "bot_user": {"display_name": slug(name)}, "slash_commands": [slash]},
        "oauth_config": {"scopes": {"bot": [*SCOPES, *FILE_SCOPES, *(HISTORY_SCOPES if history else ())]}},
        "settings": {
            "event_subscriptions": {"bot_events": EVENTS},
            "interactivity": {"is_enabled": True},
            "socket_mode_enabled": True,
            "token_rotation_enabled": False,
        },
    }
    encoded = quote(json.dumps(manifest, separators=(",", ":")), safe="")
    return f"https://api.slack.com/apps?new_app=1&manifest_json={encoded}"
