"""Keep a Socket Mode connection open, for as long as it takes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp

from onelane.bot.slack.api import Cause, Trouble, calling

logger = logging.getLogger(__name__)

_PING_EVERY = 5
_LOOK_EVERY = 0.5


class Connection:
    """The SDK renews a connection when Slack asks. After a fault it may retry a spent URL for ever: replace it."""

    def __init__(self, app: AsyncApp, app_token: str, on_second_copy: Callable[[], None]) -> None:
        self._app = app
        self._app_token = app_token
        self._on_second_copy = on_second_copy
        self._greeted = False

    async def run(self) -> None:
        """Raise `Trouble` if the very first connection shows that the token is wrong."""
        complaint, failures = "", 0
        while True:
            try:
                await self._keep_one()
                complaint, failures = "", 0
                logger.warning("The connection to Slack was lost. Jobs go on.")
            except Trouble as trouble:
                wrong_token = trouble.cause in (Cause.TOKEN, Cause.REFUSED)
                if wrong_token and not self._greeted:
                    raise
                failures += 1
                was, complaint = (
                    complaint,
                    f"Slack cannot be reached ({trouble}). Jobs go on, and onelane keeps trying.",
                )
                if wrong_token:
                    complaint = (
                        f"Slack refuses SLACK_APP_TOKEN ({trouble}). Put a new one in .env, and restart onelane."
                    )
                if complaint != was:
                    logger.error("%s", complaint)
                await asyncio.sleep(trouble.retry_after or (60 if wrong_token else min(failures, 10)))

    async def _keep_one(self) -> None:
        with calling():
            url = (await self._app.client.apps_connections_open(app_token=self._app_token))["url"]
        client = AsyncSocketModeHandler(self._app, self._app_token, ping_interval=_PING_EVERY).client
        client.wss_uri = url
        client.message_listeners.append(self._on_message)
        try:
            with calling():
                await asyncio.wait_for(client.connect(), 2 * _PING_EVERY)  # type: ignore[no-untyped-call]
            misses = 0
            while misses < 3:  # a renewal is over sooner
                await asyncio.sleep(_LOOK_EVERY)
                misses = 0 if await client.is_connected() else misses + 1
        finally:
            # A silent peer never answers a goodbye, and the second call finishes what the first could not.
            for _ in range(2):
                with suppress(TimeoutError, OSError):
                    await asyncio.wait_for(client.close(), 0.3)  # type: ignore[no-untyped-call]

    async def _on_message(self, _client: object, message: dict[str, Any], _raw: str | None) -> None:
        if message.get("type") == "hello":
            logger.info("Connected to Slack.")
            # Later counts can include this bot's own last connection.
            if not self._greeted and message.get("num_connections", 1) > 1:
                self._on_second_copy()
            self._greeted = True
