"""Answer what other hosts ask about this one's disk."""

import logging
import threading
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import msgspec

from onelane.bot.config import LiveConfig
from onelane.bot.views.disks import READS, ReadRequest, ReadResult
from onelane.jobs.errors import EXPECTED, LogOnce, StoreError, explained
from onelane.jobs.hosts import reads
from onelane.jobs.store import Store

logger = logging.getLogger(__name__)

_TOO_OLD = "Its onelane is too old. Upgrade it, and restart `serve` there."
_LOOK_EVERY = 1  # in case a wake-up is lost
_AT_ONCE = 16  # for each function, so that those which wait for a slow remote do not hold up a card's last lines


def keep_answering(live: LiveConfig, store: Store, stopping: threading.Event) -> None:
    threads = defaultdict[str, ThreadPoolExecutor](lambda: ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="read"))
    woken, log_once = threading.Event(), LogOnce()
    begun: dict[str, Future[None]] = {}

    def answer(key: str, request: ReadRequest) -> None:
        reads.answer(store, key, _answer(request, live, store).decode())

    with store.listening("reads", woken.set, about=store.host):
        while not stopping.is_set():
            woken.clear()
            begun = {key: work for key, work in begun.items() if not work.done()}  # one that failed is begun again
            try:
                for key, text in reads.unanswered(store).items():
                    request = _decode(text)
                    begun[key] = begun.get(key) or threads[request.function].submit(answer, key, request)
                log_once.reset()
            except StoreError as error:
                log_once.exception("The other hosts cannot read this one's logs and diffs.", error)
            woken.wait(_LOOK_EVERY)


def _decode(text: str) -> ReadRequest:
    """A request that this version cannot read is one for no function."""
    with suppress(msgspec.DecodeError):
        if (request := msgspec.json.decode(text, type=ReadRequest)).function in READS:
            return request
    return ReadRequest("", [])


def _answer(request: ReadRequest, live: LiveConfig, store: Store) -> bytes:
    try:
        if not (read := READS.get(request.function)):
            return msgspec.json.encode(ReadResult(error=_TOO_OLD))
        return msgspec.json.encode(ReadResult(read.answer(request, live.refresh(), store)))
    except Exception as error:
        if not isinstance(error, EXPECTED):
            logger.exception("Another host's request could not be answered.")
        return msgspec.json.encode(ReadResult(error=explained(error)))
