"""Wire the Slack side of `serve` together, and run its tasks."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.config import LiveConfig
from onelane.bot.reply import Reply
from onelane.bot.slack import api
from onelane.bot.slack.connection import Connection
from onelane.bot.slack.home_tab import HomeTab
from onelane.bot.slack.listeners import Inbox, Listeners
from onelane.bot.slack.publisher import Publisher
from onelane.bot.slack.sender import MessageSender
from onelane.bot.slack.users import UserDirectory
from onelane.bot.slack.waiting import keep_trying, wait_and_clear
from onelane.bot.topics import announce
from onelane.jobs.config.env import read_env
from onelane.jobs.errors import ConfigError, LogOnce, StoreError
from onelane.jobs.run import host
from onelane.jobs.store import Store

logger = logging.getLogger(__name__)

_CHECK_TOKEN_EVERY = 300


async def run(tokens: api.SlackTokens, current: LiveConfig, store: Store, wake_runner: Callable[[], None]) -> None:
    """Take commands and send messages until cancelled. A token that is wrong from the start is a ConfigError."""

    def wake() -> None:
        wake_runner()
        publisher.wake()

    def warn(text: str) -> None:
        logger.error("%s", text)
        with suppress(StoreError):
            announce(store, f"slack:{time.time()}", Reply(f"⚠️ {text}"), current.config.slack.channel)

    api.use_network_settings(read_env(current.home))
    async with api.open_session() as session, asyncio.TaskGroup() as tasks:
        client = api.web_client(tokens, session)
        sender = MessageSender(client, session, lambda: current.config)
        publisher = Publisher(store, sender, lambda: current.config)
        users, inbox = UserDirectory(client), Inbox(store, wake)
        home_tab = HomeTab(client, store, users, current)
        listeners = Listeners(current, inbox, users, home_tab, sender)
        sender.bot_user, sender.bot_name = await _identify_bot(client)
        app = listeners.app(api.web_client(tokens, session, with_token=False))
        connection = Connection(app, tokens.app_token, warn, lambda: host.shown_as_connected(current.home))
        # A fault in one part is no reason to stop taking commands, or running schedules.
        for part in (publisher.run, inbox.run, home_tab.run, lambda: _watch_token(sender, connection.lost)):
            tasks.create_task(keep_trying(part, Exception, "A part of the bot failed, and starts again."))
        tasks.create_task(_connect(connection))


async def _connect(connection: Connection) -> None:
    try:
        await connection.run()
    except api.SlackError as error:
        raise ConfigError(api.token_refused("SLACK_APP_TOKEN", error)) from None


async def _watch_token(sender: MessageSender, connection_lost: asyncio.Event) -> None:
    """Check the bot's token now and then. Otherwise a revoked one would be noticed only when something is sent."""
    while True:
        await wait_and_clear(connection_lost, _CHECK_TOKEN_EVERY)
        await sender.check_token()


async def _identify_bot(client: AsyncWebClient) -> tuple[str, str]:
    """Return the bot's own user ID and name, waiting for as long as Slack cannot be reached."""
    log_once, failures = LogOnce(), 0
    while True:
        try:
            with api.translate_errors():
                bot = await client.auth_test()
            return bot["user_id"], bot["user"]
        except api.SlackError as error:
            if error.rejects_token:
                raise ConfigError(api.token_refused("SLACK_BOT_TOKEN", error)) from None
            log_once.error(api.unreachable(error))
            failures += 1
            await asyncio.sleep(error.pause(failures))
