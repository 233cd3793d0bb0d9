"""Keep a Socket Mode connection open, for as long as it takes.

Slack deals payloads out among all of an app's connections, and goes on counting one for hours unless it was closed
properly. The SDK's client abandons a silent connection, and reconnects without a pause when Slack has too many. So the
socket is kept here, and Bolt gets only the payloads.
"""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from enum import Enum, auto
from typing import Any

import aiohttp
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.request.async_request import AsyncBoltRequest
from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.slack.api import Cause, SlackError, refusal_of, translate_errors, unreachable
from onelane.jobs.errors import LogOnce

logger = logging.getLogger(__name__)

_PING_EVERY = 10  # which is also the time that Slack has to answer
_OVERLAP = 3  # for which a connection that is being renewed still takes commands
_GOODBYE_PATIENCE = 600
_LAST_MOMENT = 0.5  # that a stopping bot gives to its answers, and then to its goodbye
_LINGERS = 6 * 3600

_DROPPED = (
    "A connection to Slack was dropped, and Slack still counts it, which can last for hours. "
    "If a command or a tap gets no answer, send it again."
)
_SHARED = (
    "Slack counts more connections to this app than this bot's, and gives each command to only one. "
    "One that was dropped earlier goes away within hours: until then, send again what gets no answer. "
    "If onelane also runs elsewhere with these tokens, stop it there, or give it an app of its own."
)
_FULL = (
    "onelane can take no commands, because Slack allows an app ten connections and counts that many already. "
    "Dropped ones go away within hours, and onelane keeps trying. Stop any other program that uses this app's tokens."
)
_DISABLED = "onelane can take no commands, because Socket Mode was turned off in its app's settings. Turn it on again."


def bolt_app(client: AsyncWebClient) -> AsyncApp:
    async def authorize() -> AuthorizeResult:  # Bolt's own would call Slack before the first acknowledgement
        return AuthorizeResult(enterprise_id=None, team_id=None)

    bolt = logging.getLogger("slack_bolt")  # or it makes loggers of its own, which ignore this one's level
    # Listeners run before Slack is acknowledged, so a command that was acknowledged has been recorded.
    # Bolt resets the level of the logger that has the app's name, so that name must not be "onelane".
    return AsyncApp(name=bolt.name, client=client, authorize=authorize, process_before_response=True, logger=bolt)


class _Ending(Enum):
    RENEW = auto()  # as Slack asks every few hours
    FULL = auto()
    DISABLED = auto()
    LOST = auto()


_ENDINGS = {
    "warning": _Ending.RENEW,
    "refresh_requested": _Ending.RENEW,
    "too_many_websockets": _Ending.FULL,
    "link_disabled": _Ending.DISABLED,
}
_REFUSALS = {_Ending.FULL: _FULL, _Ending.DISABLED: _DISABLED}


