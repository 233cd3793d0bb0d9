"""Answer on the port. A webhook runs its fixed command, so all that a caller decides is when."""

import asyncio
import hashlib
import hmac
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from onelane.bot.config import LiveConfig, StaleConfig
from onelane.bot.handlers import Request, handle
from onelane.bot.http import metrics
from onelane.bot.topics import Card
from onelane.bot.views import show
from onelane.bot.views.format import job_data
from onelane.jobs import paths
from onelane.jobs.commands import parse
from onelane.jobs.config.env import salvage_env, value_of
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import EXPECTED, LogOnce
from onelane.jobs.model import Person, State
from onelane.jobs.run import host
from onelane.jobs.store import Store

Result = TypeVar("Result")

_LARGEST_BODY = 1024 * 1024
_BODY_WITHIN = 10
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
# aiohttp logs each malformed call with the line at fault, which may be the secret with a stray carriage return.
_SILENT = logging.Logger("port", logging.CRITICAL)


class Server:
    """The three routes. `reports`: the bot has Slack's tokens."""

    def __init__(self, live: LiveConfig, store: Store, wake_runner: Callable[[], None], *, reports: bool) -> None:
        self._live = live
        self._store = store
        self._wake_runner = wake_runner
        self._reports = reports
        # A thread for each route, so that callers who need no secret cannot hold up a webhook, or the rest of the bot.
        self._threads = {route: ThreadPoolExecutor(1, route) for route in ("healthz", "metrics", "webhooks")}
        self._log_once = LogOnce()

    @asynccontextmanager
    async def listening(self, address: tuple[str, int]) -> AsyncIterator[None]:
        """Keep the port open during this block. Raise OSError if it cannot be opened."""
        app = web.Application(client_max_size=_LARGEST_BODY, middlewares=[self._errors_as_json])
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_post("/webhooks/{name}", self._webhook)
        runner = web.AppRunner(
            app, logger=_SILENT, access_log=None, auto_decompress=False, keepalive_timeout=75, shutdown_timeout=0.5
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, *address).start()
            yield
        finally:
            await runner.cleanup()

    async def _health(self, _: web.Request) -> web.Response:
        parts = await self._in_thread("healthz", self._working_parts)
        return web.json_response({"ok": all(parts.values())} | parts, status=200 if all(parts.values()) else 503)

    def _working_parts(self) -> dict[str, bool]:
        parts = {"configuration": not isinstance(self._live.refresh(), StaleConfig), "store": False}
        with suppress(*EXPECTED):
            self._store.check_in_place()
            self._store.jobs.statuses()
            parts["store"] = True
        needs_slack = self._reports and not self._store.host  # of several hosts, all but one are off it
        return parts | ({"slack": host.connected(self._live.home)} if needs_slack else {})

    async def _metrics(self, call: web.Request) -> web.Response:
        encode, content_type = choose_encoder(call.headers.get("Accept", ""))
        figures = metrics.registry(self._live.config, self._store, time.time())
        text = await self._in_thread("metrics", lambda: encode(figures))
        return web.Response(body=text, headers={"Content-Type": content_type})

    async def _webhook(self, call: web.Request) -> web.Response:
        name, config = call.match_info["name"], await self._in_thread("webhooks", self._live.refresh)
        if name not in config.webhooks:
            raise web.HTTPNotFound(text="onelane.toml has no webhook of this name.")
        self._require_secret(name, call.headers.get("Authorization", ""), config)
        await _read_body(call)
        if isinstance(config, StaleConfig):  # the edit may be taking this webhook away
            raise web.HTTPServiceUnavailable(text="onelane.toml does not load. Run `onelane doctor`, and correct it.")
        key = _as_bytes(call.headers.get("Idempotency-Key", "")) or os.urandom(16)
        return await self._in_thread("webhooks", lambda: self._start(name, hashlib.sha256(key).hexdigest(), config))

    def _require_secret(self, name: str, authorization: str, config: Config) -> None:
        """Refuse a caller without the webhook's secret. That is read at each call, so a new one holds at once."""
        variable = config.webhooks[name].secret
        if not (secret := value_of(variable, salvage_env(config.home)[0])):
            self._log_once.error(f"The webhook {name} refuses every call. Add {variable} to {paths.env(config.home)}.")
        scheme, _, token = authorization.partition(" ")
        matches = secret and hmac.compare_digest(_as_bytes(token.strip()), _as_bytes(secret))
        if scheme.lower() != "bearer" or not matches:
            remedy = "Send the webhook's secret as the header `Authorization: Bearer SECRET`."
            raise web.HTTPUnauthorized(text=f"The secret is missing or wrong. {remedy}", headers=_CHALLENGE)

    def _start(self, name: str, key: str, config: Config) -> web.Response:
        """Start a webhook's job, unless this key has started one. Answer with that job as it now is."""
        request = Request(
            command=parse(config.webhooks[name].command, config),
            person=Person(f"webhook:{name}", f"webhook {name}", "webhook"),
            key=f"webhook:{name}:{key}{self._store.host}",  # one caller may give two hosts the same
            may_recur=True,
            reports=self._reports,
        )
        if not isinstance(answer := handle(request, config, self._store), Card):
            return web.json_response({"error": show(answer, config, self._store, time.time()).headline}, status=409)
        job = self._store.jobs[answer.job]
        self._wake_runner()
        status = 202 if not job.finished else 200 if job.state is State.SUCCEEDED else 409
        return web.json_response(job_data(job), status=status)

    @web.middleware
    async def _errors_as_json(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Give every error the form that `--json` has. Causes go to the log, since anyone may be calling."""
        try:
            return await handler(request)
        except web.HTTPError as error:
            headers = {name: value for name, value in error.headers.items() if name != "Content-Type"}
            return web.json_response({"error": error.text}, status=error.status, headers=headers)
        except ConnectionError:  # the caller has gone
            raise
        except Exception as error:
            self._log_once.exception("A call on the port could not be answered.", error)
            return web.json_response({"error": "onelane cannot answer now. Its log says why."}, status=503)

    async def _in_thread(self, route: str, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads[route], work)


async def _read_body(call: web.Request) -> None:
    """Take in the body, which means nothing, so that a call that is too large or is cut off starts no job."""
    try:
        if (call.content_length or 0) > _LARGEST_BODY:
            raise web.HTTPRequestEntityTooLarge(_LARGEST_BODY, call.content_length or 0)
        async with asyncio.timeout(_BODY_WITHIN):
            await call.read()
    except web.HTTPRequestEntityTooLarge as error:
        error.text = "The body is over the limit of 1 MB. A webhook ignores it, so send none."
        raise
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"The body took over {_BODY_WITHIN} seconds. Send none.") from None


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
