"""A program that asks a health address until it answers well, and then exits with 0. It prints each new fault.

As a process of its own it can be stopped anywhere, and has the target's proxy and certificate settings.
"""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from queue import Empty, SimpleQueue
from threading import Thread
from urllib.request import getproxies, proxy_bypass

import httpx
import msgspec

from onelane.jobs.config import network
from onelane.jobs.text import short

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 2.0
_SHORTEST_TRY = 2.0
_ASK_AGAIN_AFTER = 5.0
_MOST_REDIRECTS = 20
_MOST_BYTES = 4 << 20


class Probe(msgspec.Struct, frozen=True):
    url: str
    wait: float
    commit: str
    replaced: list[str]  # the commits that may still be live if the deploy did not take effect


def faults(probe: Probe) -> Iterator[str]:
    """Yield what is wrong after each try, until the time is up. A healthy answer is "", and comes last.

    A slow request stays open while the next one starts: it may be a cold start, or a connection that nobody will serve.
    """
    client = httpx.Client(transport=_Transport(), headers={"User-Agent": "onelane"}, timeout=None)
    answers: SimpleQueue[str] = SimpleQueue()
    deadline, pause = time.monotonic() + probe.wait, _FIRST_PAUSE
    while True:
        Thread(target=lambda: answers.put(_request(probe, client)), daemon=True).start()
        try:
            fault = answers.get(timeout=max(_SHORTEST_TRY, min(_ASK_AGAIN_AFTER, deadline - time.monotonic())))
        except Empty:
            fault = "did not answer"
        yield fault
        if not fault or (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(pause, left))
        pause = min(2 * pause, _LONGEST_PAUSE)


def _request(probe: Probe, client: httpx.Client) -> str:
    """Ask once, following redirects, and return what is wrong or ""."""
    try:
        request = client.build_request("GET", probe.url)
        asked = request.url
        for _ in range(_MOST_REDIRECTS):
            with closing(client.send(request, stream=True)) as answer:
                if not answer.next_request:
                    return _fault_in(answer, probe)
            redirect = answer.next_request.url
            if redirect.netloc != request.url.netloc and not _same_page(asked, redirect):
                return f"redirected to another site's page ({redirect.netloc.decode()}{redirect.path[:100]})"
            request = answer.next_request
    except Exception as error:
        reason = network.reason(error)
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            reason = f"{reason.partition('] ')[2]}; for a private CA, set SSL_CERT_FILE in the target's env"
        return f"could not be reached ({reason[:250]})"
    return "redirected in a loop"


def _same_page(asked: httpx.URL, redirect: httpx.URL) -> bool:
    """Whether two addresses differ only in their host. A sign-in at `/` gives itself away by its query."""
    return redirect.path.rstrip("/") == asked.path.rstrip("/") and set(redirect.params) <= set(asked.params)


def _fault_in(answer: httpx.Response, probe: Probe) -> str:
    if not answer.is_success:
        return f"answered {answer.status_code}"
    if not probe.replaced:
        return ""
    text = bytearray(" ".join([*answer.headers.values(), ""]).encode())
    for chunk in answer.iter_bytes():
        text += chunk
        if len(text) > _MOST_BYTES:
            break
    words = {word.decode().lower() for word in re.findall(rb"[0-9A-Fa-f]{7,}", text)}
    named = [commit for commit in (probe.commit, *probe.replaced) if any(map(commit.startswith, words))]
    if named and probe.commit not in named:
        return f"still names the earlier commit {short(named[0])}"
    return ""


class _Transport(httpx.BaseTransport):
    """Take proxies and certificates from the system and the environment.

    Left to itself, httpx ignores the system's certificates, and cannot start if NO_PROXY has an IPv6 range.
    """

    def __init__(self) -> None:
        self._trust = network.trust()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        proxies = {} if proxy_bypass(request.url.netloc.decode()) else getproxies()
        proxy = network.proxy_for(request.url.scheme, proxies)
        keep_none = httpx.Limits(max_keepalive_connections=0)
        return httpx.HTTPTransport(verify=self._trust, proxy=proxy, limits=keep_none).handle_request(request)


if __name__ == "__main__":
    last = ""
    for found in faults(msgspec.json.decode(sys.stdin.buffer.read(), type=Probe)):
        if found and found != last:
            os.write(sys.stdout.fileno(), f"{found}\n".encode())  # in one piece, so that it is read as one line
        last = found
    os._exit(1 if last else 0)  # requests may still be open in other threads
