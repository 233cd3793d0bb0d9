"""The part of `init` that connects Slack: create the app, save its tokens, and learn who the first user is."""

import asyncio
import logging
import os
import re
import time
from pathlib import Path
from typing import Any

from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.config import load
from onelane.bot.reply import Reply
from onelane.bot.setup import edit_config, slack_checks
from onelane.bot.setup.dialogue import Dialogue
from onelane.bot.slack import api, blocks, pairing
from onelane.bot.slack.api import Cause, SlackError, SlackTokens
from onelane.bot.slack.connection import Connection, bolt_app
from onelane.bot.slack.incoming import as_typed
from onelane.bot.slack.manifest import HISTORY_SCOPES, TOKENS, creation_link, slug
from onelane.jobs import paths
from onelane.jobs.config.env import read_env, value_of
from onelane.jobs.errors import ConfigError
from onelane.jobs.run.host import reporting, serving

logger = logging.getLogger(__name__)

_URL = "SLACK_API_URL"
_COMMAND = "SLACK_COMMAND"  # Slack does not tell an app what its command is
_POST_INTERVAL = 2  # Slack allows about one post a second in a channel
_POLL_INTERVAL = 0.2


def connect(home: Path, dialogue: Dialogue, app_name: str | None, command: str | None, channel: str | None) -> bool:
    """Set up whatever is missing. Return False if the user goes without Slack for now."""
    if not (tokens := _obtain_tokens(home, dialogue, app_name, command)):
        return False
    try:
        if missing := slack_checks.missing_scopes(slack_checks.granted_scopes(tokens)):
            dialogue.problem(f"{missing} Then run `onelane init` again.")
        else:
            _pair_first_user(home, tokens, dialogue, channel)
    except* SlackError as refusals:
        dialogue.problem(f"Slack said no ({refusals.exceptions[0]}). `onelane doctor` shows why.")
    return True


def _slash_command(home: Path) -> str:
    return read_env(home).get(_COMMAND) or "/onelane"


def _obtain_tokens(home: Path, dialogue: Dialogue, app_name: str | None, command: str | None) -> SlackTokens | None:
    """Get both tokens into `.env`. Neither is shown, or saved before Slack has accepted it."""
    if (command := command or (app_name and f"/{slug(app_name)}")) and command != _slash_command(home):
        edit_config.set_variable(home, _COMMAND, command)
    stored = read_env(home)
    api.use_network_settings(stored)
    if command and any(map(stored.get, TOKENS)):
        dialogue.say(f"The app exists already. Its name and its command, {command}, are changed in its own settings.")
    known = {name: value_of(name, stored).strip() for name in (*TOKENS, _URL)}
    url = known[_URL] or None
    if not any(known[name] for name in TOKENS) and not _offer_app(dialogue, app_name, _slash_command(home)):
        return None

    tokens = []
    for name in TOKENS:
        if not (token := _accepted_token(name, known[name], url, dialogue)):
            return None
        tokens.append(token)
        if url and not read_env(home).get(_URL):  # or the service would show these tokens to another Slack
            edit_config.set_variable(home, _URL, url)
        if not stored.get(name) or token != known[name]:
            edit_config.set_variable(home, name, token)
            dialogue.done(f"Slack takes {name}. It is saved in {paths.env(home)}.")
        if os.environ.get(name, "").strip() not in ("", read_env(home)[name].strip()):
            dialogue.problem(f"This terminal sets another {name} than .env, which the service reads. Remove one.")
    if read_env(home) != stored and serving(home):
        dialogue.say("The running bot reads the tokens when it starts. Restart it: onelane service install")
    return SlackTokens(tokens[0], tokens[1], url)


def _offer_app(dialogue: Dialogue, name: str | None, command: str) -> bool:
    """Show the link that creates the app, and return whether to go on and ask for its tokens."""
    dialogue.say("")
    if not dialogue.confirm("Connect Slack? The terminal works without it.", without_prompts=True):
        return False
    name = name or command.removeprefix("/")
    dialogue.say(
        f"The Slack app will be {name}, with the command {command}. If another app in the workspace has that command, "
        "this one takes it over. In that case, stop here and run `onelane init --app-name NAME`.\n"
    )
    dialogue.say(f"Agents can be given the thread, for `ask fix the bug above`. {slack_checks.HISTORY_ALLOWS}")
    history = dialogue.confirm(f"Add {' and '.join(HISTORY_SCOPES)}?", default=False)
    dialogue.say("\nThis link creates the app. Open it, choose your workspace, and press Create:\n")
    dialogue.say(creation_link(name, command, history=history), "cyan")
    if not dialogue.prompts:
        dialogue.say(f"\nThen run `onelane init` again, with {' and '.join(TOKENS)} in the environment.")
    return dialogue.prompts


