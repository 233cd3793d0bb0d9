"""Waiting for the one-time code to come from Slack."""

import asyncio
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.slack import pairing
from onelane.bot.slack.api import SlackTokens, open_session, web_client
from onelane.bot.slack.connection import Connection, bolt_app
from onelane.bot.slack.listeners import as_typed
from onelane.jobs.run.host import reporting

logger = logging.getLogger(__name__)

_LOOK_EVERY = 0.2


def wait_for_sender(home: Path, access: SlackTokens, code: str, on_other: Callable[[], None]) -> pairing.Sender:
    for chatty in ("slack_sdk", "slack_bolt"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    return asyncio.run(_wait(home, access, code, on_other))


async def _wait(home: Path, access: SlackTokens, code: str, on_other: Callable[[], None]) -> pairing.Sender:
    """Slack deals its deliveries out among all connections, so this has one only while `serve` has none."""
    async with open_session() as session, asyncio.TaskGroup() as tasks:
        app = _app(home, web_client(access, session, with_token=False), on_other)
        connection = Connection(app, access.app_token, logger.warning)
        listening = None
        while True:
            sender = pairing.sender_of(home, code)
            wanted = not sender and not reporting(home)
            if wanted and not listening:
                listening = tasks.create_task(connection.run())
            await asyncio.sleep(_LOOK_EVERY)  # before hanging up too, for the acknowledgement to go out
            if listening and not wanted:
                listening.cancel()
                listening = None
            if sender:
                return sender


def _app(home: Path, client: AsyncWebClient, on_other: Callable[[], None]) -> AsyncApp:
    """Only the code is acknowledged. To everyone else the bot is not running, so no command is taken and lost."""

    async def has_code(payload: dict[str, Any]) -> bool:
        user, channel = (payload.get(f"{key}_id") or payload.get(key) for key in ("user", "channel"))
        if not user or not channel or payload.get("bot_id"):
            return False
        claimed = pairing.claim(home, as_typed(payload.get("text", "")), pairing.Sender(user, channel))
        if not claimed:
            on_other()
        return claimed

    async def acknowledge(ack: AsyncAck) -> None:
        await ack()

    app = bolt_app(client)
    app.command(re.compile(".*"), matchers=[has_code])(acknowledge)
    app.event("app_mention", matchers=[has_code])(acknowledge)
    app.event("message", matchers=[has_code])(acknowledge)
    return app
