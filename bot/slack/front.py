"""The Slack front door, put together."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.reply import Reply
from onelane.bot.slack.api import Access, Cause, Trouble, calling, open_session, web_client
from onelane.bot.slack.connection import Connection
from onelane.bot.slack.courier import Courier
from onelane.bot.slack.home import Home
from onelane.bot.slack.inbox import Inbox
from onelane.bot.slack.listeners import Listeners
from onelane.bot.slack.people import People
from onelane.bot.slack.publisher import Publisher
from onelane.bot.topics import announce
from onelane.jobs.config.current import Current
from onelane.jobs.config.settings import ConfigError
from onelane.jobs.store import Store, StoreError

logger = logging.getLogger(__name__)

_SECOND_COPY = (
    "Another copy of onelane is connected to this Slack app, and Slack gives each command to only one of them. "
    "Stop one copy, or give each machine an app of its own."
)


async def run(access: Access, current: Current, store: Store, wake_runner: Callable[[], None]) -> None:
    """Take commands and send messages until cancelled. A token that is wrong from the start is a ConfigError."""

    def wake() -> None:
        wake_runner()
        publisher.wake()

    def warn_of_second_copy() -> None:
        logger.error(_SECOND_COPY)
        with suppress(StoreError):
            announce(store, f"second-copy:{time.time()}", Reply(f"⚠️ {_SECOND_COPY}"), current.config.channel)

    async with open_session() as session, asyncio.TaskGroup() as tasks:
        client = web_client(access, session)
        courier, people, inbox = Courier(client, session), People(client), Inbox(store, wake)
        publisher = Publisher(store, courier, lambda: current.config)
        home = Home(client, store, people, current.refresh)
        listeners = Listeners(current, inbox, people, home, courier)
        listeners.bot_user = await _introduce(client)
        for part in (publisher, inbox, home):
            tasks.create_task(part.run())
        app = listeners.app(web_client(access, session, with_token=False))
        try:
            await Connection(app, access.app_token, warn_of_second_copy).run()
        except Trouble as trouble:
            raise _wrong("SLACK_APP_TOKEN", trouble) from None


async def _introduce(client: AsyncWebClient) -> str:
    """The bot's own user ID, whenever Slack is there to tell it."""
    failures = 0
    while True:
        try:
            with calling():
                return str((await client.auth_test())["user_id"])
        except Trouble as trouble:
            if trouble.cause in (Cause.TOKEN, Cause.REFUSED):
                raise _wrong("SLACK_BOT_TOKEN", trouble) from None
            if not failures:
                logger.error("Slack cannot be reached (%s). Jobs go on, and onelane keeps trying.", trouble)
            failures += 1
            await asyncio.sleep(trouble.retry_after or min(failures, 10))


def _wrong(token: str, trouble: Trouble) -> ConfigError:
    return ConfigError(f"Slack refuses {token} ({trouble}). Put the right one in .env, or run `onelane init`.")
