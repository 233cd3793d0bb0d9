"""The Slack app's manifest asks for what the code uses."""

import ast
import json
from urllib.parse import parse_qs, urlsplit

from slack_sdk.web.async_base_client import AsyncBaseClient
from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.slack.manifest import creation_link
from tests.support import ROOT
from tests.support.slack_stand_in.methods import METHODS
from tests.support.slack_stand_in.workspace import SCOPES

MANIFEST = json.loads(parse_qs(urlsplit(creation_link("onelane", "/onelane")).query)["manifest_json"][0])
NODES = [node for file in (ROOT / "bot").rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
EVENT_SCOPES = {"app_mention": "app_mentions:read", "message.im": "im:history", "app_home_opened": None}


def methods_called():
    in_sdk = set(dir(AsyncWebClient)) - set(dir(AsyncBaseClient))
    names = {node.attr for node in NODES if isinstance(node, ast.Attribute)}
    assert "api_call" not in names, "A method that is named in a string would be missed here."
    called = {name.replace("_", ".") for name in names & in_sdk}
    return {"files.completeUploadExternal" if name == "files.upload.v2" else name for name in called}


def listeners(kind):
    calls = [node for node in NODES if isinstance(node, ast.Call)]
    return [call.args[0] for call in calls if ast.unparse(call.func) == f"app.{kind}"]


def events_heard():
    names = {event.value for event in listeners("event") if isinstance(event, ast.Constant)}
    return {"message.im" if name == "message" else name for name in names}


def test_the_manifest_has_the_events_that_the_code_listens_for_and_no_more():
    assert set(MANIFEST["settings"]["event_subscriptions"]["bot_events"]) == events_heard()


def test_the_manifest_has_the_scopes_that_the_code_needs_and_no_more():
    needed = {METHODS[name][2] for name in methods_called()} | {EVENT_SCOPES[name] for name in events_heard()}
    needed |= {"commands"} if listeners("command") else set()
    needed |= {"groups:read"} if "channels:read" in needed else set()  # the same methods, for a private channel
    needed |= {"files:read"}  # a download calls no method
    assert set(MANIFEST["oauth_config"]["scopes"]["bot"]) == needed - {None} == SCOPES


def test_the_manifest_turns_on_every_way_in():
    settings, features = MANIFEST["settings"], MANIFEST["features"]
    assert settings["socket_mode_enabled"] and settings["interactivity"]["is_enabled"]
    assert features["app_home"]["home_tab_enabled"] and not features["app_home"]["messages_tab_read_only_enabled"]
    assert [command["command"] for command in features["slash_commands"]] == ["/onelane"]
    assert not features["slash_commands"][0]["should_escape"]  # the listener takes its text as typed


def test_the_history_scopes_are_asked_for_only_by_choice():
    link = creation_link("onelane", "/onelane", history=True)
    chosen = json.loads(parse_qs(urlsplit(link).query)["manifest_json"][0])
    assert set(chosen["oauth_config"]["scopes"]["bot"]) - SCOPES == {"channels:history", "groups:history"}
    assert chosen["settings"] == MANIFEST["settings"]


def test_the_set_up_page_explains_every_scope():
    page = (ROOT / "docs/setup.md").read_text()
    assert [scope for scope in MANIFEST["oauth_config"]["scopes"]["bot"] if f"`{scope}`" not in page] == []
