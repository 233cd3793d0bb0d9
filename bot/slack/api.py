"""Slack's Web API: the tokens, the client, what its failures mean, and how to wait them out."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

import aiohttp
from slack_sdk.errors import SlackApiError, SlackRequestError
from slack_sdk.web.async_client import AsyncWebClient

from onelane.bot.slack.manifest import TOKENS
from onelane.jobs import paths
from onelane.jobs.config import network
from onelane.jobs.config.env import read_env
from onelane.jobs.errors import ConfigError, LogOnce, OnelaneError

ROTATING = (
    "SLACK_BOT_TOKEN is a rotating token, which expires after 12 hours, and Slack cannot turn an app's rotation off. "
    "Remove both tokens from .env, run `onelane init` to create a new app, and leave token rotation off there."
)
_ABOUT_CERTIFICATES = (
    "If a proxy or firewall inspects TLS here, add SSL_CERT_FILE=/path/to/its-ca.pem to onelane's .env, "
    "and restart onelane. Otherwise check this machine's clock."
)
_ABOUT_THE_PROXY = "Check HTTPS_PROXY, as in http://name:password@host:3128, and restart onelane."


class SlackTokens(NamedTuple):
    bot_token: str
    app_token: str
    url: str | None = None


def read_tokens(home: Path) -> SlackTokens | None:
    """Read and check the tokens in `.env` or the environment. Return None if neither is set."""
    values = {name: value.strip() for name, value in (*read_env(home).items(), *os.environ.items()) if value}
    if not any(map(values.get, TOKENS)):
        return None
    for name, prefix in TOKENS.items():
        if not values.get(name):
            raise ConfigError(f"{name} is not set. Add it to {paths.env(home)}, or run `onelane init`.")
        if rotates(values[name]):
            raise ConfigError(ROTATING)
        if not values[name].startswith(prefix):
            raise ConfigError(f"{name} must start with {prefix}. Are the two tokens in {paths.env(home)} swapped?")
    bot_token, app_token = (values[name] for name in TOKENS)
    return SlackTokens(bot_token, app_token, values.get("SLACK_API_URL"))


def rotates(token: str) -> bool:
    """Whether it is a rotating token, or the one that refreshes it."""
    return token.startswith(("xoxe.xoxb-", "xoxe-"))


def use_network_settings(stored: Mapping[str, str]) -> None:
    """Put the proxy and certificates of `.env` in this process's environment, where the SDK and OpenSSL look."""
    os.environ.update(network.settings(stored, os.environ))


@asynccontextmanager
async def open_client(tokens: SlackTokens) -> AsyncIterator[AsyncWebClient]:
    url = (tokens.url or AsyncWebClient.BASE_URL).rstrip("/") + "/"
    timeout = aiohttp.ClientTimeout(total=300, connect=10, sock_read=15)
    async with aiohttp.ClientSession(timeout=timeout, connector=aiohttp.TCPConnector(ssl=network.trust())) as session:
        # The SDK's own retries would post twice when an answer is lost, and never retry a 429.
        client = AsyncWebClient(tokens.bot_token, url, session=session, retry_handlers=[])
        if proxy_bypass(urlsplit(url).netloc):  # the SDK reads HTTPS_PROXY, and not NO_PROXY
            client.proxy = None
        elif client.proxy and "://" not in client.proxy:  # as curl and git take it
            client.proxy = f"http://{client.proxy}"
        yield client


class Cause(Enum):
    UNREACHABLE = auto()  # no answer: Slack, or the network, is down
    THROTTLED = auto()
    FAULT = auto()  # a passing fault of Slack's own
    TOKEN = auto()
    CHANNEL = auto()  # the bot cannot write there
    MESSAGE = auto()  # the message can no longer be edited
    REFUSED = auto()  # for any other reason


