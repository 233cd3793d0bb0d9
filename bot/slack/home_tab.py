"""The Home tab. It is drawn when opened, and kept fresh for a short while, since Slack never says that it was left."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.reply import Reply
from onelane.bot.slack import blocks
from onelane.bot.slack.api import Cause, SlackError, translate_errors
from onelane.bot.slack.rate_limit import TokenBucket
from onelane.bot.slack.users import People
from onelane.bot.views.help import stranger
from onelane.bot.views.status import status
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import StoreError
from onelane.jobs.store import Store

logger = logging.getLogger(__name__)

_WATCHED_FOR = 120
_REDRAW = 4


class Home:
    def __init__(self, client: AsyncWebClient, store: Store, people: People, config: Callable[[], Config]) -> None:
        self._client = client
        self._store = store
        self._people = people
        self._config = config
        self._until: dict[str, float] = {}
        self._shown: dict[str, Reply] = {}
        self._pace = TokenBucket(per_minute=80, burst=15)
        self._woken = asyncio.Event()

    def open(self, user: str) -> None:
        self._until = {user: 0} | self._until  # first in line
        self._until[user] = time.monotonic() + _WATCHED_FOR
        self._shown.pop(user, None)
        self._woken.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_REDRAW if self._until else None):
                    await self._woken.wait()
            self._woken.clear()
            self._until = {user: until for user, until in self._until.items() if until > time.monotonic()}
            self._shown = {user: reply for user, reply in self._shown.items() if user in self._until}
            for user in list(self._until):
                try:
                    await self._publish(user)
                except SlackError as trouble:
                    self._pace.pause(trouble.retry_after)
                    if trouble.cause is Cause.REFUSED:
                        logger.error("Slack refused the Home tab (%s). Is it turned on for the app?", trouble)
                        self._until.pop(user, None)

    async def _publish(self, user: str) -> None:
        config = await asyncio.to_thread(self._config)
        groups = (await self._people.identify(user, config)).groups
        reply = stranger(user)
        if not groups.union([user]).isdisjoint(config.users):
            try:
                reply = await asyncio.to_thread(status, None, config, self._store, time.time(), home_tab=True)
            except (StoreError, OSError) as error:
                reply = Reply(str(error))
        if reply != self._shown.get(user) and self._pace.take(keep=5 if user in self._shown else 0):
            view = {"type": "home", "blocks": blocks.payload(reply, room=blocks.HOME)["blocks"]}
            with translate_errors():
                await self._client.views_publish(user_id=user, view=view)
            self._shown[user] = reply
