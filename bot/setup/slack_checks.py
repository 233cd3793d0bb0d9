"""Single questions to Slack, for programs that wait for each answer."""

import asyncio
from collections.abc import Awaitable, Callable

from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from onelane.bot.slack.api import (
    ROTATING,
    Cause,
    SlackError,
    SlackTokens,
    open_session,
    rotates,
    translate_errors,
    web_client,
)
from onelane.bot.slack.manifest import SCOPES

WHERE = {
    "SLACK_BOT_TOKEN": "In the app's settings, open OAuth & Permissions, install the app to the workspace, "
    "and copy the Bot User OAuth Token (xoxb-…).",
    "SLACK_APP_TOKEN": "In the app's settings, open Basic Information, App-Level Tokens, "
    "and generate one with the scope connections:write (xapp-…).",
}


class Unanswered(OSError):
    """Slack said neither yes nor no."""


def ask(access: SlackTokens, call: Callable[[AsyncWebClient], Awaitable[AsyncSlackResponse]]) -> AsyncSlackResponse:
    """Raise `SlackError` if Slack says no."""

    async def once() -> AsyncSlackResponse:
        async with open_session() as session:
            with translate_errors():
                return await call(web_client(access, session))

    try:
        return asyncio.run(once())
    except SlackError as trouble:
        if trouble.cause in (Cause.UNREACHABLE, Cause.FAULT, Cause.THROTTLED):
            remedy = trouble.remedy or "Check the network, and try again."
            raise Unanswered(f"Slack did not answer ({trouble}). {remedy}") from None
        raise


def refusal_of(name: str, token: str, url: str | None) -> str | None:
    """Why Slack does not take a token, with the remedy. Asking for a connection's address opens none."""
    if rotates(token):
        return ROTATING
    try:
        if name == "SLACK_BOT_TOKEN":
            ask(SlackTokens(token, "", url), lambda slack: slack.auth_test())
        else:
            ask(SlackTokens("", token, url), lambda slack: slack.apps_connections_open(app_token=token))
    except SlackError as trouble:
        return f"Slack refuses {name} ({trouble}). {WHERE[name]}"
    return None


def invitation(access: SlackTokens) -> str:
    """What a person sends in a channel to add the bot to it."""
    return f"/invite @{ask(access, lambda slack: slack.auth_test())['user']}"


def missing_scopes(access: SlackTokens) -> str | None:
    """Which of the manifest's scopes the bot lacks, with the remedy."""
    granted = ask(access, lambda slack: slack.auth_test()).headers.get("x-oauth-scopes", "").replace(",", " ").split()
    if missing := [f"{scope} (to {use})" for scope, use in SCOPES.items() if scope not in granted]:
        remedy = "Add that under OAuth & Permissions, Bot Token Scopes, and reinstall the app."
        return f"The bot lacks {', '.join(missing)}. {remedy}"
    return None
