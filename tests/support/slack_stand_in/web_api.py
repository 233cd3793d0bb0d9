"""What every HTTP call passes on its way to a method: injected faults, tokens, scopes and rate limits."""

import json
import math
from dataclasses import dataclass

from aiohttp import web

from tests.support.slack_stand_in.limits import RateLimits
from tests.support.slack_stand_in.methods import METHODS
from tests.support.slack_stand_in.workspace import Call, Refusal

# A form carries structures as JSON text, and booleans as words or digits.
STRUCTURES = {"blocks", "files", "metadata", "view"}
BOOLEANS = {"reply_broadcast", "replace_original", "delete_original"}


@dataclass
class Fault:
    method: str | None
    times: int
    refusal: Refusal | None  # Without one the call takes effect, and its answer is lost.


class WebApi:
    def __init__(self, workspace, *, rate_limits):
        self.workspace = workspace
        self.faults = []
        self._rates = RateLimits() if rate_limits else None
        self.routes = [
            web.route("*", "/api/{method}", self._handle),
            web.post("/{method:response_url|upload}/{key}", self._handle),
            web.get("/files-pri/{key}", self._download),
        ]

    async def _download(self, request):
        workspace = self.workspace
        signed_in = request.headers.get("Authorization") == f"Bearer {workspace.tokens['xoxb']}"
        if not signed_in or "files:read" not in workspace.scopes:
            return web.Response(text="<!DOCTYPE html><title>Sign in</title>", content_type="text/html")
        content = workspace.downloads[request.match_info["key"]]
        return web.Response(body=content) if isinstance(content, bytes) else await content(request)

    async def _handle(self, request):
        workspace = self.workspace
        call = Call(request.match_info["method"], await _arguments(request))
        token = call.args.pop("token", None) or request.headers.get("Authorization", "").removeprefix("Bearer ")
        with workspace.lock:
            fault = self._next_fault(call.method)
            try:
                if fault and fault.refusal:
                    raise fault.refusal
                response = web.json_response({"ok": True, **self._run(call, token)})
            except Refusal as refusal:
                call.error = refusal.error
                if refusal.breach:
                    workspace.violations.append(f"{call.method}: {refusal.error}: {refusal.breach}")
                response = _refuse(refusal, webhook="key" in request.match_info)
            workspace.calls.append(call)
            if token == workspace.tokens["xoxb"]:
                response.headers["x-oauth-scopes"] = ",".join(sorted(workspace.scopes))
        if fault and not fault.refusal and request.transport:
            request.transport.abort()
        return response

    def _next_fault(self, method):
        for fault in self.faults:
            if fault.times > 0 and fault.method in (None, method):
                fault.times -= 1
                return fault
        return None

    def _run(self, call, token):
        if call.method not in METHODS:
            raise Refusal("unknown_method", breach="the stand-in has no such method")
        function, kind, scope = METHODS[call.method]
        if kind:
            self._authorise(token, kind, scope)
        if self._rates and (wait := self._rates.spend(call.method, call.args.get("channel"), self.workspace.now())):
            self.workspace.throttled += 1
            raise Refusal("ratelimited", status=429, retry_after=math.ceil(wait))
        try:
            for name, value in call.args.items():
                if isinstance(value, str) and name in STRUCTURES:
                    call.args[name] = json.loads(value)
                elif isinstance(value, str) and name in BOOLEANS:
                    call.args[name] = value.lower() in ("1", "true")
            return function(self.workspace, call.args)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            # As a 500, a malformed call would pass for an outage and be retried quietly.
            raise Refusal("invalid_arguments", breach=repr(error)) from error

    def _authorise(self, token, kind, scope):
        workspace = self.workspace
        if token not in workspace.tokens.values():
            raise Refusal("invalid_auth" if token else "not_authed")
        if workspace.revoked:
            raise Refusal("token_revoked")
        if token != workspace.tokens[kind]:
            raise Refusal("not_allowed_token_type")
        if scope and scope not in workspace.scopes:
            raise Refusal("missing_scope", needed=scope, provided=",".join(sorted(workspace.scopes)))


async def _arguments(request):
    if request.match_info["method"] == "upload":
        body = {"content": (await request.read()).decode(errors="replace")}
    elif request.content_type == "application/json":
        body = json.loads(await request.read() or "{}")
    else:
        body = await request.post()
    address = {"key": request.match_info["key"]} if "key" in request.match_info else {}
    return {**request.query, **body, **address}


def _refuse(refusal, *, webhook):
    headers = {"Retry-After": str(refusal.retry_after)} if refusal.status == 429 else {}
    if refusal.status >= 500:
        return web.Response(status=refusal.status, text="<h1>Server Error</h1>", content_type="text/html")
    if webhook:
        # Only the Web API says no with a 200.
        return web.Response(status=max(refusal.status, 400), text=refusal.error, headers=headers)
    body = {"ok": False, "error": refusal.error, **refusal.details}
    return web.json_response(body, status=refusal.status, headers=headers)
