"""The HTTP side of a stand-in: routes, the token and its rights, pages, ETags, and failures on demand."""

import json
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote


class Answer(NamedTuple):
    status: int  # 0 hangs up
    body: Any = None  # bytes are sent as they are, and anything else as JSON
    headers: Mapping = {}


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: Any
    body: Any
    route: str | None = None
    answer: Answer | None = None

    def page(self, items, size="per_page", usual=30, most=100):
        length = min(int(self.query.get(size, usual)), most)
        start = (int(self.query.get("page", 1)) - 1) * length
        return items[start : start + length]


@dataclass
class _Fault:
    pattern: str
    answer: Answer
    times: float
    after: bool


def route(method, path, right=None):
    """Mark the method that answers a path below the repository's. A KeyError in it answers 404."""

    def mark(function):
        function.route = (method, path, right)
        return function

    return mark


def iso(moment):
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Server(ThreadingHTTPServer):
    """`calls` has every request. `lacking` has the rights that the token does not, as the routes name them."""

    root = None  # the repository's path in the API
    denial = "Forbidden"
    tags_answers = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = sha1(self.url.encode()).hexdigest()  # as Gitea's are, it is shaped like a commit's ID
        self.calls, self.lacking, self._faults = [], set(), []
        self.lock = threading.RLock()

    def fail(self, pattern="", status=500, *, body=None, headers=None, times=inf, after=False):
        """Answer so to requests whose "METHOD /path" matches, until `mend`. With `after`, they take effect first."""
        self._faults.append(_Fault(pattern, Answer(status, body or {"message": "No"}, headers or {}), times, after))

    def mend(self):
        self._faults.clear()

    def respond(self, call):
        with self.lock:
            line = f"{call.method} {call.path}"
            fault = next((each for each in self._faults if each.times and re.search(each.pattern, line)), None)
            if not fault or fault.after:
                call.answer = self._route(call)
            if fault:
                fault.times -= 1
                call.route, call.answer = None, fault.answer
            self.calls.append(call)
            return call.answer

    def _route(self, call):
        if call.headers["Authorization"] != f"Bearer {self.token}":
            return Answer(401, {"message": "Bad credentials"})
        for function in vars(type(self)).values():
            method, path, right = getattr(function, "route", (None, "", None))
            found = method == call.method and re.fullmatch(self.root + re.sub(r"{\w+}", "([^/]+)", path), call.path)
            if found and right in self.lacking:
                return Answer(403, {"message": self.denial})
            if found:
                call.route = path
                with suppress(KeyError):
                    answer = function(self, call, *map(unquote, found.groups()))
                    return answer if isinstance(answer, Answer) else self._tagged(call, answer)
        return Answer(404, {"message": "Not Found"})

    def _tagged(self, call, body):
        if call.method != "GET" or not self.tags_answers:
            return Answer(201 if call.method == "POST" else 200, body)
        tag = f'W/"{sha1(repr(body).encode()).hexdigest()}"'
        return Answer(304, b"") if call.headers["If-None-Match"] == tag else Answer(200, body, {"ETag": tag})


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        path, _, query = self.path.partition("?")
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, path, dict(parse_qsl(query)), self.headers, json.loads(sent) if sent else None)
        status, body, headers = self.server.respond(call)
        if not status:
            return
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = _answer

    def log_message(self, *_):
        pass
