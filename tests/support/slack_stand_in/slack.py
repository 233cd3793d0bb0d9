"""The face that tests use: starting and stopping, reading, waiting and faults."""

import time

from tests.support.slack_stand_in.methods import METHODS
from tests.support.slack_stand_in.people import ANN, People
from tests.support.slack_stand_in.server import Server
from tests.support.slack_stand_in.socket_mode import SocketMode
from tests.support.slack_stand_in.web_api import Fault, WebApi
from tests.support.slack_stand_in.workspace import Refusal, Workspace


def _shared(name):
    """An attribute that lives in the workspace."""
    return property(
        lambda slack: getattr(slack._workspace, name), lambda slack, value: setattr(slack._workspace, name, value)
    )


class Slack(People):
    """See the package's docstring."""

    users, groups, channels, scopes = map(_shared, ["users", "groups", "channels", "scopes"])
    bot_name, timezones = map(_shared, ["bot_name", "timezones"])
    files, calls, violations, throttled = map(_shared, ["files", "calls", "violations", "throttled"])

    def __init__(self, *, rate_limits=True, away=False, tls=None):
        self._server = Server(tls)
        self._workspace = Workspace(self._server.url)
        self._api = WebApi(self._workspace, rate_limits=rate_limits)
        self._sockets = SocketMode(self._workspace)
        self._starts_away = away
        self.deliveries = []
        self.env = {
            "SLACK_BOT_TOKEN": self._workspace.tokens["xoxb"],
            "SLACK_APP_TOKEN": self._workspace.tokens["xapp"],
            "SLACK_API_URL": f"{self._server.url}/api/",
        }

    def __enter__(self):
        self._server.start(self._api.routes + self._sockets.routes)
        self._server.spawn(self._sockets.send_forever())
        if not self._starts_away:
            self.back()
        return self

    def __exit__(self, *exception):
        self._server.stop()

    def _deliver(self, delivery, wait):
        if wait:
            self.wait_for(lambda: self.connections, what="the bot to connect")
        self.deliveries.append(delivery)
        self._server.loop.call_soon_threadsafe(self._sockets.outbox.put_nowait, delivery)
        if wait:
            delivery.wait()
        return delivery

    # Reading

    @property
    def connections(self):
        return len(self._sockets.connections)

    def messages(self, channel=None):
        with self._workspace.lock:
            posted = list(self._workspace.posted.values())
        return [message for message in posted if not message.deleted and channel in (None, message.channel)]

    def home(self, user=ANN):
        """The person's Home view, or None before one is published."""
        return self._workspace.homes.get(user)

    def message_with(self, *fragments, channel=None, timeout=30):
        """Wait for a message that now has all the fragments in its content, and return the first such."""

        def find():
            contents = ((message, message.content) for message in self.messages(channel))
            return next((message for message, content in contents if all(f in content for f in fragments)), None)

        return self.wait_for(find, timeout, what=f"a message with {list(fragments)} in {channel or 'any channel'}")

    def wait_for(self, predicate, timeout=30, *, what="the condition"):
        """Return the predicate's first true value. It is polled, so it may look at files and processes too."""
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while not (result := predicate()):
            if time.monotonic() > deadline:
                raise AssertionError(f"Waited {timeout} s for {what}.\n\n{self.transcript()}")
            time.sleep(0.01)
        return result

    def transcript(self, last=40):
        workspace = self._workspace
        with workspace.lock:
            parts = {
                "Sent to the bot": list(self.deliveries),
                "Messages": [*workspace.posted.values(), *workspace.homes.values()],
                "Files": [f"{file.name} in {file.channel}" for file in self.files],
                "Refused calls": [f"{call.method}: {call.error}" for call in self.calls if call.error],
                "Violations": list(self.violations),
            }
        lines = [f"Connections: {self.connections}"]
        for title, entries in parts.items():
            lines += [f"{title} ({len(entries)}):", *(f"  {entry}" for entry in entries[-last:])]
        return "\n".join(lines)

    # Faults

    def fail(self, method=None, error=500, *, times=1, retry_after=1):
        if isinstance(error, str) and error != "ratelimited":
            refusal = Refusal(error)
        elif error in (429, "ratelimited"):
            refusal = Refusal("ratelimited", status=429, retry_after=retry_after)
        else:
            refusal = Refusal(f"HTTP {error}", status=error)
        self._inject(Fault(method, times, refusal))

    def lose_answer(self, method=None, *, times=1):
        self._inject(Fault(method, times, None))

    def _inject(self, fault):
        assert fault.method in (None, *METHODS), f"{fault.method!r} is not one of {list(METHODS)}"
        with self._workspace.lock:
            self._api.faults.append(fault)

    def mend(self):
        with self._workspace.lock:
            self._api.faults.clear()

    def refresh(self, only=None):
        self._server.run(self._sockets.disconnect("refresh_requested", only))

    def disconnect(self, reason):
        self._server.run(self._sockets.disconnect(reason))

    def drop_socket(self):
        self._server.run(self._sockets.drop())

    def go_silent(self, *, linger=False):
        self._server.run(self._sockets.go_silent(linger))

    def hear_again(self):
        self._server.run(self._sockets.hear_again())

    @property
    def goodbyes(self):
        return self._sockets.goodbyes

    @property
    def lingering(self):
        return len(self._sockets.lingering)

    @lingering.setter
    def lingering(self, count):
        self._sockets.lingering = set(range(count))

    def rotate_bot_token(self):
        self.env["SLACK_BOT_TOKEN"] = self._workspace.tokens["xoxb"] = f"xoxe.{self.env['SLACK_BOT_TOKEN']}"

    def away(self):
        self._server.run(self._server.hang_up())
        self.drop_socket()

    def back(self):
        self._server.run(self._server.listen())

    def revoke_tokens(self):
        self._workspace.revoked = True
        self.drop_socket()

    def delete(self, message):
        self._workspace.posted[message.ts].deleted = True

    def archive(self, channel):
        self._workspace.archived.add(channel)

    def skip(self, seconds):
        with self._workspace.lock:
            self._workspace.skipped += seconds