class Connection:
    """Opens one socket after another. `while_up` is entered for as long as one takes commands."""

    def __init__(
        self,
        app: AsyncApp,
        app_token: str,
        warn: Callable[[str], None],
        while_up: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.lost = asyncio.Event()
        self._app = app
        self._app_token = app_token
        self._warn = warn
        self._while_up = while_up
        self._token_worked = False
        self._failures = 0  # attempts since the last socket that was of use
        self._drops: list[float] = []  # when each socket was lost
        self._warned: dict[str, float] = {}
        self._sockets: set[_Socket] = set()  # the one in use, and those that are being closed

    async def run(self) -> None:
        """Raise `SlackError` if the very first connection shows that the token is wrong."""
        log_once = LogOnce()
        try:
            while True:
                try:
                    ending = await self._keep_one()
                    log_once.reset()
                    pause: float = min(self._failures, 10)
                    if refusal := _REFUSALS.get(ending):
                        self._warn_once(refusal)
                        pause = min(5 * (self._failures + 1), 60)
                except SlackError as trouble:
                    if trouble.cause not in (Cause.TOKEN, Cause.REFUSED):
                        log_once.error(unreachable(trouble))
                        pause = trouble.retry_after or min(self._failures + 1, 10)
                    elif self._token_worked:
                        self._warn_once(f"onelane can take no commands. {refusal_of('SLACK_APP_TOKEN', trouble)}")
                        pause = 60
                    else:
                        raise
                self._failures += 1
                await asyncio.sleep(pause)
        finally:
            await asyncio.gather(*(socket.close_now() for socket in self._sockets))

    async def _keep_one(self) -> _Ending:
        client = self._app.client
        assert client.session
        self._sockets = {socket for socket in self._sockets if not socket.closed}
        own = 1 + sum(socket.ending is _Ending.RENEW for socket in self._sockets)
        with translate_errors():
            url = (await client.apps_connections_open(app_token=self._app_token))["url"]
            self._token_worked = True
            patience = aiohttp.ClientWSTimeout(ws_close=_GOODBYE_PATIENCE)
            websocket = await client.session.ws_connect(url, proxy=client.proxy, autoping=False, timeout=patience)
        self._sockets.add(socket := _Socket(websocket, self._app))
        with ExitStack() as up:
            if counted := await socket.greeting():
                up.enter_context(self._while_up())
                logger.info("Connected to Slack.")
                self._explain_others(counted - own)
            ending = await socket.watch()
        if socket.was_of_use:
            self._failures = 0
        if ending is _Ending.LOST:
            logger.warning("The connection to Slack was lost. Jobs go on.")
            self._drops.append(time.time())
            self.lost.set()
        return ending

    def _explain_others(self, others: int) -> None:
        self._drops = [at for at in self._drops if time.time() - at < _LINGERS]
        if others > 0:
            self._warn_once(_DROPPED if others <= len(self._drops) else _SHARED)

    def _warn_once(self, text: str) -> None:
        if time.time() - self._warned.get(text, 0) > _LINGERS:
            self._warned[text] = time.time()
            self._warn(text)


class _Socket:
    """One WebSocket. It hands payloads to Bolt and acknowledges them, until it is closed."""

    def __init__(self, websocket: aiohttp.ClientWebSocketResponse, app: AsyncApp) -> None:
        self.was_of_use = False  # it has brought a payload, or has lasted
        self.ending: _Ending | None = None
        self._websocket = websocket
        self._app = app
        self._heard = False
        self._greeting: asyncio.Future[int] = asyncio.Future()
        self._ended: asyncio.Future[_Ending] = asyncio.Future()
        self._answers: set[asyncio.Task[None]] = set()
        self._reading = asyncio.create_task(self._read())
        self._closing: asyncio.Task[None] | None = None

    @property
    def closed(self) -> bool:
        return bool(self._closing and self._closing.done())

    async def greeting(self) -> int | None:
        """How many connections Slack counts, with this one. None if it does not greet."""
        either: list[asyncio.Future[Any]] = [self._greeting, self._ended]
        await asyncio.wait(either, timeout=_PING_EVERY, return_when=asyncio.FIRST_COMPLETED)
        if self._greeting.done():
            return self._greeting.result()
        self._end(_Ending.LOST)
        return None

    async def watch(self) -> _Ending:
        """Return when it needs a successor, and start to close it."""
        while not self._ended.done():
            self._heard = False
            with suppress(aiohttp.ClientError, OSError):
                await self._websocket.ping()
            await asyncio.wait([self._ended], timeout=_PING_EVERY)
            if not self._heard:
                self._end(_Ending.LOST)
            self.was_of_use |= not self._ended.done()
        self.ending = self._ended.result()
        self._closing = asyncio.create_task(self._close(after=_OVERLAP if self.ending is _Ending.RENEW else 0))
        return self.ending

    async def close_now(self) -> None:
        if self._closing:
            self._closing.cancel()
        if self._answers:
            await asyncio.wait(self._answers, timeout=_LAST_MOMENT)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_MOMENT):
                await self._websocket.close()
        self._reading.cancel()

    async def _close(self, after: float) -> None:
        """The goodbye waits for a stalled network to come back, so that Slack stops counting this connection."""
        await asyncio.wait([self._reading], timeout=after)
        if self._answers:
            await asyncio.wait(self._answers, timeout=_OVERLAP)
        await self._websocket.close()

    def _end(self, ending: _Ending) -> None:
        if not self._ended.done():
            self._ended.set_result(ending)

    async def _read(self) -> None:
        with suppress(aiohttp.ClientError, OSError):
            async for frame in self._websocket:
                self._heard = True
                if frame.type is aiohttp.WSMsgType.PING:
                    await self._websocket.pong(frame.data)
                elif frame.type is aiohttp.WSMsgType.TEXT and frame.data.startswith("{"):
                    self._take(frame.json())
        self._end(_Ending.LOST)

    def _take(self, message: dict[str, Any]) -> None:
        match message:
            case {"type": "hello"} if not self._greeting.done():
                self._greeting.set_result(message.get("num_connections") or 1)
            case {"type": "disconnect"}:
                self._end(_ENDINGS.get(message.get("reason", ""), _Ending.LOST))
            case {"envelope_id": envelope, "payload": payload}:
                self.was_of_use = True
                self._answers.add(answer := asyncio.create_task(self._answer(envelope, payload)))
                answer.add_done_callback(self._answers.discard)

    async def _answer(self, envelope: str, payload: dict[str, Any]) -> None:
        response = await self._app.async_dispatch(AsyncBoltRequest(mode="socket_mode", body=payload))
        if response.status == 200:
            reply = {"payload": json.loads(response.body)} if response.body else {}
            with suppress(aiohttp.ClientError, OSError):  # Slack sends it again, or tells the sender
                await self._websocket.send_json({"envelope_id": envelope, **reply})
