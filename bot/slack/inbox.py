"""Hand requests to `handle` without blocking the loop. Those that arrive together share one write to the disk."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from onelane.bot.handlers import Reading, Request, handle, read
from onelane.bot.slack.rate_limit import TokenBucket
from onelane.bot.topics import Card, Query, StaticReply, Topic
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import StoreError
from onelane.jobs.store import Store
from onelane.jobs.text import shorten

logger = logging.getLogger(__name__)

_Entry = tuple[Request, Config, asyncio.Future[None]]


class Inbox:
    def __init__(self, store: Store, wake: Callable[[], None]) -> None:
        self._store = store
        self._wake = wake
        self._entries: asyncio.Queue[_Entry] = asyncio.Queue()
        # A thread of its own, so that no slow view can hold up an acknowledgement.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="inbox")
        self._strangers = defaultdict[str, TokenBucket](lambda: TokenBucket(per_minute=2, burst=50))

    async def record(self, request: Request, config: Config) -> None:
        """Return once the request's effect and its answer are on the disk. If this raises, neither is."""
        unlisted = not request.person.is_on(config.users) and not request.unreadable
        if unlisted and not self._strangers[request.person.id].take(time.monotonic()):
            return  # an unlisted user has had the same answer often enough, and must not be able to fill the store
        recorded: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._entries.put_nowait((request, config, recorded))
        await recorded

    async def run(self) -> None:
        while True:
            batch = [await self._entries.get()]
            while not self._entries.empty():
                batch.append(self._entries.get_nowait())
            results = await asyncio.get_running_loop().run_in_executor(self._thread, self._handle_all, batch)
            for (request, _, recorded), result in zip(batch, results, strict=True):
                if recorded.done():
                    continue
                if isinstance(result, Exception):
                    recorded.set_exception(result)
                else:
                    recorded.set_result(None)
                    logger.info("%s (%s): %s", request.person.name, request.person.id, _summary(result))
            self._wake()

    def _handle_all(self, batch: list[_Entry]) -> list[Topic | Exception]:
        try:
            readings = [(request, config, self._read(request, config)) for request, config, _ in batch]
            with self._store.transaction():
                return [self._handle(*entry) for entry in readings]
        except StoreError as error:
            return [error] * len(batch)

    def _read(self, request: Request, config: Config) -> Reading | Exception:
        try:
            return read(request, config, self._store)
        except Exception as error:  # it must not fail the others
            return error

    def _handle(self, request: Request, config: Config, reading: Reading | Exception) -> Topic | Exception:
        if isinstance(reading, Exception):
            return reading
        try:
            return handle(request, config, self._store, reading)
        except StoreError:
            raise
        except Exception as error:  # only this request's part has been undone
            return error


def _summary(answer: Topic) -> str:
    """Describe an answer for the log, which never gets the request: its text may hold anything."""
    match answer:
        case Card():
            return f"started #{answer.job}"
        case Query():
            return f"asked for {answer.command.verb}"
        case StaticReply():
            return f"was told {shorten(answer.reply.headline, 200)!r}"
    return "was answered"
