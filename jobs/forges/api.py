"""Ask a forge's API over HTTP, and turn each way of failing into an error with its remedy."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any, TypeVar
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx
import msgspec

from onelane.jobs.config import network
from onelane.jobs.forges.interface import Denied, ForgeError, NotFound, Refused, Unavailable
from onelane.jobs.model import ForgeAddress
from onelane.jobs.secrets.mask import MASK
from onelane.jobs.text import excerpt, span

T = TypeVar("T")

QUICK, SLOW = 15.0, 90.0  # seconds. A forge runs git, and its hooks, before it answers a merge.
_LARGEST_ANSWER = 32 << 20
_MOST_REDIRECTS = 5
_MOST_REMEMBERED = 200
_USUAL_PAUSE, _LONGEST_PAUSE = 60, 3600
_GITHUB_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


class Api:
    """One forge's API, for one token. The token goes only to the scheme, host and port of `address.api`.

    Each request names the `right` that it needs, in the words of the forge's page for tokens.
    """

    def __init__(
        self, address: ForgeAddress, variable: str, token: str, settings: Mapping[str, str], mask: Callable[[str], str]
    ) -> None:
        if not re.fullmatch("[!-~]+", token):  # httpx's own complaint would quote it
            raise Denied(f"{variable} has a space, a line break or another character that no token has. Copy it again.")
        self.address = address
        self.mask: Callable[[str], str] = lambda text: mask(text).replace(token, MASK)
        self.variable = variable
        self._headers = {"Authorization": f"Bearer {token}"} | (_GITHUB_HEADERS if address.kind == "github" else {})
        self._shared = _shared(address.api, token, frozenset(settings.items()))

    def get(self, path: str, shape: type[T], right: str, **query: str | int | None) -> T:
        """Read something. An answer that has not changed is not sent again, and does not count against a limit."""
        url = httpx.URL(self.address.api + path, params={name: value for name, value in query.items() if value})
        tag, body = self._shared.answers.get(url, ("", b""))
        with self._answer("GET", url, right, QUICK, headers={"If-None-Match": tag} if tag else {}) as answer:
            if answer.status_code != 304:
                body = self._read(answer, QUICK)
                self._shared.remember(url, answer.headers.get("ETag"), body)
        return self._decode(body, shape)

    def send(self, method: str, path: str, fields: object, shape: type[T], right: str, wait: float = SLOW) -> T:
        """Change something. After `Unavailable` it may have been done all the same, so look before repeating it."""
        with self._answer(method, httpx.URL(self.address.api + path), right, wait, fields) as answer:
            return self._decode(self._read(answer, wait) or b"null", shape)

    def download(self, path: str, right: str, keep: int) -> str:
        """The whole lines in a file's last bytes. A forge may keep it on another host, which gets no token."""
        end, cut = b"", False
        with self._answer("GET", httpx.URL(self.address.api + path), right, QUICK, anywhere=True) as answer:
            for chunk in self._chunks(answer, SLOW):
                end, cut = (end + chunk)[-keep:], cut or len(end) + len(chunk) > keep
        return (end.partition(b"\n")[2] if cut else end).decode(errors="replace")

    @contextmanager
    def _answer(
        self,
        method: str,
        url: httpx.URL,
        right: str,
        wait: float,
        fields: object = None,
        *,
        headers: Mapping[str, str] = {},
        anywhere: bool = False,
    ) -> Iterator[httpx.Response]:
        """A good answer that is still to be read. A repository that was renamed redirects to its new name."""
        if time.time() < self._shared.paused_until:
            raise self._limited()
        own = _origin(url)
        try:
            for _ in range(_MOST_REDIRECTS):
                sent = {"User-Agent": "onelane", **headers, **(self._headers if _origin(url) == own else {})}
                client = self._shared.client_for(url)
                request = client.build_request(method, url, headers=sent, json=fields, timeout=wait)
                with closing(client.send(request, stream=True)) as answer:
                    if answer.is_success or answer.status_code == 304:
                        yield answer
                        return
                    if not answer.next_request:
                        raise self._error(answer, right)
                url = answer.next_request.url
                if answer.next_request.method != method or not (anywhere or _origin(url) == own):
                    break
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:  # the last is a host such as a..b
            raise self._unreachable(error) from None
        raise ForgeError(
            f"{self.address.api} redirects to {self._quoted(str(url.copy_with(query=None, userinfo=b'')))}, where "
            "onelane does not follow. If the repository has moved, correct its remote, or `forge.api` in onelane.toml."
        )

    def _chunks(self, answer: httpx.Response, wait: float) -> Iterator[bytes]:
        deadline = time.monotonic() + wait  # httpx's own limit starts again with each byte
        for chunk in answer.iter_bytes():
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("timed out")
            yield chunk

    def _read(self, answer: httpx.Response, wait: float) -> bytes:
        body = bytearray()
        for chunk in self._chunks(answer, wait):
            body += chunk
            if len(body) > _LARGEST_ANSWER:
                raise self._unexpected(f"it is over {_LARGEST_ANSWER >> 20} MB")
        return bytes(body)

    def _decode(self, body: bytes, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(body.decode(errors="replace"), type=shape)
        except (msgspec.DecodeError, RecursionError) as error:
            raise self._unexpected(str(error)) from None

    def _error(self, answer: httpx.Response, right: str) -> ForgeError:
        status, name, repository = answer.status_code, self.address.name, self.address.repository
        said = self._quoted(_message_in(self._read(answer, QUICK)))
        aside = f" ({said.rstrip('.') or status})"
        spent = "Retry-After" in answer.headers or answer.headers.get("X-RateLimit-Remaining") == "0"
        if status == 429 or (status == 403 and (spent or "rate limit" in said.lower())):
            self._shared.paused_until = time.time() + _pause(answer.headers)
            return self._limited()
        if status >= 500 or status == 408:
            return Unavailable(f"{name} is not working just now: it answered {status}. Try again in a few minutes.")
        if status == 401:
            remedy = "It may have expired. Make a new one, and put it in onelane's .env."
            return Denied(f"{name} does not accept the token in {self.variable}{aside}. {remedy}")
        if status == 403:
            return Denied(
                f"{name} denies this to the token in {self.variable}{aside}. Give it {right} on {repository}."
            )
        if status == 404:
            return NotFound(
                f"{name} does not have this in {repository}, or hides it from the token in {self.variable}. "
                f"Give the token {right} there, or correct `forge` in onelane.toml."
            )
        return Refused(f"{name} refused: {said.rstrip('.') or status}.")

    def _limited(self) -> Unavailable:
        until = self._shared.paused_until
        return Unavailable(
            f"The token in {self.variable} has reached {self.address.name}'s rate limit. Try again in "
            f"{span(until - time.time())}. If this recurs, give onelane a token of its own, or a longer `poll`.",
            until,
        )

    def _unreachable(self, error: Exception) -> ForgeError:
        reason = self._quoted(network.reason(error))
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            remedy = "For a private CA, set SSL_CERT_FILE in onelane's .env."
            return ForgeError(f"{self.address.api} is not trusted ({reason.partition('] ')[2]}). {remedy}")
        remedy = "Check this machine's network, and try again in a few minutes."
        return Unavailable(f"{self.address.name} could not be reached at {self.address.api} ({reason}). {remedy}")

    def _unexpected(self, fault: str) -> ForgeError:
        return ForgeError(
            f"The answer from {self.address.api} is not one of {self.address.name}'s ({self._quoted(fault)}). "
            "Check `forge` in onelane.toml, and any proxy or sign-in page in between."
        )

    def _quoted(self, text: str) -> str:
        return excerpt(self.mask(text), 300)


class _Shared:
    """What all threads of a process share for one token: connections, earlier answers, and a rate limit's pause."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self.answers: dict[httpx.URL, tuple[str, bytes]] = {}  # each with its ETag
        self.paused_until = 0.0
        self._proxies = {name.lower().removesuffix("_proxy"): value for name, value in settings.items()}
        self._trust = network.trust(settings)
        self._clients: dict[str | None, httpx.Client] = {}  # by proxy
        self._lock = threading.Lock()

    def client_for(self, url: httpx.URL) -> httpx.Client:
        """Left to itself, httpx would miss the settings in `.env`, and fail on an IPv6 range in NO_PROXY."""
        proxies = {} if proxy_bypass_environment(url.netloc.decode(), self._proxies) else self._proxies
        proxy = network.proxy_for(url.scheme, proxies)
        with self._lock:
            if proxy not in self._clients:
                try:
                    self._clients[proxy] = httpx.Client(verify=self._trust, proxy=proxy, trust_env=False)
                except (ValueError, httpx.InvalidURL):  # its message may hold the proxy's password
                    raise ForgeError("The proxy's address cannot be used. Correct HTTPS_PROXY or its like.") from None
            return self._clients[proxy]

    def remember(self, url: httpx.URL, tag: str | None, body: bytes) -> None:
        with self._lock:
            self.answers.pop(url, None)
            if tag:
                self.answers[url] = (tag, body)
            if len(self.answers) > _MOST_REMEMBERED:
                del self.answers[next(iter(self.answers))]


@lru_cache(maxsize=64)
def _shared(api: str, token: str, settings: frozenset[tuple[str, str]]) -> _Shared:
    return _Shared(dict(settings))


def _origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def _pause(headers: httpx.Headers) -> float:
    """How long a rate limit lasts. The hour's reset counts only if it is the hour's calls that are used up."""
    length: float = _USUAL_PAUSE
    with suppress(KeyError, ValueError):
        if "Retry-After" in headers:
            length = int(headers["Retry-After"])
        elif headers["X-RateLimit-Remaining"] == "0":
            length = int(headers["X-RateLimit-Reset"]) - time.time()
    return min(max(length, 1), _LONGEST_PAUSE)


def _message_in(body: bytes) -> str:
    """The words in an error, however they are nested. A page of HTML has none worth showing."""

    def words(value: Any) -> list[str]:
        if isinstance(value, dict):
            known = [value[key] for key in ("message", "errors", "error_description", "error") if key in value]
            if "code" in value and not known:
                return [f"{value.get('field', '')} {value['code']}"]
            return words(known or [f"{key} {' '.join(words(each))}" for key, each in value.items()])
        return [word for each in value for word in words(each)] if isinstance(value, list) else [str(value or "")]

    try:
        return ": ".join(filter(None, words(msgspec.json.decode(body))))
    except (ValueError, RecursionError):
        return "" if b"<" in body else body.decode(errors="replace")
