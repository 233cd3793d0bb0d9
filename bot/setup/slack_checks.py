"""What `init` and `doctor` ask Slack about the tokens and the app, in blocking calls."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping

from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from onelane.bot.slack import api
from onelane.bot.slack.api import Cause, SlackError, SlackTokens
from onelane.bot.slack.manifest import FILE_SCOPES, HISTORY_SCOPES, SCOPES, TOKENS
from onelane.jobs.errors import OnelaneError

WHERE_TO_FIND = {
    "SLACK_BOT_TOKEN": "In the app's settings, open OAuth & Permissions, install the app to the workspace, "
    "and copy the Bot User OAuth Token (xoxb-…).",
    "SLACK_APP_TOKEN": "In the app's settings, open Basic Information, App-Level Tokens, "
    "and generate one with the scope connections:write (xapp-…).",
}
HISTORY_ALLOWS = (
    "The history scopes let the bot's token read every message in the channels that the bot is in. "
    "onelane reads only the thread that `ask` is sent in, and passes that to the agent."
)
_ADD_SCOPE = "To add a scope, open OAuth & Permissions, Bot Token Scopes, and then reinstall the app."


class SlackUnreachable(OnelaneError):
    """Slack said neither yes nor no."""


def ask(tokens: SlackTokens, call: Callable[[AsyncWebClient], Awaitable[AsyncSlackResponse]]) -> AsyncSlackResponse:
    """Make one call and wait for its answer. Raise `SlackError` if Slack says no."""

    async def once() -> AsyncSlackResponse:
        async with api.open_client(tokens) as client:
            with api.translate_errors():
                return await call(client)

    try:
        return asyncio.run(once())
    except SlackError as error:
        if error.cause in (Cause.UNREACHABLE, Cause.FAULT, Cause.THROTTLED):
            remedy = error.remedy or "Check the network, and try again."
            raise SlackUnreachable(f"Slack did not answer ({error}). {remedy}") from None
        raise


def token_fault(name: str, token: str, url: str | None) -> str | None:
    """Why a token cannot be used, with the remedy. Slack is asked only about one that has the right form."""
    where, prefix = WHERE_TO_FIND[name], TOKENS[name]
    if not token:
        return f"{name} is not set. {where}"
    if api.rotates(token):
        return api.ROTATING
    if not re.fullmatch(rf"{prefix}[A-Za-z0-9._-]+", token):
        return f"{name} must be one word that starts with {prefix}. {where}"
    try:
        if name == "SLACK_BOT_TOKEN":
            ask(SlackTokens(token, "", url), lambda slack: slack.auth_test())
        else:  # asking for a connection's address opens none
            ask(SlackTokens("", token, url), lambda slack: slack.apps_connections_open(app_token=token))
    except SlackError as error:
        return f"Slack refuses {name} ({error}). {where}"
    return None


def invitation(tokens: SlackTokens) -> str:
    """What a person sends in a channel to add the bot to it."""
    return f"/invite @{ask(tokens, lambda slack: slack.auth_test())['user']}"


def granted_scopes(tokens: SlackTokens) -> list[str]:
    scopes: str = ask(tokens, lambda slack: slack.auth_test()).headers.get("x-oauth-scopes", "")
    return scopes.replace(",", " ").split()


def missing_scopes(granted: Container[str]) -> str | None:
    """Which of the scopes that the bot needs it lacks, with the remedy."""
    missing = _lacking(SCOPES, granted)
    return f"The bot lacks {missing}. {_ADD_SCOPE}" if missing else None


def further_scopes(granted: Container[str]) -> Iterator[str]:
    """What each scope that the bot can do without would add."""
    if missing := _lacking(FILE_SCOPES, granted):
        yield f"The bot works without {missing}. {_ADD_SCOPE}"
    if missing := _lacking(HISTORY_SCOPES, granted):
        yield f"The bot works without {missing}. {HISTORY_ALLOWS} {_ADD_SCOPE}"


def _lacking(scopes: Mapping[str, str], granted: Container[str]) -> str:
    return ", ".join(f"{scope} (to {use})" for scope, use in scopes.items() if scope not in granted)
