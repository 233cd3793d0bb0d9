"""Keep a Socket Mode connection open, for as long as it takes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.slack.api import Cause, Trouble, calling, refusal_of
from onelane.jobs.complaints import Complaint

logger = logging.getLogger(__name__)

_PING_EVERY = 5
_LOOK_EVERY = 0.5
_SECOND_COPY = (
    "Another copy of onelane is connected to this Slack app, and Slack gives each command to only one of them. "
    "Stop one copy, or give each machine an app of its own."
)


def bolt_app(client: AsyncWebClient) -> AsyncApp:
    async def authorize() -> AuthorizeResult:  # Bolt's own would call Slack before the first acknowledgement
        return AuthorizeResult(enterprise_id=None, team_id=None)

    bolt = logging.getLogger("slack_bolt")  # or it makes loggers of its own, which ignore this one's level
    # Listeners run before Slack is acknowledged, so a command that was acknowledged has been recorded.
    # Bolt resets the level of the logger that has the app's name, so that name must not be "onelane".
    return AsyncApp(name=bolt.name, client=client, authorize=authorize, process_before_response=True, logger=bolt)


class Connection:
    """The SDK renews a connection when Slack asks. After a fault it may retry a spent URL for ever: replace it."""

    def __init__(self, app: AsyncApp, app_token: str, warn: Callable[[str], None]) -> None:
        self.lost = asyncio.Event()
        self._app = app
        self._app_token = app_token
        self._warn = warn
        self._crowded: list[bool] = []  # for each of the last three greetings, whether it counted another connection

    async def run(self) -> None:
        """Raise `Trouble` if the very first connection shows that the token is wrong."""
        complaint, failures = Complaint(), 0
        while True:
            try:
                await self._keep_one()
                complaint, failures = Complaint(), 0
                logger.warning("The connection to Slack was lost. Jobs go on.")
                self.lost.set()
            except Trouble as trouble:
                failures += 1
                if trouble.cause not in (Cause.TOKEN, Cause.REFUSED):
                    complaint.say(f"Slack cannot be reached ({trouble}). Jobs go on, and onelane keeps trying.")
                    await asyncio.sleep(trouble.retry_after or min(failures, 10))
                    continue
                if not self._crowded:
                    raise
                self._warn(f"onelane can take no commands. {refusal_of('SLACK_APP_TOKEN', trouble)}")
                await asyncio.sleep(60)

    async def _keep_one(self) -> None:
        with calling():
            url = (await self._app.client.apps_connections_open(app_token=self._app_token))["url"]
        client = AsyncSocketModeHandler(self._app, self._app_token, ping_interval=_PING_EVERY).client
        client.wss_uri, client.proxy = url, self._app.client.proxy
        client.message_listeners.append(self._on_message)
        try:
            with calling():
                # Not `wait_for`: in Python 3.11 it loses a cancellation that comes just as its call ends.
                async with asyncio.timeout(2 * _PING_EVERY):
                    await client.connect()  # type: ignore[no-untyped-call]
            misses = 0
            while misses < 3:  # a renewal is over sooner
                await asyncio.sleep(_LOOK_EVERY)
                misses = 0 if await client.is_connected() else misses + 1
        finally:
            # A silent peer never answers a goodbye, and the second call finishes what the first could not.
            for _ in range(2):
                with suppress(TimeoutError, OSError):
                    async with asyncio.timeout(0.3):
                        await client.close()  # type: ignore[no-untyped-call]

    async def _on_message(self, _client: object, message: dict[str, Any], _raw: str | None) -> None:
        if message.get("type") == "hello":
            logger.info("Connected to Slack.")
            self._crowded = [*self._crowded[-2:], message.get("num_connections", 1) > 1]
            # A later count can include this bot's own last connection, so it takes two in a row to be sure.
            if self._crowded in ([True], [False, True, True]):
                self._warn(_SECOND_COPY)