def _accepted_token(name: str, token: str, url: str | None, dialogue: Dialogue) -> str:
    """The known token or, while there is something wrong with it, the next one typed. Empty if the user gives up."""
    while fault := slack_checks.token_fault(name, token, url):
        if not dialogue.prompts:
            raise ConfigError(fault)
        dialogue.say(f"\n{fault if token else slack_checks.WHERE_TO_FIND[name]}")
        if not (token := dialogue.ask_token(name)):
            return ""
    return token


def _pair_first_user(home: Path, tokens: SlackTokens, dialogue: Dialogue, given_channel: str | None) -> None:
    """List whoever sends a one-time code, and report where it was sent, unless both are known already."""
    config = load(home)
    if config.slack.users and config.slack.channel:
        if given_channel == config.slack.channel:
            _greet(home, tokens, config.slack.channel, dialogue, wait=False)
    elif not dialogue.prompts:
        lacking = "slack.channel is not set" if config.slack.users else "The bot obeys nobody"
        dialogue.say(f"{lacking} yet. Give --user and --channel, or run `onelane init` with prompts.")
    else:
        sender = _ask_for_code(home, tokens, dialogue)
        edit_config.add_to_slack(home, users=[sender.user])
        person = slack_checks.ask(tokens, lambda slack: slack.users_info(user=sender.user))["user"]
        dialogue.done(f"The bot obeys {person.get('real_name') or person['name']} ({sender.user}).")
        if _greet(home, tokens, config.slack.channel or sender.channel, dialogue, wait=True):
            edit_config.add_to_slack(home, channel=sender.channel)


def _ask_for_code(home: Path, tokens: SlackTokens, dialogue: Dialogue) -> pairing.Sender:
    with pairing.open_code(home) as code:
        dialogue.heading("In Slack, in the channel where the bot should report, send these two messages:")
        dialogue.say(f"\n    {slack_checks.invitation(tokens)}\n    {_slash_command(home)} {code}\n", "cyan")
        dialogue.say("The bot will obey whoever sends that code, so keep it to yourself. Waiting…")
        for chatty in ("slack_sdk", "slack_bolt"):
            logging.getLogger(chatty).setLevel(logging.CRITICAL)
        return asyncio.run(_wait_for_code(home, tokens, code, dialogue))


def _greet(home: Path, tokens: SlackTokens, channel: str, dialogue: Dialogue, *, wait: bool) -> bool:
    """Post in a channel, to see that the bot can. With `wait`, keep trying until it has been invited."""
    greeting = Reply(f"👋 onelane reports here. Once it runs, `{_slash_command(home)} help` shows what it can do.")
    told, invite = False, slack_checks.invitation(tokens)
    while True:
        try:
            slack_checks.ask(tokens, lambda slack: slack.chat_postMessage(channel=channel, **blocks.payload(greeting)))
        except SlackError as error:
            fault = f"The bot cannot post in {channel} ({error}). Send `{invite}` there."
            if not wait or error.cause is not Cause.CHANNEL:
                dialogue.problem(fault)
                return False
            if not told:
                dialogue.say(f"{fault} Waiting…\nFor another channel, press Ctrl-C and run `onelane init` again.")
            told = True
            time.sleep(_POST_INTERVAL)
        else:
            dialogue.done(f"The bot has posted in {channel}, and reports there.")
            return True


async def _wait_for_code(home: Path, tokens: SlackTokens, code: str, dialogue: Dialogue) -> pairing.Sender:
    """Wait for the code. This connects only while `serve` does not, since Slack spreads events over all connections."""
    async with api.open_client(tokens) as client, asyncio.TaskGroup() as tasks:
        connection = Connection(_code_app(home, client, dialogue), tokens.app_token, logger.warning)
        connected = None
        while True:
            sender = pairing.sender_of(home, code)
            wanted = not sender and not reporting(home)
            if wanted and not connected:
                connected = tasks.create_task(connection.run())
            await asyncio.sleep(_POLL_INTERVAL)  # before hanging up too, for the acknowledgement to go out
            if connected and not wanted:
                connected.cancel()
                connected = None
            if sender:
                return sender


def _code_app(home: Path, client: AsyncWebClient, dialogue: Dialogue) -> AsyncApp:
    """An app that acknowledges only the code. To everyone else the bot is off, so no command is taken and lost."""

    async def has_code(payload: dict[str, Any]) -> bool:
        user, channel = (payload.get(f"{key}_id") or payload.get(key) for key in ("user", "channel"))
        if not user or not channel or payload.get("bot_id"):
            return False
        claimed = pairing.claim(home, as_typed(payload.get("text", "")), pairing.Sender(user, channel))
        if not claimed:
            dialogue.say("A message came without the code. Waiting…")
        return claimed

    async def acknowledge(ack: AsyncAck) -> None:
        await ack()

    app = bolt_app(client)
    app.command(re.compile(".*"), matchers=[has_code])(acknowledge)
    app.event("app_mention", matchers=[has_code])(acknowledge)
    app.event("message", matchers=[has_code])(acknowledge)
    return app