_CAUSES = {
    Cause.FAULT: "internal_error fatal_error service_unavailable request_timeout team_added_to_org",
    Cause.TOKEN: "invalid_auth not_authed token_revoked token_expired account_inactive not_allowed_token_type",
    Cause.CHANNEL: "not_in_channel channel_not_found is_archived is_inactive restricted_action user_not_in_channel "
    "restricted_action_read_only_channel restricted_action_thread_locked cannot_reply_to_message thread_not_found",
    Cause.MESSAGE: "message_not_found edit_window_closed cant_update_message",
}


class SlackError(OnelaneError):
    """A call to Slack that failed. Its text is only the detail, such as `invalid_auth`."""

    def __init__(self, cause: Cause, detail: str, retry_after: float = 0, remedy: str = "") -> None:
        super().__init__(detail)
        self.cause = cause
        self.retry_after = retry_after
        self.remedy = remedy  # for a fault that waiting will not mend

    @property
    def permanent(self) -> bool:
        """Whether the same call would fail again."""
        return self.cause in (Cause.CHANNEL, Cause.MESSAGE, Cause.REFUSED)

    @property
    def rejects_token(self) -> bool:
        """Whether the token is at fault, for a call that takes nothing but a token."""
        return self.cause in (Cause.TOKEN, Cause.REFUSED)

    def pause(self, failures: int) -> float:
        """The seconds to wait before calling again."""
        return self.retry_after or min(failures, 10)

    @classmethod
    def from_response(cls, status: int, error: str, headers: Mapping[str, str]) -> "SlackError":
        if status == 429 or error in ("ratelimited", "rate_limited"):
            return cls(Cause.THROTTLED, "ratelimited", float(headers.get("Retry-After") or 1))
        if status >= 500:
            return cls(Cause.FAULT, f"HTTP {status}")
        return cls(next((cause for cause, names in _CAUSES.items() if error in names.split()), Cause.REFUSED), error)


def token_refused(token: str, error: SlackError) -> str:
    return f"Slack refuses {token} ({error}). Put the right one in .env or run `onelane init`, then restart onelane."


def unreachable(error: SlackError) -> str:
    return f"Slack cannot be reached ({error}). Jobs go on, and onelane keeps trying. {error.remedy}".strip()


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn every way in which a call can fail into `SlackError`."""
    try:
        yield
    except SlackApiError as error:
        response = error.response
        data = getattr(response, "data", None)
        if isinstance(data, dict):
            status, name = response.status_code, data.get("error") or "fatal_error"
        else:  # a proxy's or a load balancer's page
            status = getattr(response, "status_code", None) or getattr(response, "status", 500)
            status, name = 429 if status == 429 else 500, ""
        raise SlackError.from_response(status, name, response.headers) from None
    except SlackRequestError:  # the upload of a file's bytes
        raise SlackError(Cause.FAULT, "the upload failed") from None
    except aiohttp.ClientConnectorCertificateError as error:
        detail = f"its certificate is not trusted: {getattr(error.certificate_error, 'verify_message', '')}"
        raise SlackError(Cause.UNREACHABLE, detail, remedy=_ABOUT_CERTIFICATES) from None
    except aiohttp.ClientHttpProxyError as error:
        raise SlackError(Cause.UNREACHABLE, f"the proxy answered {error.status}", remedy=_ABOUT_THE_PROXY) from None
    except aiohttp.ClientProxyConnectionError:
        raise SlackError(Cause.UNREACHABLE, "the proxy does not answer", remedy=_ABOUT_THE_PROXY) from None
    except (aiohttp.ClientError, OSError) as error:
        raise SlackError(Cause.UNREACHABLE, type(error).__name__) from None


async def wait_and_clear(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is set or the time is up, and clear it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


async def keep_trying(action: Callable[[], Awaitable[None]], retry_on: type[Exception], consequence: str) -> None:
    """Call `action` every second until it returns, and log each new error with its consequence."""
    log_once = LogOnce()
    while True:
        try:
            return await action()
        except retry_on as error:
            log_once.exception(consequence, error)
        await asyncio.sleep(1)
