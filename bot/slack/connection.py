"""Keep a Socket Mode connection open, for as long as it takes.

Slack deals payloads out among all of an app's connections, and goes on counting one for hours unless it was closed
properly. The SDK's client abandons a silent connection, and reconnects without a pause when Slack has too many. So the
socket is kept here, and Bolt gets only the payloads.
"""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.request.async_request import AsyncBoltRequest
from slack_bolt.response import BoltResponse
from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.slack.api import SlackError, token_refused, translate_errors, unreachable
from onelane.jobs.errors import ConfigError, LogOnce

logger = logging.getLogger(__name__)

_PING_EVERY = 10  # which is also the time that Slack has to answer
_OVERLAP = 3  # for which a connection that is being renewed still takes commands
_CLOSE_TIMEOUT = 600
_SHUTDOWN_TIMEOUT = 0.5  # that a stopping bot gives to its acknowledgements, and then to the closing handshake
_DROPPED_COUNTS_FOR = 6 * 3600

_DROPPED = (
    "A connection to Slack was dropped, and Slack still counts it, which can last for hours. "
    "If a command or a tap gets no answer, send it again."
)
_SHARED = (
    "Slack counts more connections to this app than this bot's, and gives each command to only one. "
    "One that was dropped earlier goes away within hours: until then, send again what gets no answer. "
    "If onelane also runs elsewhere with these tokens, stop it there, or give it an app of its own."
)
# The reasons that Slack gives for ending a connection. With any other, or none, it counts as lost.
_RENEWALS = ("warning", "refresh_requested")  # which come every few hours
_REFUSALS = {
    "too_many_websockets": "Slack allows an app ten connections and counts that many already. Dropped ones go away "
    "within hours, and onelane keeps trying. Stop any other program that uses this app's tokens.",
    "link_disabled": "Socket Mode was turned off in its app's settings. Turn it on again.",
}
_LOST = "lost"


def bolt_app(client: AsyncWebClient, leads: Callable[[], bool] = lambda: True) -> AsyncApp:
    """An app with no listeners yet. While `leads` says no, it takes and acknowledges nothing."""

    async def only_while_leading(next_: Callable[[], Awaitable[None]]) -> BoltResponse | None:
        # What waited in a frozen leader's socket has been reported as failed, or sent to another host.
        if not leads():
            return BoltResponse(status=503)
        await next_()
        return None

    async def authorize() -> AuthorizeResult:  # Bolt's own would call Slack before the first acknowledgement
        return AuthorizeResult(enterprise_id=None, team_id=None)

    bolt = logging.getLogger("slack_bolt")  # or it makes loggers of its own, which ignore this one's level
    # Listeners run before Slack is acknowledged, so a command that was acknowledged has been recorded.
    # Bolt resets the level of the logger that has the app's name, so that name must not be "onelane".
    app = AsyncApp(name=bolt.name, client=client, authorize=authorize, process_before_response=True, logger=bolt)
    app.use(only_while_leading)
    return app


@dataclass(repr=False)  # it holds a token
class Connection:
    """Opens one socket after another. `_while_up` is entered for as long as one takes commands."""

    _app: AsyncApp
    _app_token: str
    _warn: Callable[[str], None]
    _while_up: Callable[[], AbstractContextManager[object]] = nullcontext
    _drops: list[float] = field(default_factory=list)  # when each socket was lost, here or by an earlier leader
    lost: asyncio.Event = field(default_factory=asyncio.Event)
    _token_worked: bool = False
    _failures: int = 0  # attempts since the last socket that worked
    _warned: dict[str, float] = field(default_factory=dict)
    _sockets: set["_Socket"] = field(default_factory=set)  # the one in use, and those that are being closed

    async def run(self) -> None:
        """Stay connected until cancelled. Raise `ConfigError` if the first connection shows that the token is wrong."""
        log_once = LogOnce()
        try:
            while True:
                try:
                    end_reason = await self._run_socket()
                    log_once.reset()
                    pause: float = min(self._failures, 10)
                    if refusal := _REFUSALS.get(end_reason):
                        self._warn_once(f"onelane can take no commands, because {refusal}")
                        pause = min(5 * (self._failures + 1), 60)
                except SlackError as error:
                    if not error.rejects_token:
                        log_once.error(unreachable(error))
                        pause = error.pause(self._failures + 1)
                    elif self._token_worked:
                        self._warn_once(f"onelane can take no commands. {token_refused('SLACK_APP_TOKEN', error)}")
                        pause = 60
                    else:
                        raise ConfigError(token_refused("SLACK_APP_TOKEN", error)) from None
                self._failures += 1
                await asyncio.sleep(pause)
        finally:
            await asyncio.gather(*(socket.close_now() for socket in self._sockets))

    async def _run_socket(self) -> str:
        """Open a socket, take commands on it, and return why it ended."""
        client = self._app.client
        assert client.session
        self._sockets = {socket for socket in self._sockets if not socket.closed}
        own = 1 + sum(socket.end_reason in _RENEWALS for socket in self._sockets)
        with translate_errors():
            url = (await client.apps_connections_open(app_token=self._app_token))["url"]
            self._token_worked = True
            timeout = aiohttp.ClientWSTimeout(ws_close=_CLOSE_TIMEOUT)
            websocket = await client.session.ws_connect(url, proxy=client.proxy, autoping=False, timeout=timeout)
        self._sockets.add(socket := _Socket(websocket, self._app))
        with ExitStack() as up:
            if counted := await socket.greeting():
                up.enter_context(self._while_up())
                logger.info("Connected to Slack.")
                self._warn_of_others(counted - own)
            end_reason = await socket.watch()
        if socket.worked:
            self._failures = 0
        if end_reason not in (*_RENEWALS, *_REFUSALS):
            logger.warning("The connection to Slack was lost. Jobs go on.")
            self._drops.append(time.time())
            self.lost.set()
        return end_reason

    def _warn_of_others(self, others: int) -> None:
        self._drops = [at for at in self._drops if time.time() - at < _DROPPED_COUNTS_FOR]
        if others > 0:
            self._warn_once(_DROPPED if others <= len(self._drops) else _SHARED)

    def _warn_once(self, text: str) -> None:
        if time.time() - self._warned.get(text, 0) > _DROPPED_COUNTS_FOR:
            self._warned[text] = time.time()
            self._warn(text)


