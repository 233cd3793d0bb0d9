"""Draw the Home tab when it is opened, and keep it fresh for a short while. Slack never says that it was left."""

import asyncio
import logging
import time

from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.config import ConfigSource
from onelane.bot.reply import Reply
from onelane.bot.slack import blocks
from onelane.bot.slack.api import Cause, SlackError, translate_errors, wait_and_clear
from onelane.bot.slack.ordering import TokenBucket
from onelane.bot.slack.users import UserDirectory
from onelane.bot.topics import Query
from onelane.bot.views.help import stranger
from onelane.bot.views.status import status
from onelane.bot.views.targets import Lags
from onelane.jobs.errors import EXPECTED, explained
from onelane.jobs.model import Command
from onelane.jobs.store import Store

logger = logging.getLogger(__name__)

_WATCHED_FOR = 120
_REDRAW_EVERY = 4
_FETCH_EVERY = 30  # and when a tab is opened, or a target gets a deploy


class HomeTab:
    def __init__(self, client: AsyncWebClient, store: Store, users: UserDirectory, live: ConfigSource) -> None:
        self._client = client
        self._store = store
        self._users = users
        self._live = live
        self._until: dict[str, float] = {}
        self._shown: dict[str, Reply] = {}
        self._lags: Lags = {}
        self._lags_expire = 0.0
        self._bucket = TokenBucket(per_minute=80, burst=15)
        self._woken = asyncio.Event()

    def open(self, user: str) -> None:
        self._until = {user: 0} | self._until  # drawn first
        self._until[user] = time.monotonic() + _WATCHED_FOR
        self._shown.pop(user, None)
        self._lags_expire = 0
        self._woken.set()

    async def run(self) -> None:
        while True:
            await wait_and_clear(self._woken, _REDRAW_EVERY if self._until else None)
            self._until = {user: until for user, until in self._until.items() if until > time.monotonic()}
            self._shown = {user: reply for user, reply in self._shown.items() if user in self._until}
            if time.monotonic() > self._lags_expire:
                self._lags, self._lags_expire = {}, time.monotonic() + _FETCH_EVERY
            for user in list(self._until):
                try:
                    await self._publish(user)
                except SlackError as error:
                    self._bucket.pause_until(time.monotonic() + error.retry_after)
                    if error.cause is Cause.REFUSED:
                        logger.error("Slack refused the Home tab (%s). Is it turned on for the app?", error)
                        self._until.pop(user, None)

    async def _publish(self, user: str) -> None:
        config = await asyncio.to_thread(self._live.refresh)
        person, _ = await self._users.identify(user, config)
        reply = stranger(user)
        if person.is_on(config.slack.users):
            try:
                query, config, now = Query(Command("status"), person), config.seen_by(person), time.time()
                reply = await asyncio.to_thread(status, query, config, self._store, now, home_tab=True, lags=self._lags)
            except EXPECTED as error:
                reply = Reply(explained(error))
        reserve = 5 if user in self._shown else 0  # for tabs that have just been opened
        if reply != self._shown.get(user) and self._bucket.take(time.monotonic(), reserve):
            view = {"type": "home", "blocks": blocks.payload(reply, limits=blocks.HOME)["blocks"]}
            with translate_errors():
                await self._client.views_publish(user_id=user, view=view)
            self._shown[user] = reply
