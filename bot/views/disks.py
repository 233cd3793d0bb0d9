"""Let a view read a disk that may be another host's: a log, a project's folder or a lock's queue.

A function marked `@reads_disk` is called with a host's name before its own arguments. For this host, and so always on
one machine, that is a plain call. Otherwise that host's `serve` calls it, with its own configuration and secrets. Its
name, arguments and result then travel as JSON, so a change to any of them raises `FORMAT`. Another machine chooses
those arguments, so none may become a path, or an option of git's.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

import msgspec

from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ReadFailed
from onelane.jobs.model import Host
from onelane.jobs.run import host as this_host
from onelane.jobs.store import Store
from onelane.locking.ticket import Place

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ReadRequest(msgspec.Struct):
    function: str
    arguments: list[Any]


class ReadResult(msgspec.Struct):
    result: Any = None
    error: str | None = None


class DiskRead(Generic[Arguments, Result]):
    """Raises `ReadFailed` if another host gives no result. Never call it inside a transaction."""

    def __init__(self, function: Callable[Concatenate[Config, Store, Arguments], Result]) -> None:
        self._function: Callable[..., Result] = function

    def __call__(
        self, host: str | None, config: Config, store: Store, /, *arguments: Arguments.args, **_: Arguments.kwargs
    ) -> Result:
        return self.start(host, config, store, *arguments, **_)()

    def start(
        self, host: str | None, config: Config, store: Store, /, *arguments: Arguments.args, **_: Arguments.kwargs
    ) -> Callable[[], Result]:
        """Return what waits for the result, so that several hosts can be at work together."""
        if not host or host == store.host:
            return partial(self._function, config, store, *arguments, **_)
        from onelane.jobs.hosts import reads  # late, as one machine needs none of it

        key = reads.ask(store, host, msgspec.json.encode(ReadRequest(self._function.__name__, [*arguments])).decode())
        return lambda: self._result(host, reads.await_answer(store, host, key))

    def answer(self, request: ReadRequest, config: Config, store: Store) -> Result:
        """Call it for another host."""
        _, _, *kinds, _ = get_type_hints(self._function).values()
        return self._function(config, store, *map(msgspec.convert, request.arguments, kinds))

    def _result(self, host: str, text: str) -> Result:
        answer = msgspec.json.decode(text, type=ReadResult)
        if answer.error:
            raise ReadFailed(f"The host {host} could not read that. {answer.error}")
        result: Result = msgspec.convert(answer.result, get_type_hints(self._function)["return"])
        return result


READS: dict[str, DiskRead[..., Any]] = {}  # all that another host can ask for


def reads_disk(function: Callable[Concatenate[Config, Store, Arguments], Result]) -> DiskRead[Arguments, Result]:
    READS[function.__name__] = read = DiskRead(function)
    return read


def absent(host: str | None, store: Store) -> Host | None:
    """The host of this name, if it is another one and is away."""
    others = store.hosts.all() if host and host != store.host else []
    return next((other for other in others if other.name == host and other.away), None)


def serving(host: str | None, config: Config, store: Store) -> bool:
    """Whether a bot is running on a host."""
    return not absent(host, store) if host and host != store.host else this_host.serving(config.home)


def lock_queue(
    key: str, host: str | None, config: Config, store: Store, up_to: int | None = None
) -> list[Place] | None:
    """A lock's queue on its keeper or, if it has none, on `host`. None if that does not answer."""
    with suppress(ReadFailed):
        return _lock_queue(config.keeper(key) or host, config, store, key, up_to)
    return None


@reads_disk
def _lock_queue(config: Config, store: Store, key: str, up_to: int | None) -> list[Place]:
    return this_host.lock_queue(config.home, key, up_to)


@reads_disk
def lock_queues(config: Config, store: Store) -> dict[str, list[Place]]:
    return this_host.lock_queues(config.home)
