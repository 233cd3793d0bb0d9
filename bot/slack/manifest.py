"""The Slack app that onelane needs, as a link that creates it."""

import json
from urllib.parse import quote

SCOPES = {
    "commands": "take /onelane",
    "app_mentions:read": "take @onelane",
    "im:history": "take direct messages",
    "chat:write": "post and update cards",
    "files:write": "send logs and diffs",
    "users:read": "show names",
    "usergroups:read": "see who is in a listed group",
    "channels:read": "check that it is in a public channel",
    "groups:read": "check that it is in a private channel",
}
# With a channel's messages too, the bot would read everything there, and get each mention twice.
EVENTS = ("app_mention", "message.im", "app_home_opened")

MANIFEST = {
    "display_information": {"name": "onelane", "description": "Commits and deploys take turns."},
    "features": {
        "app_home": {"home_tab_enabled": True, "messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        "bot_user": {"display_name": "onelane"},
        "slash_commands": [{"command": "/onelane", "description": "Commit, deploy, status", "usage_hint": "help"}],
    },
    "oauth_config": {"scopes": {"bot": list(SCOPES)}},
    "settings": {
        "event_subscriptions": {"bot_events": EVENTS},
        "interactivity": {"is_enabled": True},
        "socket_mode_enabled": True,
    },
}


def creation_link() -> str:
    manifest = json.dumps(MANIFEST, separators=(",", ":"))
    return f"https://api.slack.com/apps?new_app=1&manifest_json={quote(manifest, safe='')}"
