"""Socket Mode: connections, envelopes and acknowledgements. All but `Delivery` runs on the server's loop."""

import asyncio
import contextlib
import threading
import time
import uuid

from aiohttp import WSCloseCode, WSMsgType, web

from tests.support.slack_stand_in.limits import ACKNOWLEDGE_SECONDS, CONNECTIONS
from tests.support.slack_stand_in.messages import APP
from tests.support.slack_stand_in.workspace import Refusal


class Delivery:
    """One envelope. `ts` is that of the person's message, if there is one, and so names the thread under it."""

    def __init__(self, kind, payload, *, channel=None, ts=None, attempt=0):
        self.kind, self.payload, self.channel, self.ts, self.attempt = kind, payload, channel, ts, attempt
        self.id = str(uuid.uuid4())
        self.sent_at = None  # time.monotonic()
        self.latency = None  # In seconds.
        self.ack_payload = None
        self.answered = threading.Event()

    @property
    def acknowledged(self):
        return self.answered.is_set()

    def wait(self, timeout=ACKNOWLEDGE_SECONDS):
        """Return whether it was acknowledged by then."""
        return self.answered.wait(timeout)

    def envelope(self):
        envelope = {"type": self.kind, "envelope_id": self.id, "payload": self.payload}
        if self.kind == "events_api":
            envelope |= {"retry_attempt": self.attempt, "retry_reason": "timeout" if self.attempt else ""}
        return envelope | {"accepts_response_payload": self.kind == "slash_commands"}

    def __repr__(self):
        source = self.payload.get("event") or self.payload.get("actions", [self.payload])[0]
        what = source.get("value") or source.get("text") or source.get("type")
        state = "acknowledged" if self.acknowledged else "NOT acknowledged" if self.sent_at else "NOT sent"
        return f"{self.kind} in {self.channel or 'Home'}: {what!r:.200}, {state}"


class SocketMode:
    def __init__(self, workspace):
        self.workspace = workspace
        self.connections = {}  # Socket: transport, for those that are given envelopes.
        self.lingering = set()  # Those that are dead to the bot, and that Slack counts and gives envelopes to.
        self._renewing = set()  # Those that are counted until the bot closes them.
        self.goodbyes = 0  # How many the bot has closed properly.
        self._stalled = []
        self.outbox = asyncio.Queue()
        self.routes = [web.get("/link", self._handle)]
        self._connected = asyncio.Event()
        self._unanswered = {}

    async def send_forever(self):
        """One sender keeps a burst in order. The connections take turns."""
        turn = 0
        while delivery := await self.outbox.get():
            while not self.connections:
                self._connected.clear()
                await self._connected.wait()
            turn = (turn + 1) % (len(self.connections) + len(self.lingering))
            self._unanswered[delivery.id] = delivery
            delivery.sent_at = time.monotonic()
            if turn >= len(self.connections):
                continue
            with contextlib.suppress(ConnectionError):
                await list(self.connections)[turn].send_json(delivery.envelope())

    async def disconnect(self, reason, only=None):
        for socket in list(self.connections) if only is None else [list(self.connections)[only]]:
            if self.connections.pop(socket, None):
                self._renewing.add(socket)
            with contextlib.suppress(ConnectionError):
                await socket.send_json({"type": "disconnect", "reason": reason})

    async def drop(self):
        for transport in self._retire().values():
            transport.abort()

    async def go_silent(self, linger):
        # What is never read is never answered: pings, and the closing handshake too.
        for socket, transport in self._retire().items():
            transport.pause_reading()
            self._stalled.append(transport)
            if linger:
                self.lingering.add(socket)

    async def hear_again(self):
        while self._stalled:
            self._stalled.pop().resume_reading()

    def _retire(self):
        retired, self.connections = self.connections, {}
        return retired

    async def _handle(self, request):
        if self.workspace.revoked:
            raise web.HTTPUnauthorized
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        try:
            count = len(self.connections) + len(self.lingering) + len(self._renewing) + 1
            if count > CONNECTIONS:
                await socket.send_json({"type": "disconnect", "reason": "too_many_websockets"})
            else:
                await socket.send_json({"type": "hello", "num_connections": count, "connection_info": {"app_id": APP}})
                self.connections[socket] = request.transport
                self._connected.set()
            async for frame in socket:
                if frame.type is WSMsgType.TEXT:
                    self._acknowledge(frame.json())
            if socket.close_code == WSCloseCode.OK:
                self.goodbyes += 1
                self.lingering.discard(socket)
        except ConnectionError:
            pass  # Tests kill the bot at any moment.
        finally:
            self.connections.pop(socket, None)
            self._renewing.discard(socket)
        return socket

    def _acknowledge(self, answer):
        if not (delivery := self._unanswered.pop(answer.get("envelope_id"), None)):
            return
        delivery.latency = time.monotonic() - delivery.sent_at
        delivery.ack_payload = reply = answer.get("payload")
        workspace = self.workspace
        with workspace.lock:
            if delivery.latency > ACKNOWLEDGE_SECONDS:
                workspace.violations.append(f"{delivery.kind}: acknowledged after {delivery.latency:.1f} s")
            elif delivery.kind == "slash_commands" and reply and (reply.get("text") or reply.get("blocks")):
                reader = None if reply.get("response_type") == "in_channel" else delivery.payload["user_id"]
                try:
                    workspace.post(delivery.channel, reply, visible_to=reader)
                except Refusal as refusal:
                    workspace.violations.append(f"acknowledgement: {refusal.error}: {refusal.breach}")
        delivery.answered.set()
