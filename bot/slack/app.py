"""The Slack front door, put together."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.config import LiveConfig
from onelane.bot.reply import Reply
from onelane.bot.slack.api import (
    Cause,
    SlackError,
    SlackTokens,
    open_session,
    refusal_of,
    translate_errors,
    unreachable,
    use_network_settings,
    web_client,
)
from onelane.bot.slack.connection import Connection
from onelane.bot.slack.home_tab import Home
from onelane.bot.slack.inbox import Inbox
from onelane.bot.slack.listeners import Listeners
from onelane.bot.slack.publisher import Publisher
from onelane.bot.slack.sender import MessageSender
from onelane.bot.slack.users import People
from onelane.bot.topics import announce
from onelane.jobs.config.env import read_env
from onelane.jobs.errors import ConfigError, LogOnce, StoreError
from onelane.jobs.run import host
from onelane.jobs.store import Store

logger = logging.getLogger(__name__)

_CHECK_TOKEN_EVERY = 300
_START_AGAIN_AFTER = 1


async def run(access: SlackTokens, current: LiveConfig, store: Store, wake_runner: Callable[[], None]) -> None:
    """Take commands and send messages until cancelled. A token that is wrong from the start is a ConfigError."""

    def wake() -> None:
        wake_runner()
        publisher.wake()

    def warn(text: str) -> None:
        logger.error("%s", text)
        with suppress(StoreError):
            announce(store, f"slack:{time.time()}", Reply(f"⚠️ {text}"), current.config.channel)

    use_network_settings(read_env(current.home))
    async with open_session() as session, asyncio.TaskGroup() as tasks:
        client = web_client(access, session)
        courier, people, inbox = (
            MessageSender(client, session, lambda: current.config),
            People(client),
            Inbox(store, wake),
        )
        publisher = Publisher(store, courier, lambda: current.config)
        home = Home(client, store, people, current.refresh)
        listeners = Listeners(current, inbox, people, home, courier)
        listeners.bot_user, courier.bot_name = await _introduce(client)
        app = listeners.app(web_client(access, session, with_token=False))
        connection = Connection(app, access.app_token, warn, lambda: host.shown_as_connected(current.home))
        for part in (publisher.run, inbox.run, home.run, lambda: _watch_token(courier, connection.lost)):
            tasks.create_task(_keep_going(part))
        tasks.create_task(_connect(connection))


async def _connect(connection: Connection) -> None:
    try:
        await connection.run()
    except SlackError as trouble:
        raise ConfigError(refusal_of("SLACK_APP_TOKEN", trouble)) from None


async def _keep_going(part: Callable[[], Awaitable[None]]) -> None:
    """A fault in one part is no reason to stop taking commands, or running schedules."""
    log_once = LogOnce()
    while True:
        try:
            await part()
        except Exception as error:
            log_once.exception("A part of the bot failed, and starts again.", error)
        await asyncio.sleep(_START_AGAIN_AFTER)


async def _watch_token(courier: MessageSender, connection_lost: asyncio.Event) -> None:
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CHECK_TOKEN_EVERY):
                await connection_lost.wait()
        connection_lost.clear()
        await courier.check_token()


async def _introduce(client: AsyncWebClient) -> tuple[str, str]:
    """The bot's own user ID and name, whenever Slack is there to tell them."""
    log_once, failures = LogOnce(), 0
    while True:
        try:
            with translate_errors():
                bot = await client.auth_test()
            return bot["user_id"], bot["user"]
        except SlackError as trouble:
            if trouble.cause in (Cause.TOKEN, Cause.REFUSED):
                raise ConfigError(refusal_of("SLACK_BOT_TOKEN", trouble)) from None
            log_once.error(unreachable(trouble))
            failures += 1
            await asyncio.sleep(trouble.retry_after or min(failures, 10))
