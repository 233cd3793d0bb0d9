"""Wire the Slack side of `serve` together, and run its tasks."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from onelane.bot.config import LiveConfig
from onelane.bot.reply import Reply
from onelane.bot.slack import api
from onelane.bot.slack.api import keep_trying
from onelane.bot.slack.connection import Connection, bolt_app
from onelane.bot.slack.home_tab import HomeTab
from onelane.bot.slack.listeners import Inbox, Listeners
from onelane.bot.slack.publisher import Publisher
from onelane.bot.slack.sender import MessageSender
from onelane.bot.slack.users import UserDirectory
from onelane.bot.topics import announce
from onelane.jobs.config.env import read_env
from onelane.jobs.errors import ConfigError, StoreError
from onelane.jobs.run import host
from onelane.jobs.store import Store

logger = logging.getLogger(__name__)


async def run(tokens: api.SlackTokens, live: LiveConfig, store: Store, wake_runner: Callable[[], None]) -> None:
    """Take commands and send messages until cancelled. A token that is wrong from the start is a ConfigError."""

    def wake() -> None:
        wake_runner()
        publisher.wake()

    def warn(text: str) -> None:
        logger.error("%s", text)
        with suppress(StoreError):
            announce(store, f"slack:{time.time()}", Reply(f"⚠️ {text}"), live.config.slack.channel)

    api.use_network_settings(read_env(live.home))
    async with api.open_client(tokens) as client, asyncio.TaskGroup() as tasks:
        sender = MessageSender(client, live)
        await sender.identify_bot()
        publisher = Publisher(store, sender, live)
        users, inbox = UserDirectory(client), Inbox(store, wake)
        home_tab = HomeTab(client, store, users, live)
        app = bolt_app(client)
        Listeners(live, inbox, users, home_tab, sender).register(app)
        connection = Connection(app, tokens.app_token, warn, lambda: host.shown_as_connected(live.home))
        # A fault in one part is no reason to stop taking commands, or running schedules.
        for part in (publisher.run, inbox.run, home_tab.run, lambda: sender.watch_token(connection.lost)):
            tasks.create_task(keep_trying(part, Exception, "A part of the bot failed, and starts again."))
        tasks.create_task(_connect(connection))


async def _connect(connection: Connection) -> None:
    try:
        await connection.run()
    except api.SlackError as error:
        raise ConfigError(api.token_refused("SLACK_APP_TOKEN", error)) from None