class _Socket:
    """One WebSocket. It hands payloads to Bolt and acknowledges them, until it is closed."""

    def __init__(self, websocket: aiohttp.ClientWebSocketResponse, app: AsyncApp) -> None:
        self.worked = False  # it has brought a payload, or has lasted
        self.end_reason = ""
        self._websocket = websocket
        self._app = app
        self._heard = False
        self._greeting: asyncio.Future[int] = asyncio.Future()
        self._ended: asyncio.Future[str] = asyncio.Future()
        self._acks: set[asyncio.Task[None]] = set()
        self._reading = asyncio.create_task(self._read())
        self._closing: asyncio.Task[None] | None = None

    @property
    def closed(self) -> bool:
        return bool(self._closing and self._closing.done())

    async def greeting(self) -> int | None:
        """Wait for Slack's hello, and return how many connections it counts with this one. None if no hello comes."""
        either: list[asyncio.Future[Any]] = [self._greeting, self._ended]
        await asyncio.wait(either, timeout=_PING_EVERY, return_when=asyncio.FIRST_COMPLETED)
        if self._greeting.done():
            return self._greeting.result()
        self._end(_LOST)
        return None

    async def watch(self) -> str:
        """Ping until this socket must be replaced, then start to close it and return why."""
        while not self._ended.done():
            self._heard = False
            with suppress(aiohttp.ClientError, OSError):
                await self._websocket.ping()
            await asyncio.wait([self._ended], timeout=_PING_EVERY)
            if not self._heard:
                self._end(_LOST)
            self.worked |= not self._ended.done()
        self.end_reason = self._ended.result()
        self._closing = asyncio.create_task(self._close(after=_OVERLAP if self.end_reason in _RENEWALS else 0))
        return self.end_reason

    async def close_now(self) -> None:
        if self._closing:
            self._closing.cancel()
        if self._acks:
            await asyncio.wait(self._acks, timeout=_SHUTDOWN_TIMEOUT)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_TIMEOUT):
                await self._websocket.close()
        self._reading.cancel()

    async def _close(self, after: float) -> None:
        """Close properly, even if that waits for a stalled network, so that Slack stops counting this connection."""
        await asyncio.wait([self._reading], timeout=after)
        if self._acks:
            await asyncio.wait(self._acks, timeout=_OVERLAP)
        await self._websocket.close()

    def _end(self, end_reason: str) -> None:
        if not self._ended.done():
            self._ended.set_result(end_reason)

    async def _read(self) -> None:
        with suppress(aiohttp.ClientError, OSError):
            async for frame in self._websocket:
                self._heard = True
                if frame.type is aiohttp.WSMsgType.PING:
                    await self._websocket.pong(frame.data)
                elif frame.type is aiohttp.WSMsgType.TEXT and frame.data.startswith("{"):
                    self._receive(frame.json())
        self._end(_LOST)

    def _receive(self, message: dict[str, Any]) -> None:
        match message:
            case {"type": "hello"} if not self._greeting.done():
                self._greeting.set_result(message.get("num_connections") or 1)
            case {"type": "disconnect"}:
                self._end(message.get("reason", _LOST))
            case {"envelope_id": envelope, "payload": payload}:
                self.worked = True
                self._acks.add(ack := asyncio.create_task(self._acknowledge(envelope, payload)))
                ack.add_done_callback(self._acks.discard)

    async def _acknowledge(self, envelope: str, payload: dict[str, Any]) -> None:
        response = await self._app.async_dispatch(AsyncBoltRequest(mode="socket_mode", body=payload))
        if response.status == 200:
            reply = {"payload": json.loads(response.body)} if response.body else {}
            with suppress(aiohttp.ClientError, OSError):  # Slack sends it again, or tells the sender
                await self._websocket.send_json({"envelope_id": envelope, **reply})
